//! What a tensor-core epilogue can take.

use kernweave_provider::fusion::{Fusion, InPlace, Policy, Role, Waits};
use kernweave_provider::network::Convolution;
use kernweave_provider::{DType, GraphView, Layout, Task, Value};

use super::spans::spread;
use super::views::Views;
use crate::axes::Axes;
use crate::convolution;
use crate::epilogue::{Combine, MAX_EPILOGUE_OPERANDS, Over, TopK};

/// Bounds the time that an epilogue takes to compile.
const MAX_TASKS: usize = 48;

/// How far an epilogue grows. Each takes all that the one before does.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    /// It waits for nothing that its products do not.
    Independent,
    /// It may wait for work beside the products.
    Waiting,
    Reductions,
}

pub(super) struct Epilogue<'g> {
    pub products: Vec<Task<'g>>,
    pub fusion: Fusion<'g>,
    pub views: Option<Views<'g>>,
    /// The `max`, `sub`, `exp` and `sum` of each `sum(exp(x - max(x)))` that runs in one pass.
    pub rescaled: Vec<[Task<'g>; 4]>,
    /// If it goes on after its reductions: the columns that make each of their results.
    pub span: Option<usize>,
}

pub(super) fn policy() -> Policy {
    Policy::new(MAX_TASKS).store_operands(MAX_EPILOGUE_OPERANDS).waits(Waits::Beside)
}

pub(super) fn combine_of(task: Task<'_>) -> Option<Combine> {
    Some(match task.operation() {
        "sum" => Combine::Sum,
        "mean" => Combine::Mean,
        "max" => Combine::Max,
        "min" => Combine::Min,
        "argmax" => Combine::Argmax,
        "kernweave::descending" => Combine::TopK(*task.results()[0].layout().shape().last()?),
        _ => return None,
    })
}

pub(super) fn is_real(value: Value<'_>) -> bool {
    !value.dtype().is_complex()
}

