//! Matches `softmax(f(q @ k.T)) @ v`.
//!
//! The second product is the core, and all before it is grown as its load: nothing else may need it,
//! and nothing may overwrite what it reads.

use super::expression::Expression;
use super::{Attention, AttentionMatch};
use crate::fusion::{Fusion, Policy, Role};
use crate::network::Strided;
use crate::{DType, GraphView, Layout, Task, Value};

/// Bounds the time that a score function takes to compile. The softmax's parts count too.
const MAX_TASKS: usize = 64;

/// The tasks that every match has.
struct Skeleton<'g> {
    graph: GraphView<'g>,
    /// `q @ k.T`.
    first: Task<'g>,
    softmax: Task<'g>,
    /// The softmax's parts, and the casts of its weights.
    middle: Vec<Task<'g>>,
    /// `weights @ v`.
    second: Task<'g>,
}

/// `None` unless the `softmax` runs along the rows of one product, and only another reads it.
pub(super) fn around<'g>(
    graph: GraphView<'g>,
    softmax: Task<'g>,
) -> Option<Result<AttentionMatch<'g>, String>> {
    let (scores, attributes) = (softmax.inputs()[0], softmax.attributes());
    let (mut weights, mut middle) = (softmax.results()[0].sole_use()?, softmax.parts());
    let is_cast =
        |task: Task<'g>| task.operation() == "cast" && task.inputs()[0].dtype() == DType::F32;
    if is_cast(weights.task()) {
        middle.push(weights.task());
        weights = weights.task().results()[0].sole_use()?;
    }
    let (second, shape) = (weights.task(), weights.layout().shape());
    let axes = attributes.integer("axis").map(|axis| vec![axis]);
    let axes = axes.or_else(|_| attributes.list("axis").map(|it| it.to_vec())).ok()?;
    let is_along_rows = matches!(axes[..], [axis] if axis == -1 || axis + 1 == scores.layout().rank() as i64)
        && scores.layout().shape().last() == shape.last();
    if !is_along_rows || second.operation() != "matmul" || weights.index() != 0 {
        return None;
    }
    let first = product_behind(graph, scores, shape)?;
    let skeleton = Skeleton { graph, first, softmax, middle, second };
    Some(skeleton.matched(true).or_else(|_| skeleton.matched(false)))
}

/// The nearest product of this `shape` that element-wise tasks make the `scores` from.
fn product_behind<'g>(
    graph: GraphView<'g>,
    scores: Value<'g>,
    shape: &[usize],
) -> Option<Task<'g>> {
    let mut tasks = vec![scores.producer()?.task()];
    for nth in 0..MAX_TASKS {
        let task = *tasks.get(nth)?;
        if task.operation() == "matmul" && task.results()[0].layout().shape() == shape {
            return Some(task);
        }
        let inputs = task.inputs().into_iter().filter(|_| graph.is_pure_map(task));
        for earlier in inputs.filter_map(Value::producer).map(Value::task) {
            tasks.extend((!tasks.contains(&earlier)).then_some(earlier));
        }
    }
    None
}

impl<'g> Skeleton<'g> {
    /// With `through_views`, the score function also takes the work that is broadcast into it, such as
    /// a comparison of positions.
    fn matched(&self, through_views: bool) -> Result<AttentionMatch<'g>, String> {
        let (fusion, scores) = (self.grown(through_views), self.softmax.inputs()[0]);
        if !self.middle.iter().chain([&self.first]).all(|&task| fusion.role(task).is_some()) {
            return Err(
                "the scores are used elsewhere, or what they are made of is overwritten".into()
            );
        }
        let [q, k] = [0, 1].map(|nth| self.first.inputs()[nth]);
        let sides = [q, k, self.second.inputs()[1], self.second.results()[0]];
        if sides.iter().any(|side| side.dtype() != q.dtype())
            || [scores, self.second.inputs()[0]]
                .iter()
                .any(|it| it.dtype().computed_in() != q.dtype().computed_in())
        {
            return Err("attention needs queries, keys, values and a result of one type".into());
        }
        let expression = Expression::of(&fusion, self.first, scores)
            .ok_or("the scores are read in another order than their product's")?;

