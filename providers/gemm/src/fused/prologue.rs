//! What a tensor-core kernel can do to a side before it multiplies.

use kernweave_provider::fusion::{Fusion, LoadRequest, Policy, Role, Waits};
use kernweave_provider::{DType, GraphView, Task, Value};
use serde::{Deserialize, Serialize};

use super::{FusedGemm, Gather, Scales};
use crate::loader::Side;
use crate::scheduler::K_BLOCK_BYTES;

/// Bounds the time that a load takes to compile.
const MAX_TASKS: usize = 48;
/// Their pointers take no more of a kernel's arguments than a tensor map does.
const MAX_OPERANDS: usize = 16;

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Prologue {
    /// The side lies in memory.
    #[default]
    None,
    Computed(Load),
    Gathered(Gather),
    /// It lies in memory but for a factor, which its accumulators get in its place.
    Scaled(Scales),
}

/// A side as a [function](kernweave_provider::fusion::LoadFunction) of its coordinates.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Load {
    pub function: String,
    /// Each one's type, and the bytes to add to its pointer.
    pub operands: Vec<(DType, usize)>,
    pub along_k: bool,
    pub run: usize,
    pub words: usize,
    /// Those of each of the function's matrices. A product may take all of a batch as one.
    pub rows: usize,
}

/// Another way to get the sides of some products.
pub(super) struct Sides<'g> {
    pub gemm: FusedGemm,
    pub tasks: Vec<Task<'g>>,
    pub operands: Vec<Value<'g>>,
    /// Whether this may beat storing them first.
    pub is_promising: bool,
}

impl Prologue {
    /// Those of one source of its side.
    pub fn operands(&self) -> usize {
        match self {
            Self::None => 1,
            Self::Computed(load) => load.operands.len(),
            Self::Gathered(_) | Self::Scaled(_) => 2,
        }
    }
}

impl Load {
    pub const NAMES: [&str; 2] = ["left", "right"];

    /// The prologue that computes a `side`'s `input`, and its operands.
    fn printed<'g>(
        graph: GraphView<'g>,
        side: Side<'_>,
        input: Value<'g>,
        fusion: &Fusion<'g>,
    ) -> Option<(Prologue, Vec<Value<'g>>)> {
        let size = input.dtype().size();
        let (axes, longest_run) = ([1 - side.nth, side.nth], (K_BLOCK_BYTES / size / 2).min(32));
        // Tensor cores transpose only 16-bit elements, and a run must not leave a stretch of paired columns.
        let may_cross = size == 2
            && side.has_aligned_tiles()
            && side.paired().is_none_or(|width| width.is_multiple_of(longest_run));
        let (name, axes) = (Self::NAMES[side.nth], &axes[..1 + usize::from(may_cross)]);
        let printed =
            graph.load_function(&LoadRequest { name, fusion, input, axes, longest_run })?;
        let describe = |&(it, skip): &(Value<'g>, usize)| (it.dtype(), skip * it.dtype().size());
        let load = Self {
            function: printed.source,
            operands: printed.operands.iter().map(describe).collect(),
            along_k: printed.axis == axes[0],
            run: printed.run,
            words: printed.words,
            rows: input.layout().shape().last_chunk::<2>()?[0],
        };
        Some((Prologue::Computed(load), printed.operands.iter().map(|it| it.0).collect()))
    }
}

impl<'g> Sides<'g> {
    /// Takes the longest loads that can be printed. `inputs` are the left side, and then each right one.
    /// Unless it `computes_left`, it only gathers that.
    pub fn computed(
        graph: GraphView<'g>,
        gemm: &FusedGemm,
        inputs: &[Value<'g>],
        computes_left: bool,
    ) -> Vec<Self> {
        let (left, right) = inputs.split_at(1);
        let longest = |wanted| {
            let found = Self::longest(graph, gemm, inputs, wanted)?;
            let is_computed = matches!(found.gemm.prologues[0], Prologue::Computed(_));
            (computes_left || !is_computed).then_some(found)
        };
        let alone = [(computes_left || is_gathered(left[0])).then_some(left), Some(right)]
            .map(|wanted| longest(wanted?));
        let is_promising = |it: &Option<Self>| it.as_ref().map(|it| it.is_promising);
        let both = match alone.each_ref().map(is_promising) {
            [Some(left), Some(right)] => {
                longest(inputs).map(|both| Self { is_promising: left && right, ..both })
            }
            _ => None,
        };
        alone.into_iter().chain([both]).flatten().collect()
    }

    fn longest(
        graph: GraphView<'g>,
        gemm: &FusedGemm,
        inputs: &[Value<'g>],
        wanted: &[Value<'g>],
    ) -> Option<Self> {
        let feeds = |so_far: &Fusion<'g>, input: &Value<'g>| match so_far.role(input.task()) {
            Some(Role::Core) => wanted.iter().any(|it| it.index() == input.index()),
            role => role.is_some(),
        };
        let takes = |so_far: &Fusion<'g>, task: Task<'g>, role| {
            role == Role::Load
                && (graph.is_pure_map(task)
                    || matches!(task.operation(), "take" | "arange" | "empty"))
                && task.results()[0].uses().iter().all(|input| feeds(so_far, input))
        };
        let mut most = MAX_TASKS;
        loop {
            let cores = inputs[1..].iter().map(|right| right.task());
            let policy = Policy::new(most).waits(Waits::Always).through_views();
            let fusion = Fusion::new(cores).grow(policy, takes);
            wanted.iter().all(|&input| fusion.is_loaded(input)).then_some(())?;
            match Self::printed(graph, gemm, inputs, &fusion) {
                None => most = fusion.tasks_in(Role::Load).count() - 1,
                found => return found,
            }
        }
    }

    fn printed(
        graph: GraphView<'g>,
        gemm: &FusedGemm,
        inputs: &[Value<'g>],
        fusion: &Fusion<'g>,
    ) -> Option<Self> {
        let tasks = fusion.tasks_in(Role::Load).collect();
        let mut sides = Self { gemm: gemm.clone(), tasks, operands: vec![], is_promising: true };
        for (nth, &input) in inputs.iter().enumerate() {
            if !fusion.is_loaded(input) {
                sides.operands.push(input);
                continue;
            }
            let side = gemm.sides()[input.index()];
            let (prologue, operands) = match Gather::of(side, input, fusion) {
                Some((gather, operands)) => (Prologue::Gathered(gather), operands.into()),
                None => Load::printed(graph, side, input, fusion)?,
            };
            // The two sides of a gate share their code.
            let fits = (1..=MAX_OPERANDS).contains(&operands.len())
                && (nth < 2 || sides.gemm.prologues[side.nth] == prologue);
            fits.then_some(())?;
            sides.gemm.prologues[side.nth] = prologue;
            sides.is_promising &= !is_better_stored(input, &operands);
            sides.operands.extend(operands);
        }
        Some(sides)
    }
}

/// Whether an earlier kernel could store the `side` for no more than it costs to store the load's operand.
fn is_better_stored(side: Value<'_>, operands: &[Value<'_>]) -> bool {
    let bytes = |it: &Value<'_>| it.layout().distinct_len() * it.dtype().size();
    !is_gathered(side)
        && operands.iter().any(|it| bytes(it) >= bytes(&side) && !it.writers().is_empty())
}

fn is_gathered(side: Value<'_>) -> bool {
    side.writers().iter().any(|it| it.task().operation() == "take")
}
