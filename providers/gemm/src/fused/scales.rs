//! Moves the scales of 8-bit floats through their product: `(x · a) @ (w · b)` multiplies `x` and `w`.

use kernweave_provider::matmul::Matrix;
use kernweave_provider::{DType, GraphView, Layout, Task, Value};
use serde::{Deserialize, Serialize};

use super::prologue::Sides;
use super::{FusedGemm, Prologue};
use crate::WIDEST_ACCESS;
use crate::axes::Axes;
use crate::loader::Side;
use crate::scheduler::K_BLOCK_BYTES;

/// The factors of a side's elements. They are the same within each K block.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Scales {
    /// Makes a factor of what memory holds.
    pub function: String,
    pub dtype: DType,
    /// The bytes to add to its pointer.
    pub offset: usize,
    /// Along the batch, the outer axis and K.
    pub axes: [Axes; 3],
    /// How the products share its columns, which packing the side does not change.
    pub paired: Option<usize>,
}

impl Scales {
    pub const NAMES: [&str; 2] = ["scale_left", "scale_right"];
}

/// A task's input, with the layout that it has over a side's batch, outer axis and K.
#[derive(Clone)]
struct Traced<'g> {
    input: Value<'g>,
    layout: Layout,
}

impl<'g> Traced<'g> {
    /// The task that computes it, if nothing else needs that, and that task's tensors.
    fn writer(&self, readers: &[Task<'g>]) -> Option<(Task<'g>, Vec<Self>)> {
        let [result] = self.input.writers()[..] else { return None };
        let is_ours =
            |it: &Value<'g>| it.index() == self.input.index() && readers.contains(&it.task());
        (!result.is_observed() && result.uses().iter().all(is_ours)).then_some(())?;
        let traced = |input: Value<'g>| {
            Some(Self { input, layout: self.layout.through(result.layout(), input.layout())? })
        };
        let tensors = result.task().inputs().into_iter().filter(|it| it.literal().is_none());
        Some((result.task(), tensors.map(traced).collect::<Option<_>>()?))
    }

    /// What it is made from by a chain of tasks that each `suit`, which join the `tasks`.
    fn source(mut self, tasks: &mut Vec<Task<'g>>, suit: impl Fn(Task<'g>) -> bool) -> Self {
        while let Some((task, inputs)) = self.writer(tasks)
            && let (true, [input]) = (suit(task), &inputs[..])
        {
            tasks.push(task);
            self = input.clone();
        }
        self
    }
}

impl<'g> Sides<'g> {
    /// `inputs` are the left side, and then each right one.
    pub fn scaled(graph: GraphView<'g>, gemm: &FusedGemm, inputs: &[Value<'g>]) -> Option<Self> {
        // Tensor cores add 8-bit floats with too few bits for a wider result.
        let result = inputs[0].task().results()[0].dtype();
        (gemm.a.dtype.size() == 2 && gemm.a.dtype.is_float() && result.size() <= 2).then_some(())?;
        let mut tasks = Vec::from_iter(inputs[1..].iter().map(|right| right.task()));
        let (cores, mut scaled, mut operands) = (tasks.len(), gemm.clone(), Vec::new());
        for (nth, &input) in inputs.iter().enumerate() {
            let side = gemm.sides()[input.index()];
            let (matrix, prologue, tensors) = factorised(graph, side, input, &mut tasks)?;
            // The two sides of a gate share their code.
            (nth < 2 || (scaled.b.transposed(), &scaled.prologues[1]) == (matrix, &prologue))
                .then_some(())?;
            match side.nth {
                0 => scaled.a = matrix,
                _ => scaled.b = matrix.transposed(),
            }
            scaled.prologues[side.nth] = prologue;
            operands.extend(tensors);
        }
        Some(Self { gemm: scaled, tasks: tasks.split_off(cores), operands, is_promising: true })
    }
}

/// A `side` as 8-bit floats and their scales, and the operands that hold those.
fn factorised<'g>(
    graph: GraphView<'g>,
    side: Side<'_>,
    input: Value<'g>,
    tasks: &mut Vec<Task<'g>>,
) -> Option<(Matrix, Prologue, Vec<Value<'g>>)> {
    let (shape, whole) = (side.shape(), Traced { input, layout: side.layout(input) });

    let is_wide_float = |it: Value<'g>| it.dtype().is_float() && it.dtype().size() > 1;
    let only_converts =
        |task: Task<'g>| task.operation() == "cast" && is_wide_float(task.results()[0]);
    let product = whole.source(tasks, only_converts);
    if let Some(matrix) = as_eight_bit_floats(&product, shape) {
        return Some((matrix, Prologue::None, vec![product.input]));
    }
    let (multiplication, factors) = product.writer(tasks).filter(|it| it.0.operation() == "mul")?;
    tasks.push(multiplication);
    let (codes, scale, matrix) = [[0, 1], [1, 0]].into_iter().find_map(|[codes, scale]| {
        let mut longer = tasks.clone();
        let codes = factors.get(codes)?.clone().source(&mut longer, only_converts);
        let (scale, matrix) = (factors.get(scale)?.clone(), as_eight_bit_floats(&codes, shape)?);
        *tasks = longer;
        Some((codes, scale, matrix))
    })?;

    // One function takes an element through these, so none may read the one before through a view.
    let mut chain = vec![multiplication];
    let in_order = |task: Task<'g>| {
        let is_first = task.results()[0].uses().iter().all(|it| it.task() == multiplication);
        graph.is_pure_map(task) && (is_first || task.results()[0].sole_use().is_some())
    };
    let stored = scale.source(&mut chain, in_order);
    let parameter = (stored.input, stored.input.dtype());
    let factor = chain.get(1).map_or(stored.input, |last| last.results()[0]);
    let name = Scales::NAMES[side.nth];
    let function = graph.device_function(name, &chain[1..], &[parameter], &[(factor, DType::F32)]);
    tasks.extend(&chain[1..]);

    let (axes, paired) = (Axes::split(&stored.layout, shape)?, side.paired());
    let suits = !parameter.1.is_complex() && axes[2].is_level_for(K_BLOCK_BYTES);
    let offset = (stored.layout.offset() - stored.input.layout().offset()) * parameter.1.size();
    let scales = Scales { function: function.ok()?, dtype: parameter.1, offset, axes, paired };
    suits.then(|| (matrix, Prologue::Scaled(scales), vec![codes.input, stored.input]))
}

fn as_eight_bit_floats(Traced { input, layout }: &Traced<'_>, shape: [usize; 3]) -> Option<Matrix> {
    let suits = input.dtype().is_float()
        && input.dtype().size() == 1
        && layout.offset() == input.layout().offset();
    let strides = layout.reshaped(&shape).filter(|_| suits)?.strides().try_into().ok()?;
    Some(Matrix::new(input.dtype(), strides, input.alignment().min(WIDEST_ACCESS)))
}