        let shape = self.second.inputs()[0].layout().shape();
        let (outer, &[queries, keys]) =
            shape.split_last_chunk().ok_or("the scores are no matrix")?;
        let fold = |heads: Heads| {
            let inputs = expression
                .inputs(&[heads.batch, heads.of_keys * heads.group, queries, keys], sides.len())?;
            Some((heads.attention(sides, expression.scale())?, inputs))
        };
        let (attention, inputs) = Heads::all(outer)
            .find_map(fold)
            .ok_or("strides cannot express the batch axes as rows and heads")?;
        let function =
            expression.function(self.graph, inputs).map_err(|it| it.problem().to_owned())?;
        Ok(AttentionMatch {
            attention,
            function,
            tasks: [self.softmax].into_iter().chain(fusion.tasks()).collect(),
            operands: sides.into_iter().chain(expression.operands()).collect(),
        })
    }

    fn grown(&self, through_views: bool) -> Fusion<'g> {
        let matrix: usize = self.second.inputs()[0].layout().shape().iter().rev().take(2).product();
        let is_side = |it: &Value<'g>| it.task() == self.first || it.task() == self.second;
        let is_score_work = |task: Task<'g>| {
            let result = task.results()[0];
            // A vector is loaded sooner than computed, unless it needs no memory at all.
            let is_worth_it = match through_views {
                true => result.layout().len() >= matrix || self.is_positional(task),
                false => result.uses().iter().all(|it| it.producer().is_some()),
            };
            is_worth_it
                && !result.uses().iter().any(is_side)
                && task.inputs().iter().chain([&result]).all(|it| !it.dtype().is_complex())
        };
        let takes = |_: &Fusion<'g>, task: Task<'g>, role| {
            let is_map = || self.graph.is_pure_map(task) || task.operation() == "arange";
            role == Role::Load
                && (task == self.first
                    || self.middle.contains(&task)
                    || is_map() && is_score_work(task))
        };
        Fusion::new([self.second]).grow(Policy::new(MAX_TASKS).through_views(), takes)
    }

    /// Whether `task` is an `arange`, or element-wise work on nothing else.
    fn is_positional(&self, task: Task<'g>) -> bool {
        let mut pending = vec![task];
        for _ in 0..MAX_TASKS {
            let Some(task) = pending.pop() else { return true };
            if !self.graph.is_pure_map(task) && task.operation() != "arange" {
                break;
            }
            for input in task.inputs().into_iter().filter(|it| it.literal().is_none()) {
                let [writer] = input.writers()[..] else { return false };
                pending.push(writer.task());
            }
        }
        false
    }
}

/// A way to read the products' batch axes.
#[derive(Clone, Copy)]
struct Heads {
    batch: usize,
    of_keys: usize,
    /// The heads of the queries that share one of the keys.
    group: usize,
}

impl Heads {
    /// Every way to cut the `axes` in three, with the largest groups first.
    fn all(axes: &[usize]) -> impl Iterator<Item = Self> {
        let size = |axes: &[usize]| axes.iter().product();
        (0..=axes.len()).flat_map(move |end| {
            (1..=end).chain([0]).map(move |start| Self {
                batch: size(&axes[..start]),
                of_keys: size(&axes[start..end]),
                group: size(&axes[end..]),
            })
        })
    }

    /// `k` is transposed, as its product takes it.
    fn attention(self, [q, k, v, output]: [Value<'_>; 4], scale: f64) -> Option<Attention> {
        let Self { batch, of_keys, group } = self;
        let reshaped = |value: Value<'_>, outer: &[usize]| {
            let matrix: &[usize; 2] = value.layout().shape().last_chunk()?;
            value.layout().reshaped(&[outer, matrix].concat())
        };
        let for_each_head =
            |value| Strided::laid_out(value, &reshaped(value, &[batch, of_keys * group])?);
        let for_each_group = |value, order: [usize; 4]| {
            let axes = Vec::from_iter(reshaped(value, &[batch, of_keys, group])?.axes());
            let shared = Layout::from_axes(order.map(|axis| axes[axis]), 0);
            Strided::laid_out(value, &shared).filter(|_| group == 1 || axes[2].1 == 0)
        };
        Some(Attention {
            query: for_each_head(q)?,
            key: for_each_group(k, [0, 1, 4, 3])?,
            value: for_each_group(v, [0, 1, 3, 4])?,
            mask: None,
            query_start: None,
            key_len: None,
            output: for_each_head(output)?,
            causal: false,
            scale_bits: scale.to_bits(),
        })
    }
}
