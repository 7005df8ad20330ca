//! The element-wise tasks between a product and its softmax, for one query and one key.
//!
//! It splits them into a scale, a mask and the rest, since a kernel takes the first for nothing and
//! skips the blocks of keys that the second hides.

use super::score::{definitions, is_above_minus_infinity, is_shared, name, wide, widened};
use super::{ScoreFunction, ScoreInput};
use crate::fusion::Fusion;
use crate::network::Strided;
use crate::{DType, GraphView, Layout, Result, Task, Value};

/// A node follows its arguments, and the last is the score.
pub(super) struct Expression<'g> {
    nodes: Vec<Node<'g>>,
    /// The conditions of `where`s that give -∞ unless they have this value.
    guards: Vec<(usize, bool)>,
    /// The nodes that are added to the score, and do not depend on the product.
    biases: Vec<usize>,
}

struct Node<'g> {
    /// The result that it is, or the input that reads it from memory.
    value: Value<'g>,
    /// Its element for each score, in their order.
    layout: Layout,
    kind: Kind,
    follows_product: bool,
}

enum Kind {
    Product,
    Memory,
    Position,
    Map(Vec<Argument>),
}

#[derive(Clone, Copy)]
enum Argument {
    Node(usize),
    Literal(f64),
}

impl<'g> Expression<'g> {
    /// `None` if strides cannot express a view between two tasks.
    pub fn of(fusion: &Fusion<'g>, product: Task<'g>, scores: Value<'g>) -> Option<Self> {
        let mut expression = Self { nodes: Vec::new(), guards: Vec::new(), biases: Vec::new() };
        let score = expression.add(fusion, product, scores, scores.layout().clone())?;
        expression.find_masks(score, &mut Vec::new());
        Some(expression)
    }

    /// The factor of the product, where that is all that a key which is seen gets. Otherwise 1.
    pub fn scale(&self) -> f64 {
        self.only_factor().unwrap_or(1.0)
    }

