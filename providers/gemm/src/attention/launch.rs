//! Fills the block mask if there is one, and launches attention.

use std::ffi::c_void;
use std::ptr::null_mut;

use kernweave_provider::network::{Attention, Strided};
use kernweave_provider::services::{Kernel, Module, Tiling};
use kernweave_provider::{Call, Prepared, Result, Setup};

use super::AttentionKernel;
use super::problem::{AttentionProblem, steps};
use super::schedule::{LINE_BYTES, MainLoop};
use super::source::MASK_THREADS;
use crate::WIDEST_ACCESS;
use crate::arguments::Arguments;
use crate::numbers::Numbers;

pub(crate) struct AttentionLaunch {
    problem: AttentionProblem,
    module: Module,
    kernel: Kernel,
    groups: u32,
    threads: u32,
    /// Where TMA loads them: each operand, the bytes from its start to the tensor's, and its boxes.
    tilings: Vec<(usize, usize, Tiling)>,
    /// The kernel that fills it, with a group for each of its bytes.
    block_mask: Option<(Kernel, u32)>,
    /// Whether groups ask a counter for their tiles.
    deals_tiles: bool,
    numbers: Numbers,
}

impl AttentionLaunch {
    pub fn new(setup: &Setup<'_>, kernel: AttentionKernel) -> Result<Self> {
        let (_, numbers) = kernel.numbers();
        let AttentionKernel { problem, schedule } = kernel;
        let deals_tiles = schedule.main_loop == MainLoop::Wgmma && problem.is_uneven();
        // SAFETY: `compile` returned the compiler's image.
        let module = unsafe { setup.load(setup.compiled()) }?;
        let Attention { query, key, value, .. } = &problem.attention;
        let sides = [(0, query, schedule.rows), (1, key, schedule.keys), (2, value, schedule.keys)];
        let sides = sides.map(|(nth, view, rows)| (nth, 0, tiling(view, rows)));
        let inputs = schedule.staged_inputs(&problem).into_iter().filter_map(|it| {
            Some((it.operand?, it.offset * it.view.dtype.size(), tiling(&it.view, schedule.rows)))
        });
        let tilings =
            sides.into_iter().chain(inputs).filter(|_| schedule.main_loop == MainLoop::Wgmma);
        let masker =
            problem.hides_keys().then(|| module.kernel("attention_block_mask", 0)).transpose()?;
        Ok(Self {
            kernel: module.kernel(&schedule.symbol(), schedule.shared_bytes(&problem))?,
            groups: schedule.groups(&problem, setup.target()) as u32,
            threads: schedule.threads() as u32,
            tilings: tilings.collect(),
            block_mask: masker.map(|kernel| (kernel, schedule.masked_blocks(&problem) as u32)),
            deals_tiles,
            numbers,
            problem,
            module,
        })
    }

    /// The kernels' `Operands`.
    fn operands(&self, call: &Call<'_>) -> Arguments {
        let Attention { mask, query_start, key_len, .. } = self.problem.attention;
        let mut rest = call.pointers()[3..].iter().copied();
        let [_, query_start, key_len, output] =
            [mask.is_some(), query_start.is_some(), key_len.is_some(), true]
                .map(|is_given| is_given.then(|| rest.next()).flatten().unwrap_or(null_mut()));
        let tiles_taken = if self.deals_tiles { call.counters().cast() } else { null_mut() };
        let mut pointers = vec![output, query_start, key_len, call.workspace(), tiles_taken];
        let inputs = self.problem.inputs();
        pointers
            .extend(inputs.iter().map(|it| it.operand.map_or(null_mut(), |nth| call.pointer(nth))));
        // An array cannot be empty.
        pointers.extend(inputs.is_empty().then_some(null_mut()));
        let pointers = Arguments::pointers(pointers.into_iter().map(|it| it.cast_const()));
        Arguments::new([pointers].into_iter().chain(self.numbers.arguments()))
    }
}

impl Prepared for AttentionLaunch {
    fn workspace_bytes(&self) -> usize {
        self.block_mask.as_ref().map_or(0, |(_, blocks)| *blocks as usize)
    }

    fn is_stateless(&self) -> bool {
        true
    }

    fn counters(&self) -> usize {
        self.deals_tiles.into()
    }

    fn needs_idle_drop(&self) -> bool {
        false
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let operands = self.operands(call);
        if let Some((kernel, blocks)) = &self.block_mask {
            let operands = operands.clone().into_bytes();
            // SAFETY: those are the caller's pointers, and the workspace has a byte for each group.
            unsafe { kernel.launch(call.stream(), [*blocks, 1, 1], MASK_THREADS, &operands) }?;
        }
        let map = |(operand, start, tiling): &(usize, usize, Tiling)| {
            let address = call.pointer::<c_void>(*operand).wrapping_byte_add(*start);
            self.module.tensor_map(tiling, address).map(Arguments::tensor_map)
        };
        let sides = match self.tilings.is_empty() {
            true => Arguments::pointers(call.pointers()[..3].iter().map(|it| it.cast_const())),
            false => Arguments::new(self.tilings.iter().map(map).collect::<Result<Vec<_>>>()?),
        };
        let arguments = Arguments::new([sides, operands]).into_bytes();
        // SAFETY: those are the kernel's `KernelArguments`, with the caller's pointers, and it waits.
        unsafe {
            self.kernel.launch_early(call.stream(), [self.groups, 1, 1], self.threads, &arguments)
        }
    }
}

/// Boxes of one panel by so many `rows`. An axis that is broadcast has one element, and any valid stride.
fn tiling(view: &Strided, rows: usize) -> Tiling {
    let axis = |(axis, boxed): (usize, usize)| match steps(view)[axis] {
        0 => [1, WIDEST_ACCESS, boxed],
        step => [view.shape[axis], step, boxed],
    };
    let bytes = view.dtype.size();
    Tiling::new(
        bytes,
        [(3, LINE_BYTES / bytes), (2, rows), (1, 1), (0, 1)].map(axis).to_vec(),
        LINE_BYTES,
    )
}
