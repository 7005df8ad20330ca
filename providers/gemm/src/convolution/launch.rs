//! Packs a convolution's weights if they need it, and launches its kernel.

use std::ffi::c_void;

use kernweave_provider::services::{self, Module, Tiling};
use kernweave_provider::{Call, Prepared, Result, Setup};

use super::spans::image_tiling;
use super::{Convolved, Kernel};
use crate::arguments::Arguments;
use crate::fused::{FusedGemm, LoadedEpilogue};
use crate::scheduler::LoadedScheduler;

const PACKING_THREADS: u32 = 256;
/// One producer warpgroup and two consumers.
const SPANNING_THREADS: u32 = 384;

pub struct ConvolutionLaunch {
    module: Module,
    kernel: services::Kernel,
    /// It has no reductions, which leaves the workspace to the weights.
    epilogue: LoadedEpilogue,
    /// For the images and the weights, where TMA loads them.
    tilings: Option<[Tiling; 2]>,
    groups: u32,
    threads: u32,
    packing: Option<Packing>,
}

struct Packing {
    kernel: services::Kernel,
    groups: u32,
    bytes: usize,
}

impl ConvolutionLaunch {
    pub fn new(setup: &Setup<'_>, gemm: &FusedGemm, convolved: &Convolved) -> Result<Self> {
        // SAFETY: `compile` returned the compiler's image.
        let (module, target) = (unsafe { setup.load(setup.compiled()) }?, setup.target());
        let (groups, threads, shared_bytes, tilings) = match convolved.kernel {
            Kernel::Gathering(it) => {
                (it.groups() as usize, it.threads(gemm), it.shared_bytes(gemm), None)
            }
            Kernel::Spanning(it) => {
                let tilings = image_tiling(&convolved.convolution).zip(gemm.sides()[1].tiling());
                (
                    it.groups(gemm, target),
                    SPANNING_THREADS,
                    it.shared_bytes(),
                    tilings.map(Into::into),
                )
            }
        };
        let weights = gemm.batch * gemm.b.batch_stride;
        let packing = |kernel| Packing {
            kernel,
            groups: (weights as u32).div_ceil(PACKING_THREADS),
            bytes: weights * gemm.b.dtype.size(),
        };
        let packer = convolved.packs_weights(gemm).then(|| module.kernel("pack_weights", 0));
        Ok(Self {
            kernel: module.kernel(&convolved.kernel.symbol(), shared_bytes)?,
            epilogue: gemm.load_epilogue(convolved.kernel.warp_tile(gemm), &module)?,
            tilings,
            groups: groups as u32,
            threads,
            packing: packer.transpose()?.map(packing),
            module,
        })
    }
}

impl Prepared for ConvolutionLaunch {
    fn workspace_bytes(&self) -> usize {
        self.packing.as_ref().map_or(0, |packing| packing.bytes)
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let mut operands = [0, 1].map(|nth| call.pointer::<c_void>(nth).cast_const());
        if let Some(Packing { kernel, groups, .. }) = &self.packing {
            let ends = Arguments::pointers([operands[1], call.workspace()]).into_bytes();
            // SAFETY: those are the kernel's `Packing`, and the workspace holds all that it writes.
            unsafe { kernel.launch(call.stream(), [*groups, 1, 1], PACKING_THREADS, &ends) }?;
            operands[1] = call.workspace();
        }
        let epilogue = self.epilogue.arguments(call, 0)?;
        let members = match &self.tilings {
            Some(tilings) => {
                let map = |nth: usize| self.module.tensor_map(&tilings[nth], operands[nth]);
                [Arguments::tensor_map(map(0)?), Arguments::tensor_map(map(1)?), epilogue]
            }
            None => [
                Arguments::pointers(operands),
                epilogue,
                LoadedScheduler::WholeTiles.arguments(call)?,
            ],
        };
        let arguments = Arguments::new(members).into_bytes();
        // SAFETY: those are the kernel's arguments, with the caller's pointers.
        unsafe { self.kernel.launch(call.stream(), [self.groups, 1, 1], self.threads, &arguments) }
    }
}
