//! Tasks that one tensor-core kernel can run.

use kernweave_provider::{DType, GraphView, Offer, Task, Value};

use super::growth::Epilogue;
use super::prologue::Sides;
use super::{FusedGemm, Product};
use crate::epilogue::{EpilogueOperand, Role};

/// Tasks that together are one [`FusedGemm`].
#[derive(Clone)]
pub struct FusedMatch<'g> {
    pub(super) gemm: FusedGemm,
    pub(super) tasks: Vec<Task<'g>>,
    pub(super) operands: Vec<Value<'g>>,
    /// The epilogue's inputs that an output may replace.
    pub(super) inputs: Vec<Value<'g>>,
    /// A larger match holds the same product.
    pub(super) superseded: bool,
    /// Whether it is worth timing in a quick compile.
    pub(super) is_promising: bool,
}

impl<'g> FusedMatch<'g> {
    /// What to compute.
    pub fn gemm(&self) -> &FusedGemm {
        &self.gemm
    }

    /// The first product.
    pub fn product(&self) -> Task<'g> {
        self.tasks[0]
    }

    /// Whether it is one product and nothing else. Every product has one such match, which is the
    /// one to decline it by.
    pub fn is_bare(&self) -> bool {
        self.tasks.len() == 1
    }

    /// An offer for the matched tasks with the operands that [`FusedGemm`] lists. It has no candidate.
    pub fn offer(&self) -> Offer {
        self.inputs.iter().copied().fold(self.offer_apart(), Offer::in_place)
    }

    /// As [`offer`](Self::offer), for a kernel whose outputs may share no memory with its inputs.
    pub fn offer_apart(&self) -> Offer {
        let offer = Offer::new(self.tasks.iter().copied()).operands(self.operands.iter().copied());
        if self.superseded { offer.last_resort() } else { offer }
    }

    pub(crate) fn is_promising(&self) -> bool {
        self.is_promising
    }

    /// For the left and the right side, and then a summand's: whether the first operand of each of its sources is a constant.
    pub(crate) fn constant_sides(&self) -> [bool; 4] {
        let [left, right] = self.gemm.sides().map(|side| side.prologue().operands());
        let is_constant = |nth: usize| self.operands[nth].is_constant();
        let mut rights = (0..self.gemm.sides()[1].sources()).map(|nth| left + nth * right);
        let of_summand = |nth| self.gemm.summand.is_some() && is_constant(left + right + nth);
        [is_constant(0), rights.all(is_constant), of_summand(0), of_summand(1)]
    }

    pub(super) fn new(graph: GraphView<'g>, epilogue: &Epilogue<'g>) -> Result<Self, String> {
        let Epilogue { products, fusion, views, .. } = epilogue;
        let Product { sizes: [batch, m, n, k], matrices: [a, b, output], groups } =
            Product::of(products[0])?;
        let sum_type = match output.dtype.computed_in() {
            float @ (DType::F32 | DType::F64) => float,
            integer if integer.is_integer() && integer.size() <= 4 => DType::I32,
            other => return Err(format!("it sums in {other}, and tensor cores in f32 or i32")),
        };
        if (batch * m).max(n).max(k) > 1 << 30 {
            return Err("an axis is longer than 2³⁰".to_owned());
        }
        let function = epilogue.function(graph, sum_type)?;
        let mut operands = vec![products[0].inputs()[0]];
        operands.extend(products.iter().map(|product| product.inputs()[1]));
        operands.extend(groups.map(|_| products[0].inputs()[2]));
        operands.extend(function.operands.iter().map(|it| it.0));
        // Behind a view, another thread may have the element.
        let is_updatable = |it: &Value<'g>| {
            views.as_ref().is_none_or(|views| views.first.role(it.task()).is_some())
        };
        let is_replaced = |(value, it): &&(Value<'g>, EpilogueOperand)| {
            it.role == Role::Kept || (it.role == Role::Input && is_updatable(value))
        };
        let inputs = function.operands.iter().filter(is_replaced).map(|it| it.0).collect();

        let paired = views.as_ref().and_then(|views| views.paired);
        let halves = if paired.is_some() { 2 } else { 1 };
        let gemm = FusedGemm {
            batch,
            m,
            n: n / halves,
            k,
            a,
            b,
            products: products.len() * halves,
            siblings: 1,
            sum_type,
            operands: function.operands.into_iter().map(|it| it.1).collect(),
            function: function.source,
            has_views: views.is_some(),
            prologues: Default::default(),
            paired,
            groups,
            spans: function.spans,
            summand: None,
            links: Vec::new(),
            free: Default::default(),
        };
        let after = fusion.tasks().filter(|task| !products.contains(task));
        let room = views.iter().flat_map(|views| views.needless_room(&fusion.outputs()));
        let tasks = products.iter().copied().chain(after).chain(room).collect();
        Ok(Self { gemm, tasks, operands, inputs, superseded: false, is_promising: true })
    }

    /// The same, with the tasks that compute its sides.
    pub(super) fn with_prologues(&self, graph: GraphView<'g>, computes_left: bool) -> Vec<Self> {
        let (inputs, rest) = self.operands.split_at(1 + self.gemm.sides()[1].sources());
        let scaled = Sides::scaled(graph, &self.gemm, inputs);
        let is_scaled = scaled.is_some();
        let computed = Sides::computed(graph, &self.gemm, inputs, computes_left).into_iter();
        let computed =
            computed.map(|it| Sides { is_promising: it.is_promising && !is_scaled, ..it });
        let with = |Sides { gemm, tasks, operands, is_promising }| Self {
            gemm,
            tasks: [&self.tasks[..], &tasks].concat(),
            operands: [&operands[..], rest].concat(),
            is_promising,
            ..self.clone()
        };
        scaled.into_iter().chain(computed).map(with).collect()
    }

    pub(super) fn join(mut self, sibling: Self) -> Self {
        self.gemm.siblings += 1;
        self.tasks.extend(sibling.tasks);
        self.operands.extend(sibling.operands);
        self.inputs.extend(sibling.inputs);
        self
    }
}