impl<'g> Epilogue<'g> {
    pub fn bare(products: &[Task<'g>]) -> Self {
        let fusion = Fusion::new(products.iter().copied());
        Self { products: products.to_vec(), fusion, views: None, rescaled: Vec::new(), span: None }
    }

    /// The `products` with every task after them that can run on their accumulators.
    pub fn grown(graph: GraphView<'g>, products: &[Task<'g>], reach: Reach) -> Self {
        let bare = Self::bare(products);
        let takes = |so_far: &Fusion<'g>, task: Task<'g>, role| {
            let is_total = |it: Task<'g>| so_far.role(it).is_some() && bare.total(it).is_some();
            match (role, bare.total(task)) {
                (Role::Load, _) => bare.takes_load(graph, so_far, task),
                _ if task.predecessors().into_iter().any(is_total) => false,
                (_, Some(_)) => reach == Reach::Reductions && so_far.computes(task.inputs()[0]),
                _ => bare.takes_map(graph, task),
            }
        };
        let waits = if reach == Reach::Independent { Waits::Never } else { Waits::Beside };
        let without = |left_out: &[Task<'g>]| {
            let takes =
                |so_far: &_, task, role| !left_out.contains(&task) && takes(so_far, task, role);
            let fusion =
                bare.fusion.clone().grow(policy().waits(waits).in_place(InPlace::Inputs), takes);
            let tasks = Vec::from_iter(fusion.tasks());
            tasks.into_iter().fold(Self { fusion, ..Self::bare(products) }, |so_far, task| {
                so_far.with_sum_of_exponentials(task).unwrap_or(so_far)
            })
        };
        // Storing the result of such a cast takes more bytes, where the next kernel could make it for nothing.
        let only_widens = |output: &Value<'g>| {
            let is_loaded =
                |it: &Value<'g>| graph.is_pure_map(it.task()) || combine_of(it.task()).is_some();
            output.task().operation() == "cast"
                && output.task().inputs()[0].dtype().size() < output.dtype().size()
                && !output.is_observed()
                && output.uses().iter().all(is_loaded)
        };
        let longest = without(&[]);
        let casts = Vec::from_iter(
            longest.fusion.outputs().into_iter().filter(only_widens).map(Value::task),
        );
        if casts.is_empty() { longest } else { without(&casts) }
    }

    pub fn takes_map(&self, graph: GraphView<'g>, task: Task<'g>) -> bool {
        let fits = |value: &Value<'g>| {
            value.literal().is_some() || (is_real(*value) && self.axes(*value).is_some())
        };
        graph.is_pure_map(task) && task.inputs().iter().chain(&task.results()).all(fits)
    }

    /// Whether a `task` only prepares an input of the stores, and has no earlier core to go with.
    pub fn takes_load(&self, graph: GraphView<'g>, so_far: &Fusion<'g>, task: Task<'g>) -> bool {
        let feeds_a_store = |it: &Value<'g>| so_far.role(it.task()) != Some(Role::Core);
        task.depth() == 0
            && self.takes_map(graph, task)
            && task.results()[0].uses().iter().all(feeds_a_store)
    }

    /// The tasks beside the products.
    pub fn len(&self) -> usize {
        self.fusion.tasks().len() - self.products.len()
    }

    /// The result's rows, with those of a batch, and its columns.
    pub fn size(&self) -> [usize; 2] {
        let result = self.products[0].results()[0].layout();
        let columns = result.shape()[result.rank() - 1];
        [result.len() / columns, columns]
    }

    /// How `value` lies along the product's rows and columns, if strides can express that.
    pub fn axes(&self, value: Value<'_>) -> Option<[Axes; 2]> {
        let Some(convolution) = Convolution::of(self.products[0]) else {
            let of_each_span = || Axes::split(&spread(value.layout(), self.span?), self.size());
            return Axes::split(value.layout(), self.size()).or_else(of_each_span);
        };
        let layout = convolution::as_rows(&convolution, value)?;
        let filters = *layout.shape().last()?;
        Axes::split(&layout, [layout.len() / filters, filters])
    }

    /// What a `task` does, if it is a reduction that an epilogue can make.
    pub fn total(&self, task: Task<'g>) -> Option<(Combine, Over)> {
        let combine = match combine_of(task)? {
            _ if self.rescaled.iter().any(|tasks| tasks[0] == task) => Combine::ExpMax,
            _ if self.rescaled.iter().any(|tasks| tasks[3] == task) => Combine::ExpSum,
            plain => plain,
        };
        let ([rows, columns], input, result) = (self.size(), task.inputs()[0], task.results()[0]);
        let has_rows = input.layout().shape().last() == Some(&columns);
        let (len, last) = (result.layout().len(), *result.layout().shape().last()?);
        let over = match last {
            _ if let Combine::TopK(count) = combine => {
                let is_along_rows =
                    task.attributes().integer("axis").ok()? == input.layout().rank() as i64 - 1;
                let fits = TopK { count, dtype: input.dtype(), columns }.fits()
                    && task.results()[1].layout().is_dense();
                (has_rows && is_along_rows && fits && len == rows * count)
                    .then_some(Over::EachRow)?
            }
            1 if has_rows && len == rows => Over::EachRow,
            // The others' partial results are for blocks of 16 rows, which a group does not start on.
            _ if combine == Combine::Argmax || self.products[0].operation() != "matmul" => {
                return None;
            }
            _ if len == 1 => Over::Everything,
            _ if has_rows && last == columns && len == columns => Over::EachColumn,
            _ => return None,
        };
        (input.dtype().computed_in() == DType::F32 && result.layout().is_dense())
            .then_some((combine, over))
    }

    /// With `sum(exp(x - m))` over each row, where the `task` gives `m` as the `max` of each row of `x`.
    fn with_sum_of_exponentials(&self, max: Task<'g>) -> Option<Self> {
        (self.total(max)? == (Combine::Max, Over::EachRow)).then_some(())?;
        let ([rows, columns], x, most) =
            (self.size(), max.inputs()[0].producer()?, max.results()[0]);
        let next = |task: Task<'g>, operation| {
            Some(task.results()[0].sole_use()?.task()).filter(|it| it.operation() == operation)
        };
        let each_row = Layout::from_axes([(rows, 1), (columns, 0)], most.layout().offset());
        let chain = |read: Value<'g>| {
            let sub = read.task();
            let subtracts = (sub.operation(), read.index()) == ("sub", 1)
                && sub.inputs()[0].producer().is_some_and(|it| it.task() == x.task())
                && read.writers().len() == 1
                && read.layout().same_order(&each_row);
            let exp = next(sub, "exp").filter(|_| subtracts)?;
            let sum = next(exp, "sum")
                .filter(|&it| self.total(it) == Some((Combine::Sum, Over::EachRow)))?;
            Some([max, sub, exp, sum])
        };
        let tasks = most.uses().into_iter().find_map(chain)?;
        let add = |fusion: Fusion<'g>, &task| {
            fusion.followed_by(&Fusion::new([task]), policy(), |_| true)
        };
        let fusion = tasks[1..].iter().try_fold(self.fusion.clone(), add)?;
        let rescaled = [&self.rescaled[..], &[tasks]].concat();
        Some(Self { fusion, rescaled, ..Self::bare(&self.products) })
    }
}
