//! Packs a convolution's operands if they need it, and launches its kernel.

use std::ffi::c_void;

use kernweave_provider::services::{self, Module, Tiling};
use kernweave_provider::{Call, Prepared, Result, Setup};

use super::halo::WARPS;
use super::pack::Packer;
use super::spans::image_tiling;
use super::{Convolved, Kernel};
use crate::arguments::Arguments;
use crate::fused::{FusedGemm, LoadedEpilogue};
use crate::launch::Workspace;
use crate::scheduler::LoadedScheduler;

/// One producer warpgroup and two consumers.
const SPANNING_THREADS: u32 = 384;

pub struct ConvolutionLaunch {
    module: Module,
    kernel: services::Kernel,
    /// For the images and the weights.
    packers: [Option<Packer>; 2],
    /// The same, where TMA loads them.
    tilings: Option<[Tiling; 2]>,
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
                let tilings = image_tiling(convolution).zip(gemm.sides()[1].tiling());
                (it.schedule().groups(), SPANNING_THREADS, it.shared_bytes(), tilings)
            }
        };
        let epilogue = gemm.load_epilogue(kernel.warp_tile(gemm), &module)?;
        let mut workspace = Workspace(epilogue.workspace_bytes());
        let [images, weights] = [(0, false), (1, convolved.has_constant_weights)].map(|operand| {
            let matrix = convolved.packings()[operand.0]?;
            Some(Packer::new((setup, &module), operand, matrix, |it| workspace.reserve(it)))
        });
        let scheduler = |it| LoadedScheduler::new(setup, gemm, it, |it| workspace.reserve(it));
        Ok(Self {
            kernel: module.kernel(&kernel.symbol(), shared_bytes)?,
            packers: [images.transpose()?, weights.transpose()?],
            tilings: tilings.map(Into::into),
            epilogue,
            scheduler: kernel.schedule().map(scheduler).transpose()?,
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

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let side = |nth: usize| {
            let elements = match &self.packers[nth] {
                // SAFETY: the caller's promise.
                Some(packer) => unsafe { packer.enqueue(call) }?,
                None => call.pointer::<c_void>(nth),
            };
            Ok(match &self.tilings {
                Some(all) => Arguments::tensor_map(self.module.tensor_map(&all[nth], elements)?),
                None => Arguments::pointer(elements),
            })
        };
        let members = [side(0), side(1), self.epilogue.arguments(call, 0)].into_iter();
        let members = members.chain(self.scheduler.iter().map(|it| it.arguments(call)));
        let arguments = Arguments::new(members.collect::<Result<Vec<_>>>()?).into_bytes();
        // SAFETY: those are the kernel's arguments, with the caller's pointers.
        unsafe { self.kernel.launch(call.stream(), [self.groups, 1, 1], self.threads, &arguments) }
    }
}
