//! Fills in a kernel's parameters, and launches it.

use std::ffi::c_void;
use std::ptr::null_mut;

use kernweave_gemm::fused::{FusedGemm, LoadedEpilogue, MAX_OPERANDS_BYTES};
use kernweave_provider::services::{Kernel, Module, Tiling};
use kernweave_provider::{Call, Error, ErrorKind, Prepared, Result, Setup};

use super::configuration::{Configuration, placements};

pub(super) struct CutlassLaunch {
    module: Module,
    kernel: Kernel,
    epilogue: LoadedEpilogue,
    form: Form,
}

/// A launch with its addresses left blank.
struct Form {
    params: Vec<u8>,
    /// Where each operand goes in the parameters: as a tensor map, or else as a pointer.
    inputs: Vec<(usize, Option<Tiling>)>,
    operands_offset: usize,
    groups: [u32; 3],
    threads: usize,
    shared_bytes: usize,
}

impl CutlassLaunch {
    pub fn new(setup: &Setup<'_>) -> Result<Self> {
        let (gemm, configuration): (FusedGemm, Configuration) = setup.config()?;
        // SAFETY: `compile` returned the compiler's image.
        let module = unsafe { setup.load(setup.compiled()) }?;
        let form = match configuration.is_hopper() {
            true => Form::hopper(&module, &gemm, setup.target().units()),
            false => Form::ampere(&module, &gemm, configuration),
        }?;
        let kernel = module.kernel("cutlass_matmul", form.shared_bytes)?;
        Ok(Self {
            kernel,
            epilogue: gemm.load_epilogue(configuration.warp_tile(), &module)?,
            form,
            module,
        })
    }
}

impl Prepared for CutlassLaunch {
    fn workspace_bytes(&self) -> usize {
        self.epilogue.workspace_bytes()
    }

    fn needs_idle_drop(&self) -> bool {
        false
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let Form { params, inputs, operands_offset, groups, threads, .. } = &mut self.form;
        let mut put =
            |offset: usize, bytes: &[u8]| params[offset..][..bytes.len()].copy_from_slice(bytes);
        for (nth, (offset, tiling)) in inputs.iter().enumerate() {
            let address = call.pointer::<c_void>(nth);
            match tiling {
                Some(tiling) => put(*offset, &self.module.tensor_map(tiling, address)?),
                None => put(*offset, &address.expose_provenance().to_ne_bytes()),
            }
        }
        put(*operands_offset, &self.epilogue.operands(call, 0)?);
        // SAFETY: those are the kernel's parameters, with the caller's pointers.
        unsafe {
            self.kernel.launch(call.stream(), *groups, *threads as u32, params)?;
            self.epilogue.finish(call)
        }
    }
}

impl Form {
    /// Has the module's `describe` run CUTLASS's own set-up, and reads the `Description` that it leaves.
    fn hopper(module: &Module, gemm: &FusedGemm, units: usize) -> Result<Self> {
        let request = [sizes(gemm), (units as i32).to_ne_bytes().into()].concat();
        // SAFETY: that is a `Request`, and the kernel writes only the module's own variable.
        unsafe { module.kernel("describe", 0)?.launch(null_mut(), [1; 3], 1, &request) }?;
        let description = module.read("description")?;
        let [
            params_offset,
            params_bytes,
            operands_offset,
            shared_bytes,
            threads,
            x,
            y,
            z,
            maps @ ..,
        ] = words::<16>(&description);

        let mut inputs = Vec::new();
        for (lines, &[offset, elements, count, swizzle_bytes]) in
            gemm.lines().into_iter().zip(maps.as_chunks().0)
        {
            inputs.push((
                offset,
                Some(lines.map_err(refused)?.tiling([elements, count], swizzle_bytes)),
            ));
        }
        let (params, groups) = (
            description[params_offset..][..params_bytes].to_vec(),
            [x, y, z].map(|size| size as u32),
        );
        Ok(Self { params, inputs, operands_offset, groups, threads, shared_bytes })
    }

    fn ampere(module: &Module, gemm: &FusedGemm, configuration: Configuration) -> Result<Self> {
        let (mut params, mut inputs) = (sizes(gemm), Vec::new());
        for operand in placements(gemm, configuration.family).map_err(refused)? {
            inputs.push((params.len(), None));
            params.extend(
                [0, operand.pitch, operand.batch_stride].map(usize::to_ne_bytes).as_flattened(),
            );
        }
        let operands_offset = params.len().next_multiple_of(Tiling::MAP_ALIGNMENT);
        params.resize(operands_offset + MAX_OPERANDS_BYTES, 0);
        let ([threads, shared_bytes], [rows, columns]) =
            (words(&module.read("threads_and_shared_bytes")?), configuration.tile);
        let tiles = gemm.batch * gemm.m.div_ceil(rows) * gemm.n.div_ceil(columns);
        let tiles = i32::try_from(tiles)
            .map_err(|_| refused(format!("{tiles} tiles are too many for one launch")))?;
        Ok(Self {
            params,
            inputs,
            operands_offset,
            groups: [tiles as u32, 1, 1],
            threads,
            shared_bytes,
        })
    }
}

/// The kernels' `Sizes`. A match has none over 2³⁰.
fn sizes(gemm: &FusedGemm) -> Vec<u8> {
    [gemm.batch, gemm.m, gemm.n, gemm.k]
        .into_iter()
        .flat_map(|size| (size as i32).to_ne_bytes())
        .collect()
}

/// The `u32`s that a variable starts with.
fn words<const N: usize>(bytes: &[u8]) -> [usize; N] {
    std::array::from_fn(|nth| u32::from_ne_bytes(bytes.as_chunks().0[nth]) as usize)
}

fn refused(reason: String) -> Error {
    Error::new(ErrorKind::Provider, reason)
}
