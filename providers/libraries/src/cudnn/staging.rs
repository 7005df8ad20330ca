//! The kernels that run before cuDNN, each of which fills a part of the workspace, and those that
//! correct its result.

use std::hash::{DefaultHasher, Hash, Hasher};

use kernweave_provider::network::{Attention, PerBatch, Pooling, Strided, Window};
use kernweave_provider::services::{Kernel, Source};
use kernweave_provider::{Call, DType, Result, Setup};
use serde::{Deserialize, Serialize};

use super::network::{Order, Place, Pointwise, Tensor, dense_strides};

const TEMPLATES: &str = concat!(include_str!("staging.cuh"), "\n", include_str!("non_finite.cuh"));
const THREADS: usize = 256;
const WARP: usize = 32;

/// Of each part of the workspace.
const ALIGNMENT: usize = 256;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Staging {
    /// Of the offer.
    pub operands: usize,
    /// What the kernels fill. cuDNN's own workspace follows.
    pub bytes: usize,
    kernels: Vec<StagingKernel>,
}

#[derive(Clone, Serialize, Deserialize)]
struct StagingKernel {
    /// The kernel's only one.
    statement: String,
    threads: usize,
    turn: Turn,
}

/// When a kernel runs, beside cuDNN's call.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(super) enum Turn {
    Before,
    After,
}

/// An operand with an integer for each batch row.
#[derive(Clone, Copy)]
pub(super) struct RowValue {
    pub operand: usize,
    pub values: PerBatch,
}

/// What decides at run time which keys the `queries` see.
#[derive(Clone, Copy)]
pub(super) struct Limits {
    pub queries: usize,
    /// Without a `query_start`, the first query is then at the first key.
    pub causal: bool,
    pub query_start: Option<RowValue>,
    pub key_len: Option<RowValue>,
}

/// Changes with the templates, and so outdates what the cache holds of them.
pub(super) fn revision() -> String {
    let mut hasher = DefaultHasher::new();
    TEMPLATES.hash(&mut hasher);
    format!("{:06x}", hasher.finish() >> 40)
}

impl Staging {
    pub fn new(operands: usize) -> Self {
        Self { operands, bytes: 0, kernels: Vec::new() }
    }

    /// Stages a copy that is dense in this `order`, with zeros for the keys that no query sees.
    pub fn pack(
        &mut self,
        operand: usize,
        view: &Strided,
        order: Order,
        limits: Option<Limits>,
    ) -> Place {
        let [shape, strides] = [view.shape, view.strides].map(|of| order.map(|axis| of[axis]));
        let arguments =
            [format!("at.operands[{operand}]"), axes(shape), axes(strides), seen(limits)];
        let function = format!("pack<u{}>", 8 * view.dtype.size());
        self.add(&function, &arguments, view.dtype, shape, shape.iter().product())
    }

    /// Stages a mask to add, which stands for the one `given` and for the `limits`.
    pub fn mask(
        &mut self,
        dtype: DType,
        shape: [usize; 4],
        given: Option<(usize, Strided)>,
        limits: Option<Limits>,
    ) -> Place {
        let strides = |view: Strided| {
            std::array::from_fn(|axis| view.strides[axis] * usize::from(view.shape[axis] > 1))
        };
        let minus_infinity = if dtype == DType::F16 { "0xfc00" } else { "0xff80" };
        let arguments = [
            given.map_or("nullptr".to_owned(), |(operand, _)| format!("at.operands[{operand}]")),
            axes(shape),
            axes(given.map_or([0; 4], |(_, view)| strides(view))),
            minus_infinity.to_owned(),
            seen(limits),
        ];
        let [rows, len] = [&shape[..3], &shape[..]].map(|sizes| sizes.iter().product::<usize>());
        match given.map(|(_, view)| view.dtype) {
            Some(DType::BF16) => self.add("tamed_mask", &arguments, dtype, shape, rows * WARP),
            Some(DType::F16) => self.add("mask<u16>", &arguments, dtype, shape, len),
            _ => self.add("mask<u8>", &arguments, dtype, shape, len),
        }
    }

    /// Takes again each maximum that cuDNN may have raised to the least finite number. The result is
    /// dense in this `order`.
    pub fn retake_least_maxima(&mut self, pooling: &Pooling, order: Order) {
        let (Pooling { input, output, window, .. }, dtype) = (pooling, pooling.output.dtype);
        let statement = format!(
            "retake_least_maximum<{dtype}>(at.operands[1], {}, {}, at.operands[0], {}, {}, {})",
            axes(output.shape),
            axes(dense_strides(output.shape, order)),
            axes(input.shape),
            axes(input.strides),
            sliding(window),
        );
        let threads = output.shape.iter().product();
        self.kernels.push(StagingKernel { statement, threads, turn: Turn::After });
    }

    /// Gives NaN, as a softmax does, for each query whose scores are all -∞. cuDNN gives zeros.
    pub fn retake_weightless_rows(&mut self, Attention { query, key, output, .. }: &Attention) {
        let [queries, keys, result] = [(0, query), (1, key), (3, output)].map(|(nth, view)| {
            let Strided { dtype, shape, strides, .. } = *view;
            dense(&Tensor { dtype, shape, strides, place: Place::Operand(nth) })
        });
        let statement = format!("retake_weightless_row({result}, {queries}, {keys})");
        let threads = output.shape[..3].iter().product();
        self.kernels.push(StagingKernel { statement, threads, turn: Turn::After });
    }

