//! Packs a convolution's operands if they need it, and launches its kernel.

use kernweave_provider::services::{self, Module, Tiling};
use kernweave_provider::{Call, Prepared, Result, Setup};

use super::halo::WARPS;
use super::pack::Packer;
use super::spans::{image_tiling, weight_tiling};
use super::{Convolved, Kernel};
use crate::arguments::Arguments;
use crate::fused::{FusedGemm, LoadedEpilogue};
use crate::launch::Workspace;
use crate::numbers::Numbers;
use crate::scheduler::LoadedScheduler;

/// One producer warpgroup and two consumers.
const SPANNING_THREADS: u32 = 384;

pub struct ConvolutionLaunch {
    module: Module,
    kernel: services::Kernel,
    packer: Packer,
    /// For the images and the weights, where TMA loads them.
    tilings: Option<[Tiling; 2]>,
    /// Those that follow the pointer to the images.
    image_numbers: Numbers,
    epilogue: LoadedEpilogue,
    scheduler: Option<LoadedScheduler>,
    groups: u32,
    threads: u32,
    workspace: Workspace,
}

impl ConvolutionLaunch {
    pub fn new(setup: &Setup<'_>, given: &FusedGemm, convolved: &Convolved) -> Result<Self> {
        // SAFETY: `compile` returned the compiler's image.
        let module = unsafe { setup.load(setup.compiled()) }?;
        let ((convolution, gemm), kernel) = (&convolved.packed(given), convolved.kernel);
        let (groups, threads, shared_bytes, tilings) = match kernel {
            Kernel::Gathering(it) => (it.groups(), it.threads(gemm), it.shared_bytes(gemm), None),
            Kernel::Halo(it) => {
                (it.groups(gemm) as u32, 32 * WARPS as u32, it.shared_bytes(gemm), None)
            }
            Kernel::Spanning(it) => {
                let tilings =
                    image_tiling(convolution).map(|it| [it, weight_tiling(convolution, gemm)]);
                (it.schedule().groups(), SPANNING_THREADS, it.shared_bytes(), tilings)
            }
        };
        let epilogue = gemm.load_epilogue(kernel.warp_tile(gemm), &module)?;
        let mut workspace = Workspace(epilogue.workspace_bytes());
        let (matrices, is_constant) = (convolved.packings(), convolved.has_constant_weights);
        let packer = Packer::new((setup, &module), matrices, gemm, is_constant, &mut workspace)?;
        let scheduler = |it| LoadedScheduler::new(it, |it| workspace.reserve(it));
        Ok(Self {
            kernel: module.kernel(&kernel.symbol(), shared_bytes)?,
            packer,
            tilings,
            image_numbers: match kernel {
                Kernel::Gathering(_) => gemm.sides()[0].extents(),
                Kernel::Halo(_) | Kernel::Spanning(_) => Numbers::default(),
            },
            epilogue,
            scheduler: kernel.grid(convolution, gemm).map(scheduler),
            groups,
            threads,
            workspace,
            module,
        })
    }
}

impl Prepared for ConvolutionLaunch {
    fn workspace_bytes(&self) -> usize {
        self.workspace.0
    }

    fn counters(&self) -> usize {
        self.scheduler.as_ref().map_or(0, LoadedScheduler::counters)
    }

    fn needs_idle_drop(&self) -> bool {
        false
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        // SAFETY: the caller's promise.
        let operands = unsafe { self.packer.enqueue(call) }?;
        let side = |nth: usize| match &self.tilings {
            Some(all) => {
                self.module.tensor_map(&all[nth], operands[nth]).map(Arguments::tensor_map)
            }
            None => Ok(Arguments::pointer(operands[nth])),
        };
        let images = Arguments::new([side(0)?].into_iter().chain(self.image_numbers.arguments()));
        let members = [Ok(images), side(1), self.epilogue.arguments(call, 0)].into_iter();
        let members = members.chain(self.scheduler.iter().map(|it| it.arguments(call)));
        let arguments = Arguments::new(members.collect::<Result<Vec<_>>>()?).into_bytes();
        // SAFETY: those are the kernel's arguments, with the caller's pointers, and it waits.
        unsafe {
            self.kernel.launch_early(call.stream(), [self.groups, 1, 1], self.threads, &arguments)
        }
    }
}
