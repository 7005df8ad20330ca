//! The host's part in running an epilogue.

use std::ffi::c_void;
use std::ops::Range;

use kernweave_provider::services::{Kernel, Module, Tiling};
use kernweave_provider::{Call, Result};

use super::WarpTile;
use crate::arguments::Arguments;
use crate::fused::FusedGemm;
use crate::numbers::Numbers;

/// A group of `finish_totals` has a warp for each of this many results.
const RESULTS_IN_A_GROUP: usize = 32;

/// An epilogue on the device.
pub struct LoadedEpilogue {
    /// Which of a sibling's operands are the epilogue's. They are its last.
    operands: Range<usize>,
    /// Those among them that TMA loads.
    maps: Vec<(usize, Tiling)>,
    numbers: Numbers,
    module: Module,
    /// `finish_totals` and its groups, if there are reductions.
    totals: Option<(Kernel, u32)>,
    workspace_bytes: usize,
}

impl FusedGemm {
    /// The epilogue in a `module` that was compiled from [its source](Self::epilogue_source) for `tile`.
    pub fn load_epilogue(&self, tile: WarpTile, module: &Module) -> Result<LoadedEpilogue> {
        let partials = self.partials(tile);
        let groups =
            partials.iter().flatten().map(|it| it.results.div_ceil(RESULTS_IN_A_GROUP)).max();
        let totals = groups
            .map(|groups| module.kernel("finish_totals", 0).map(|kernel| (kernel, groups as u32)));
        Ok(LoadedEpilogue {
            operands: self.side_operands()..self.operands_each(),
            maps: self.staging(tile).maps,
            numbers: self.declarations(tile).1,
            module: module.clone(),
            totals: totals.transpose()?,
            workspace_bytes: partials
                .iter()
                .flatten()
                .map(|it| it.end * size_of::<f32>())
                .max()
                .unwrap_or(0),
        })
    }
}

impl LoadedEpilogue {
    /// The workspace that it needs.
    pub fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    /// The bytes of one sibling's `Operands`.
    pub fn operands(&self, call: &Call<'_>, sibling: usize) -> Result<Vec<u8>> {
        self.arguments(call, sibling).map(Arguments::into_bytes)
    }

    pub(crate) fn arguments(&self, call: &Call<'_>, sibling: usize) -> Result<Arguments> {
        let own = self.operands.clone();
        let own = own.map(|nth| call.pointer::<c_void>(sibling * self.operands.end + nth));
        let pointers = Vec::from_iter(own.chain([call.workspace()]).map(|it| it.cast_const()));
        let mut members = vec![Arguments::pointers(pointers.iter().copied())];
        members.extend(self.numbers.arguments());
        for (nth, tiling) in &self.maps {
            members.push(Arguments::tensor_map(self.module.tensor_map(tiling, pointers[*nth])?));
        }
        Ok(Arguments::new(members))
    }

    /// Enqueues what must follow the kernel that calls `finish_tile`.
    ///
    /// # Safety
    /// That kernel has just been enqueued with this `call`.
    pub unsafe fn finish(&self, call: &Call<'_>) -> Result<()> {
        let Some((kernel, groups)) = &self.totals else { return Ok(()) };
        let threads = 32 * RESULTS_IN_A_GROUP as u32;
        // SAFETY: the caller's promise. An epilogue with reductions has no siblings.
        unsafe { kernel.launch(call.stream(), [*groups, 1, 1], threads, &self.operands(call, 0)?) }
    }
}
