//! The `metal` provider: matrix products on simdgroup matrices, with any element-wise epilogue.

mod source;

use std::hash::{DefaultHasher, Hash, Hasher};

use kernweave_gemm::fused::{FusedGemm, FusedMatch};
use kernweave_provider::services::{Kernel, Source};
use kernweave_provider::{
    Call, Candidate, DType, DeviceKind, Error, ErrorKind, GraphView, Offers, Prepared, Provider,
    Result, Setup, Target,
};

/// The edges of the tiles. The larger reads each operand half as often, and makes fewer groups.
const TILES: [usize; 2] = [64, 32];

/// A product with no more rows or columns than this leaves most of a tile empty.
const NARROW: usize = 16;

/// The provider `metal`.
pub struct Metal;

struct MetalLaunch {
    kernel: Kernel,
    groups: u32,
}

fn groups(gemm: &FusedGemm, tile: usize) -> Option<u32> {
    (gemm.batch * gemm.m.div_ceil(tile) * gemm.n.div_ceil(tile)).try_into().ok()
}

/// Why the kernel cannot run a product, if it cannot.
fn obstacle(gemm: &FusedGemm) -> Option<String> {
    let (a, b) = (gemm.a.dtype, gemm.b.dtype);
    let has_f64 = |text: &str| text.split(|c: char| !c.is_alphanumeric()).any(|word| word == "f64");
    match gemm.element_epilogue() {
        _ if a != b || !matches!(a, DType::F32 | DType::F16 | DType::BF16) => {
            Some(format!("it multiplies f32, f16 and bf16, not {a} by {b}"))
        }
        _ if gemm.products * gemm.siblings > 1 => Some("it runs one product at a time".into()),
        _ if TILES.iter().any(|&tile| groups(gemm, tile).is_none()) => {
            Some("the result has over 2³² tiles".into())
        }
        None => Some("its epilogue takes no reduction or view".into()),
        Some(epilogue) => has_f64(epilogue.function).then(|| "Metal has no f64".into()),
    }
}

// SAFETY: the kernel is given the sizes, strides and alignments that the graph has.
unsafe impl Provider for Metal {
    fn name(&self) -> &str {
        "metal"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        kind == DeviceKind::Metal
    }

    fn version(&self) -> Result<String> {
        let mut text = DefaultHasher::new();
        (source::TEMPLATE, include_str!("source.rs")).hash(&mut text);
        let kernels = text.finish() as u32;
        Ok(format!("simdgroup kernels {kernels:08x}, which have not been run on Apple hardware"))
    }

    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
        for matched in FusedMatch::all(graph, offers) {
            // Metal's compiler assumes that two buffer arguments never overlap.
            let (gemm, mut offer) = (matched.gemm(), matched.offer_apart());
            if let Some(reason) = obstacle(gemm) {
                if matched.is_bare() {
                    offers.decline(matched.product(), reason);
                }
                continue;
            }
            let is_busy = groups(gemm, TILES[0]) >= Some(2 * target.units() as u32);
            for tile in TILES {
                let suits = is_busy == (tile == TILES[0]);
                let rank = i32::from(suits) + if gemm.m.min(gemm.n) <= NARROW { -2 } else { 1 };
                let label = format!("simdgroup {tile}x{tile}");
                offer = offer.candidate(Candidate::new(label, &(gemm, tile))?.rank(rank));
            }
            offers.push(offer);
        }
        Ok(())
    }

    fn source(&self, setup: &Setup<'_>) -> Result<String> {
        let (gemm, tile): (FusedGemm, usize) = setup.config()?;
        Ok(source::source(&gemm, &gemm.element_epilogue().ok_or_else(never_offered)?, tile))
    }

    fn compile(&self, setup: &Setup<'_>) -> Result<Vec<u8>> {
        let compiler = setup.compiler()?;
        compiler.compile(&Source::new(format!("{}\n{}", compiler.prelude(), self.source(setup)?)))
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        let (gemm, tile): (FusedGemm, usize) = setup.config()?;
        // SAFETY: `compile` got the image from the compiler.
        let kernel = unsafe { setup.load(setup.compiled()) }?.kernel(source::KERNEL, 0)?;
        Ok(Box::new(MetalLaunch { kernel, groups: groups(&gemm, tile).ok_or_else(never_offered)? }))
    }
}

fn never_offered() -> Error {
    Error::new(ErrorKind::Provider, "the configuration is not one that `metal` offers")
}

impl Prepared for MetalLaunch {
    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let pointers = call.pointers().iter().flat_map(|it| it.expose_provenance().to_ne_bytes());
        let (groups, pointers) = ([self.groups, 1, 1], Vec::from_iter(pointers));
        // SAFETY: the kernel's buffers are the offer's operands, in order, and each tile has a group.
        unsafe { self.kernel.launch(call.stream(), groups, source::THREADS, &pointers) }
    }
}