    /// What it reads from memory.
    pub fn operands(&self) -> impl Iterator<Item = Value<'g>> {
        self.nodes.iter().filter(|node| matches!(node.kind, Kind::Memory)).map(|node| node.value)
    }

    /// Its leaves under the scores' `shape`, if strides can express that. Its operands start at `first`.
    pub fn inputs(&self, shape: &[usize], first: usize) -> Option<Vec<ScoreInput>> {
        let mut operands = first..;
        let input = |(_, Node { value, layout, kind, .. }): (usize, &Node<'g>)| {
            let offset = layout.offset() - value.layout().offset();
            let mut view = Strided::laid_out(*value, &layout.reshaped(shape)?)?;
            view.alignment = 1 << (view.alignment | (offset * view.dtype.size())).trailing_zeros();
            let operand = matches!(kind, Kind::Memory).then(|| operands.next()).flatten();
            Some(ScoreInput { operand, offset, view, scores: false, masks: false })
        };
        self.leaves().map(input).collect()
    }

    /// All but the [`scale`](Self::scale), if anything is left.
    pub fn function(
        &self,
        graph: GraphView<'g>,
        mut inputs: Vec<ScoreInput>,
    ) -> Result<Option<ScoreFunction>> {
        let guard = |&(node, seen)| (node, format!("{}v{node}", if seen { "" } else { "!" }));
        let mut tests = Vec::from_iter(self.guards.iter().map(guard));
        for ((node, _), input) in self.leaves().zip(&inputs) {
            if self.biases.contains(&node) && is_shared(&input.view) {
                tests.push((node, is_above_minus_infinity(&format!("v{node}"))));
            }
        }
        let (changes_scores, hides_keys) = (self.only_factor().is_none(), !tests.is_empty());
        if !changes_scores && !hides_keys {
            return Ok(None);
        }

        let (tested, tests): (Vec<_>, Vec<_>) = tests.into_iter().unzip();
        let for_mask = self.needed_for(&tested, &[]);
        // The score counts only where the guards hold, so it need not evaluate them.
        let last = self.nodes.len() - 1;
        let for_score = self.needed_for(changes_scores.then_some(last).as_slice(), &self.guards);
        for ((node, _), input) in self.leaves().zip(&mut inputs) {
            (input.scores, input.masks) = (for_score[node], for_mask[node]);
        }
        let result = if changes_scores { format!("v{last}") } else { "x".to_owned() };
        let all_pass = if hides_keys { tests.join(" && ") } else { "true".to_owned() };
        let score = self.body(&for_score, &self.guards, &result);
        let is_seen = self.body(&for_mask, &[], &all_pass);
        let steps: Result<String> = (0..=last).map(|node| self.step(graph, node)).collect();
        let source = steps? + &definitions(&inputs, [score, is_seen]);
        Ok(Some(ScoreFunction { source, inputs, changes_scores, hides_keys }))
    }

    /// The node for an `input` of a task, of whose storage each score takes the element in `layout`.
    fn add(
        &mut self,
        fusion: &Fusion<'g>,
        product: Task<'g>,
        input: Value<'g>,
        layout: Layout,
    ) -> Option<usize> {
        let value = match (input.producer(), &input.writers()[..]) {
            _ if !fusion.computes(input) => input,
            (Some(result), _) | (None, &[result]) => result,
            _ => return None,
        };
        let is_known = |node: &Node<'g>| {
            let is_same = if value.is_result() {
                node.value.id == value.id
            } else {
                node.value.coincides(value) && !node.value.is_result()
            };
            is_same && node.layout.same_order(&layout)
        };
        if let Some(known) = self.nodes.iter().position(is_known) {
            return Some(known);
        }
        let (task, written) = (value.task(), value.layout());
        let kind = match task.operation() {
            _ if !value.is_result() => Kind::Memory,
            _ if task == product => layout.same_order(written).then_some(Kind::Product)?,
            "arange" => (written.is_dense() && layout.through(written, written).is_some())
                .then_some(Kind::Position)?,
            _ => {
                let argument = |it: Value<'g>| match it.literal() {
                    Some(number) => Some(Argument::Literal(number.to_f64())),
                    None => {
                        let layout = layout.through(written, it.layout())?;
                        self.add(fusion, product, it, layout).map(Argument::Node)
                    }
                };
                Kind::Map(task.inputs().into_iter().map(argument).collect::<Option<_>>()?)
            }
        };
        let follows_product = matches!(kind, Kind::Product)
            || kind.nodes().any(|node| self.nodes[node].follows_product);
        self.nodes.push(Node { value, layout, kind, follows_product });
        Some(self.nodes.len() - 1)
    }

    /// Notes what can make `node` -∞, which makes the score so. Many paths may lead to one node.
    fn find_masks(&mut self, node: usize, visited: &mut Vec<usize>) {
        use Argument::{Literal, Node};
        if visited.contains(&node) {
            return;
        }
        visited.push(node);
        let is_positive = |factor: f64| factor > 0.0 && (factor as f32).is_normal();
        let (operation, arguments) = self.call(node);
        let passed_on = match (operation, arguments) {
            ("where", &[Node(condition), a, b]) if !self.nodes[condition].follows_product => {
                let (seen, kept) = match (a, b) {
                    (_, Literal(f64::NEG_INFINITY)) => (true, a),
                    (Literal(f64::NEG_INFINITY), _) => (false, b),
                    _ => return,
                };
                self.guards.push((condition, seen));
                vec![kept]
            }
            ("add" | "cast" | "copy", _) => arguments.to_vec(),
            ("mul" | "div", &[x, Literal(by)]) | ("mul", &[Literal(by), x]) if is_positive(by) => {
                vec![x]
            }
            ("sub", &[x, _]) => vec![x],
            _ => return self.biases.push(node),
        };
        for argument in passed_on {
            // Other types have no -∞, or saturate.
            let has_infinities = |it: DType| it.is_float() && it.size() > 1;
            match argument {
                Node(node) if has_infinities(self.nodes[node].value.dtype()) => {
                    self.find_masks(node, visited)
                }
                _ => {}
            }
        }
    }

    fn only_factor(&self) -> Option<f64> {
        self.factor(Argument::Node(self.nodes.len() - 1)).filter(|&it| (it as f32).is_normal())
    }

    /// What `argument` is as a multiple of the product, where the guards hold.
    fn factor(&self, argument: Argument) -> Option<f64> {
        use Argument::{Literal, Node};
        let Node(node) = self.unguarded(argument) else { return None };
        let is_zero = |it| matches!(self.unguarded(it), Literal(0.0));
        match self.call(node) {
            _ if matches!(self.nodes[node].kind, Kind::Product) => Some(1.0),
            ("mul", &[x, Literal(by)] | &[Literal(by), x]) => Some(self.factor(x)? * by),
            ("div", &[x, Literal(by)]) => Some(self.factor(x)? / by),
            ("add", &[x, zero] | &[zero, x]) if is_zero(zero) => self.factor(x),
            ("cast", &[x]) if self.nodes[node].value.dtype() == DType::F32 => self.factor(x),
            _ => None,
        }
    }

    /// What `argument` passes on unchanged, where the guards hold.
    fn unguarded(&self, argument: Argument) -> Argument {
        use Argument::{Literal, Node};
        let Node(node) = argument else { return argument };
        match self.call(node) {
            ("where", &[Node(condition), a, _]) if self.guards.contains(&(condition, true)) => {
                self.unguarded(a)
            }
            ("where", &[Node(condition), _, b]) if self.guards.contains(&(condition, false)) => {
                self.unguarded(b)
            }
            ("copy", &[x]) => self.unguarded(x),
            ("cast", &[x]) if matches!(self.unguarded(x), Literal(0.0)) => Literal(0.0),
            _ => argument,
        }
    }

    /// A node's operation and arguments. A leaf has neither.
    fn call(&self, node: usize) -> (&'g str, &[Argument]) {
        match &self.nodes[node] {
            Node { kind: Kind::Map(arguments), value, .. } => (value.task().operation(), arguments),
            _ => ("", &[]),
        }
    }

    fn leaves(&self) -> impl Iterator<Item = (usize, &Node<'g>)> {
        self.nodes
            .iter()
            .enumerate()
            .filter(|it| matches!(it.1.kind, Kind::Memory | Kind::Position))
    }

    /// For each node, whether the `results` depend on it, where some are `known`.
    fn needed_for(&self, results: &[usize], known: &[(usize, bool)]) -> Vec<bool> {
        let mut needed = Vec::from_iter((0..self.nodes.len()).map(|node| results.contains(&node)));
        for node in (0..self.nodes.len()).rev() {
            if needed[node] && known.iter().all(|it| it.0 != node) {
                self.nodes[node].kind.nodes().for_each(|argument| needed[argument] = true);
            }
        }
        needed
    }

    /// Statements that compute each `needed` node, as `v0`, `v1` and so on, and return `result`.
    fn body(&self, needed: &[bool], known: &[(usize, bool)], result: &str) -> String {
        let statement = |node: usize| {
            let Node { value, kind, .. } = &self.nodes[node];
            let declared = format!("    {} v{node}", name(wide(value.dtype())));
            if let Some((_, flag)) = known.iter().find(|it| it.0 == node) {
                return format!("{declared} = {flag};\n");
            }
            let arguments: String = match kind {
                Kind::Product => "x, ".to_owned(),
                Kind::Map(_) => kind.nodes().map(|argument| format!("v{argument}, ")).collect(),
                Kind::Memory | Kind::Position => {
                    let nth = self.leaves().take_while(|it| it.0 < node).count();
                    return format!(
                        "{declared} = {};\n",
                        widened(&format!("x{nth}"), value.dtype())
                    );
                }
            };
            format!("{declared}; score_step{node}({arguments}v{node});\n")
        };
        let statements: String =
            (0..needed.len()).filter(|&it| needed[it]).map(statement).collect();
        format!("{statements}    return {result};\n")
    }

    /// The device function of one node. Each task has its own, since a view may lie between two.
    fn step(&self, graph: GraphView<'g>, node: usize) -> Result<String> {
        let (Node { value, kind, .. }, name) = (&self.nodes[node], format!("score_step{node}"));
        let (task, passed) = (value.task(), |value: Value<'g>| (value, wide(value.dtype())));
        let result = [passed(*value)];
        match (kind, self.quick_instruction(node)) {
            (Kind::Memory | Kind::Position, _) => Ok(String::new()),
            // It rounds the accumulator, if that is to be compared.
            (Kind::Product, _) => graph.device_function(&name, &[], &result, &result),
            (Kind::Map(arguments), Some(instruction)) => {
                Ok(as_function(&name, instruction, arguments))
            }
            (Kind::Map(_), None) => {
                let tensors = task.inputs().into_iter().filter(|it| it.literal().is_none());
                graph.device_function(&name, &[task], &Vec::from_iter(tensors.map(passed)), &result)
            }
        }
    }

    /// One PTX instruction for a node whose exact form would take longer than both products do.
    fn quick_instruction(&self, node: usize) -> Option<&'static str> {
        let Node { value, follows_product, .. } = &self.nodes[node];
        // A result that must be rounded has no sole use.
        let is_narrow =
            matches!(value.dtype(), DType::F16 | DType::BF16) && value.sole_use().is_some();
        match self.call(node).0 {
            // Its error is at most that of rounding to 16 bits.
            "tanh" if *follows_product && is_narrow => Some("tanh.approx.f32"),
            // It is within two ulp over the whole range, which is closer than the product is.
            "div" if *follows_product && (is_narrow || value.dtype() == DType::F32) => {
                Some("div.full.f32")
            }
            _ => None,
        }
    }
}

/// The device function `name`, which is one `instruction` on `f32`s.
fn as_function(name: &str, instruction: &str, arguments: &[Argument]) -> String {
    let [mut parameters, mut operands, mut bound] = [const { String::new() }; 3];
    for (nth, argument) in arguments.iter().enumerate() {
        let value = match *argument {
            Argument::Literal(number) => format!("f32_from_bits({:#x})", (number as f32).to_bits()),
            Argument::Node(_) => {
                parameters += &format!("f32 x{nth}, ");
                format!("x{nth}")
            }
        };
        operands += &format!(", %{}", nth + 1);
        bound += &format!("{}\"f\"({value})", if nth == 0 { "" } else { ", " });
    }
    format!(
        "KW_INLINE void {name}({parameters}f32 &y) {{\n    \
         asm(\"{instruction} %0{operands};\" : \"=f\"(y) : {bound});\n}}\n"
    )
}

impl Kind {
    /// The arguments that are no literals.
    fn nodes(&self) -> impl Iterator<Item = usize> {
        let arguments = if let Self::Map(arguments) = self { &arguments[..] } else { &[] };
        arguments
            .iter()
            .filter_map(|it| if let Argument::Node(node) = it { Some(*node) } else { None })
    }
}
