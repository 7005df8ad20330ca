//! The host's part in a scheduler.

use std::ffi::c_void;
use std::ptr::null;
use std::sync::Arc;

use kernweave_provider::host::Reporter;
use kernweave_provider::network::GroupedProduct;
use kernweave_provider::{Call, Error, ErrorKind, Result};

use super::{Grid, Partition, Schedule};
use crate::arguments::Arguments;
use crate::numbers::Numbers;

pub(crate) struct LoadedScheduler {
    kind: Kind,
    numbers: Numbers,
}

enum Kind {
    WholeTiles,
    /// `parts` is their place in the workspace. Each of the `warps` on a shared tile counts those that arrive.
    Streamed {
        parts: usize,
        warps: usize,
    },
    /// `sizes` is the number of their operand.
    Grouped {
        sizes: usize,
    },
}

impl LoadedScheduler {
    /// `reserve` gives so many bytes a place in the workspace.
    pub fn new(
        grid @ Grid { gemm, schedule, .. }: Grid<'_>,
        reserve: impl FnOnce(usize) -> usize,
    ) -> Self {
        let Schedule { rows, columns, cluster, partition, .. } = schedule;
        let Partition { clusters, streamed, .. } = partition;
        let kind = match gemm.groups {
            Some(_) => Kind::Grouped { sizes: gemm.side_operands() - 1 },
            None if streamed == 0 => Kind::WholeTiles,
            None => Kind::Streamed {
                parts: reserve(
                    (clusters + streamed) * cluster * rows * columns * gemm.sum_type.size(),
                ),
                warps: streamed * cluster * schedule.warps_on_a_tile(),
            },
        };
        Self { kind, numbers: grid.numbers() }
    }

    pub fn counters(&self) -> usize {
        if let Kind::Streamed { warps, .. } = self.kind { warps } else { 0 }
    }

    pub fn reporter(&self) -> Option<Arc<dyn Reporter>> {
        matches!(self.kind, Kind::Grouped { .. }).then(|| Arc::new(WrongSizes) as _)
    }

    /// Its `SchedulerArguments`.
    pub fn arguments(&self, call: &Call<'_>) -> Result<Arguments> {
        let pointers = Arguments::pointers(match self.kind {
            Kind::WholeTiles => [null(); 2],
            Kind::Streamed { parts, .. } => {
                [call.workspace().wrapping_byte_add(parts), call.counters().cast()]
                    .map(|it| it as _)
            }
            Kind::Grouped { sizes } => {
                let unheard = || Error::new(ErrorKind::Provider, "the step cannot report a fault");
                let words = call.fault_words().ok_or_else(unheard)?;
                [
                    call.pointer::<c_void>(sizes).cast_const(),
                    words.first.wrapping_add(words.own).cast(),
                ]
            }
        });
        Ok(Arguments::new([pointers].into_iter().chain(self.numbers.arguments())))
    }
}

struct WrongSizes;

impl Reporter for WrongSizes {
    fn check(&self) -> Result<()> {
        Ok(())
    }

    fn explain(&self, _: u32) -> Error {
        Error::in_data(GroupedProduct::WRONG_SIZES)
    }
}
