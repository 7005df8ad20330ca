//! Packs a GEMM kernel's `KernelArguments`, and launches it.

use std::sync::Arc;

use kernweave_provider::host::Reporter;
use kernweave_provider::services::{Kernel, Module};
use kernweave_provider::{Call, Prepared, Result, Setup};

use crate::arguments::Arguments;
use crate::fused::{FusedGemm, LoadedEpilogue};
use crate::loader::{LoadedSide, Loader};
use crate::scheduler::{Grid, LoadedScheduler, Schedule};

/// What each part of a workspace starts on.
const ALIGNMENT: usize = 256;

/// The bytes of a workspace so far.
pub(crate) struct Workspace(pub usize);

impl Workspace {
    /// Gives so many more `bytes` a place.
    pub fn reserve(&mut self, bytes: usize) -> usize {
        let start = self.0.next_multiple_of(ALIGNMENT);
        self.0 = start + bytes;
        start
    }
}

pub(crate) struct GemmLaunch {
    module: Module,
    kernel: Kernel,
    /// The left operand, each right one, and then those of a summand or of a chain.
    sides: Vec<LoadedSide>,
    scheduler: LoadedScheduler,
    epilogue: LoadedEpilogue,
    siblings: usize,
    operands_each: usize,
    groups: u32,
    threads: u32,
    workspace_bytes: usize,
}

impl GemmLaunch {
    pub fn new(setup: &Setup<'_>, given: &FusedGemm, schedule: Schedule) -> Result<Self> {
        // SAFETY: `compile` returned the compiler's image.
        let module = unsafe { setup.load(setup.compiled()) }?;
        let gemm = given.packed(schedule.packing);
        let epilogue = gemm.load_epilogue(schedule.warp_tile(&gemm), &module)?;
        let mut workspace = Workspace(epilogue.workspace_bytes());
        let mut reserve = |bytes| workspace.reserve(bytes);

        let (mut sides, mut first) = (Vec::new(), 0);
        let seconds = [given, &gemm].map(FusedGemm::second_product);
        let as_given = given.sides_with(seconds[0].as_ref()).enumerate();
        let as_packed = gemm.sides_with(seconds[1].as_ref()).zip(schedule.packing);
        for (given, (side, packing)) in as_given.zip(as_packed) {
            for _ in 0..side.sources() {
                let tiling =
                    side.tiling().filter(|_| side.loader(schedule.main_loop) == Loader::Tma);
                let mut loaded = LoadedSide::new(side, first, tiling);
                loaded.pack(given, packing, (setup, &module), &mut reserve)?;
                sides.push(loaded);
                first += side.prologue().operands();
            }
        }
        sides.extend(
            gemm.later_products()
                .zip(first..)
                .map(|(it, nth)| LoadedSide::new(it.sides()[1], nth, None)),
        );
        Ok(Self {
            kernel: module.kernel(&schedule.symbol(), schedule.shared_bytes(&gemm))?,
            scheduler: LoadedScheduler::new(Grid::new(&gemm, schedule), reserve),
            siblings: gemm.siblings,
            operands_each: gemm.operands_each(),
            groups: schedule.groups(),
            threads: schedule.threads(&gemm),
            sides,
            epilogue,
            workspace_bytes: workspace.0,
            module,
        })
    }
}

impl Prepared for GemmLaunch {
    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    fn is_stateless(&self) -> bool {
        !self.sides.iter().any(LoadedSide::is_packed_once)
    }

    fn counters(&self) -> usize {
        self.scheduler.counters()
    }

    fn reporter(&self) -> Option<Arc<dyn Reporter>> {
        self.scheduler.reporter()
    }

    fn needs_idle_drop(&self) -> bool {
        false
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let of_sibling = |sibling: usize| {
            // SAFETY: the caller's promise.
            let source = |it: &LoadedSide| unsafe {
                it.source(&self.module, call, sibling * self.operands_each)
            };
            let members =
                self.sides.iter().map(source).chain([self.epilogue.arguments(call, sibling)]);
            members.collect::<Result<Vec<_>>>().map(Arguments::new)
        };
        let members = (0..self.siblings).map(of_sibling).chain([self.scheduler.arguments(call)]);
        let arguments = Arguments::new(members.collect::<Result<Vec<_>>>()?).into_bytes();
        // SAFETY: those are the kernel's `KernelArguments`, with the caller's pointers, and it waits.
        unsafe {
            self.kernel.launch_early(
                call.stream(),
                [self.groups, 1, 1],
                self.threads,
                &arguments,
            )?;
            self.epilogue.finish(call)
        }
    }
}