    /// Takes a convolution again if one of its `inputs` is not finite. Those are the image, the weights,
    /// and what is added before the `activation`.
    pub fn retake_if_non_finite(
        &mut self,
        inputs: &[Tensor],
        result: &Tensor,
        window: &Window,
        activation: Option<Pointwise>,
    ) {
        // Enough to fill a GPU, and few enough that launching them for nothing is quick.
        const MOST_GROUPS: usize = 1024;
        let len = |tensor: &Tensor| tensor.shape.iter().product::<usize>();
        let bytes = inputs.iter().map(|input| len(input) * input.dtype.size()).max().unwrap_or(1);
        let (flags, groups) = (self.bytes, bytes.div_ceil(THREADS * 64).min(MOST_GROUPS));
        self.bytes += groups.next_multiple_of(ALIGNMENT);

        let inputs = Vec::from_iter(inputs.iter().map(dense)).join(", ");
        let activation = activation.map_or("None".to_owned(), |it| format!("{it:?}"));
        let (window, output) = (sliding(window), dense(result));
        let find = format!("find_non_finite(at.workspace + {flags}, {inputs})");
        let retake = format!(
            "convolve_if_found<{activation}>(at.workspace + {flags}, {groups}, {window}, {output}, {inputs})"
        );
        for (statement, threads) in
            [(find, groups * THREADS), (retake, len(result).min(MOST_GROUPS / 4 * THREADS))]
        {
            self.kernels.push(StagingKernel { statement, threads, turn: Turn::After });
        }
    }

    fn add(
        &mut self,
        function: &str,
        arguments: &[String],
        dtype: DType,
        shape: [usize; 4],
        threads: usize,
    ) -> Place {
        let (start, len) = (self.bytes, shape.iter().product::<usize>());
        let statement = format!("{function}(at.workspace + {start}, {})", arguments.join(", "));
        self.kernels.push(StagingKernel { statement, threads, turn: Turn::Before });
        self.bytes += (len * dtype.size()).next_multiple_of(ALIGNMENT);
        Place::Staged(start)
    }

    pub fn source(&self) -> String {
        if self.kernels.is_empty() {
            return String::new();
        }
        let mut source = format!("constexpr int OPERANDS = {};\n{TEMPLATES}", self.operands);
        for (nth, StagingKernel { statement, .. }) in self.kernels.iter().enumerate() {
            source += &format!(
                "\nextern \"C\" __global__ void stage_{nth}(const Addresses at) {{\n    {statement};\n}}\n"
            );
        }
        source
    }

    pub fn compile(&self, setup: &Setup<'_>) -> Result<Vec<u8>> {
        if self.kernels.is_empty() {
            return Ok(Vec::new());
        }
        let compiler = setup.compiler()?;
        compiler.compile(&Source::new([compiler.prelude(), &self.source()].concat()))
    }

    pub fn load(&self, setup: &Setup<'_>) -> Result<Vec<Kernel>> {
        if self.kernels.is_empty() {
            return Ok(Vec::new());
        }
        // SAFETY: the image is what `compile` gave for this target.
        let module = unsafe { setup.load(setup.compiled()) }?;
        (0..self.kernels.len()).map(|nth| module.kernel(&format!("stage_{nth}"), 0)).collect()
    }

    /// # Safety
    /// The `kernels` are what [`load`](Self::load) gave, and the call is for this staging's offer.
    pub unsafe fn launch(&self, kernels: &[Kernel], call: &Call<'_>, turn: Turn) -> Result<()> {
        let addresses = (0..self.operands).map(|nth| call.pointer(nth)).chain([call.workspace()]);
        let argument: Vec<_> = addresses.flat_map(|it| (it.addr() as u64).to_ne_bytes()).collect();
        let mut due = kernels.iter().zip(&self.kernels).filter(|(_, launch)| launch.turn == turn);
        due.try_for_each(|(kernel, launch)| {
            let groups = [launch.threads.div_ceil(THREADS) as u32, 1, 1];
            // SAFETY: the caller's promise, and it has the threads that it was made for.
            unsafe { kernel.launch(call.stream(), groups, THREADS as u32, &argument) }
        })
    }
}

fn axes([a, b, c, d]: [usize; 4]) -> String {
    format!("Axes{{{a}, {b}, {c}, {d}}}")
}

fn sliding(&Window { size, stride, pad, dilation, .. }: &Window) -> String {
    let pairs = [size, stride, pad, dilation].map(|[down, across]| format!("{{{down}, {across}}}"));
    format!("Window{{{}}}", pairs.join(", "))
}

fn dense(&Tensor { dtype, shape, strides, place }: &Tensor) -> String {
    let start = match place {
        Place::Operand(operand) => format!("at.operands[{operand}]"),
        Place::Staged(start) => format!("at.workspace + {start}"),
        Place::Virtual | Place::Number(_) => unreachable!("it has no place in device memory"),
    };
    format!("Dense<{dtype:?}>{{{start}, {}, {}}}", axes(shape), axes(strides))
}

fn seen(limits: Option<Limits>) -> String {
    let per_batch = |given: Option<RowValue>| {
        given.map_or("Unlimited{}".to_owned(), |RowValue { operand, values }| {
            format!("PerBatch<{}>{{at.operands[{operand}], {}}}", values.dtype, values.stride)
        })
    };
    let Limits { queries, causal, query_start, key_len } =
        limits.unwrap_or(Limits { queries: 1, causal: false, query_start: None, key_len: None });
    let starts =
        if causal && query_start.is_none() { "Zero{}".to_owned() } else { per_batch(query_start) };
    format!("limits({queries}, {starts}, {})", per_batch(key_len))
}
