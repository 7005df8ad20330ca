//! Which outputs a thread holds, and how much of their windows it unrolls.

use kernweave_core::backend::Capabilities;
use kernweave_core::provider::network::Convolution;
use kernweave_jit::build::Value;
use kernweave_jit::ir::WARP;

use crate::addressing::common_multiple;
use crate::operand::{LINE_BYTES, WIDEST_ACCESS};

/// The most in a group.
const THREADS: usize = 128;
/// The registers for a thread's sums. More save loads, but lose by having fewer threads.
const SUM_REGISTERS: usize = 32;
/// Tiles shrink until each multiprocessor has this many threads.
const THREADS_ON_A_UNIT: usize = 256;
/// Bound the code of a panel: its multiplications, and those for each sum.
const MOST_UNROLLED: usize = 2048;
const MOST_TERMS: usize = 50;
/// A longer row of taps is cut into panels of half as many, which start on whole accesses.
const WIDEST_PANEL: usize = 16;

pub(super) struct Tiling {
    /// The neighbouring filters that a thread takes.
    pub filters: usize,
    /// Its pixels, down and across.
    pub spreads: [Spread; 2],
    /// The outputs in one store: of neighbouring filters if they lie channels-last, and otherwise across.
    pub piece: usize,
    /// The channels, rows and columns of the windows that one trip of the loop takes.
    pub panel: [usize; 3],
    /// A group has a thread for each pair of so many blocks of filters and tiles of pixels.
    pub group: [usize; 2],
}

/// A thread's positions along one axis: `runs` of `run` neighbours, `pitch` apart. Other threads fill the gaps.
#[derive(Clone, Copy)]
pub(super) struct Spread {
    pub run: usize,
    runs: usize,
    pitch: usize,
}

impl Spread {
    fn dense(run: usize) -> Self {
        Self { run, runs: 1, pitch: run }
    }

    /// At `most` so many of `len` positions, which are a `dilation` apart so that their windows overlap.
    fn overlapping(len: usize, most: usize, dilation: usize) -> Self {
        let pitch = dilation.min(len);
        Self { run: 1, runs: evenly(len.div_ceil(pitch), most), pitch }
    }

    pub fn len(self) -> usize {
        self.run * self.runs
    }

    /// From a thread's first position to its `nth`.
    pub fn offset(self, nth: usize) -> usize {
        nth / self.run * self.pitch + nth % self.run
    }

    /// The threads along an axis of `len` positions.
    pub fn threads(self, len: usize) -> usize {
        len.div_ceil(self.runs * self.pitch) * (self.pitch / self.run)
    }

    pub fn first<'b>(self, thread: Value<'b>) -> Value<'b> {
        let interleaved = self.pitch / self.run;
        thread / interleaved * (self.runs * self.pitch) + thread % interleaved * self.run
    }
}

impl Tiling {
    pub fn new(convolution: &Convolution, capabilities: Capabilities) -> Self {
        let most = SUM_REGISTERS * size_of::<f32>() / convolution.output.dtype.computed_in().size();
        let is_busy = |it: &Self| {
            it.blocks(convolution) * it.tiles(convolution) >= THREADS_ON_A_UNIT * capabilities.units
        };
        let mut larger = [1, 2, 4].into_iter().map(|part| Self::with(convolution, most / part));
        larger.find(is_busy).unwrap_or_else(|| Self::with(convolution, most / 8))
    }

    /// A thread has about so many `sums`.
    fn with(convolution: &Convolution, sums: usize) -> Self {
        let Convolution { input, weights, output, window, groups, channels_last, .. } =
            *convolution;
        let ([_, outputs, down, across], [_, channels, rows, columns]) =
            (output.shape, weights.shape);
        let widest = WIDEST_ACCESS / output.dtype.size();
        // Large windows need the registers for their pixels, and small ones need wide accesses.
        let filters = match shares_input(convolution) {
            true => divisor(outputs / groups, 8),
            false if !channels_last || channels > 1 => 1,
            false => divisor(outputs, widest.min(if rows * columns > 9 { 2 } else { 4 })),
        };
        let pixels = (sums / filters).max(1);
        let overlapping = |axis: usize, most: usize| {
            let dilation = if window.stride[axis] == 1 { window.dilation[axis] } else { 1 };
            Spread::overlapping(output.shape[2 + axis], most.clamp(1, 16), dilation)
        };
        let (piece, spreads) = if channels_last {
            let across = overlapping(1, pixels / down.min(2));
            (filters, [overlapping(0, pixels / across.len()), across])
        } else {
            // A run of several pieces spoils a warp's accesses, which only a long row of taps repays.
            let piece = common_multiple([across, widest]);
            let run = if columns < 5 { piece } else { (columns / 4).min(2) * 4 }.max(piece);
            let mut line = Spread::dense(piece * evenly(across / piece, run / piece));
            let column = overlapping(0, pixels / line.run);
            // Signals and other flat images leave sums to spare.
            let (pitch, spare) = (WARP * line.run, pixels / line.run / column.len());
            if spare > 1 && across >= 2 * pitch {
                (line.pitch, line.runs) = (pitch, evenly(across.div_ceil(pitch), spare.min(8)));
            }
            (piece, [column, line])
        };

        let panel_columns = if columns > WIDEST_PANEL { WIDEST_PANEL / 2 } else { columns };
        let terms = MOST_UNROLLED / (filters * spreads[0].len() * spreads[1].len());
        let room = terms.min(MOST_TERMS) / panel_columns;
        let together = if input.strides[1] == 1 { widest.min(room.max(1)) } else { 1 };
        let panel_channels = divisor(channels, together);
        let panel_rows = if panel_channels * rows <= room { rows } else { 1 };
        let panel = [panel_channels, panel_rows, panel_columns];

        let tiling = Self { filters, spreads, piece, panel, group: [1; 2] };
        let (blocks, tiles) = (tiling.blocks(convolution), tiling.tiles(convolution));
        // A warp runs along whatever is innermost in memory.
        let group = if channels_last {
            // Groups of channels share nothing. So beyond a line of results, a warp takes pixels, which share weights.
            let in_line = LINE_BYTES / (filters * output.dtype.size());
            let is_grouped = groups > 1 && channels > 1;
            let blocks = evenly(blocks, if is_grouped { in_line.min(WARP) } else { WARP });
            [blocks, evenly(tiles, THREADS / blocks)]
        } else {
            let tiles = evenly(tiles, THREADS);
            [evenly(blocks, THREADS / tiles), tiles]
        };
        Self { group, ..tiling }
    }

    /// Of filters.
    pub fn blocks(&self, convolution: &Convolution) -> usize {
        convolution.output.shape[1] / self.filters
    }

    /// The images, and the tiles down and across each.
    pub fn grid(&self, convolution: &Convolution) -> [usize; 3] {
        let [images, _, down, across] = convolution.output.shape;
        [images, self.spreads[0].threads(down), self.spreads[1].threads(across)]
    }

    pub fn tiles(&self, convolution: &Convolution) -> usize {
        self.grid(convolution).iter().product()
    }
}

/// Whether a thread's filters are of one group. Otherwise each has the next group's channel.
pub(super) fn shares_input(convolution: &Convolution) -> bool {
    convolution.output.shape[1] > convolution.groups
}

/// The size of the fewest equal parts, of at `most` so many, that cover `len`.
pub(super) fn evenly(len: usize, most: usize) -> usize {
    len.div_ceil(len.div_ceil(most))
}

/// The greatest divisor of `len` up to `most`.
pub(super) fn divisor(len: usize, most: usize) -> usize {
    (1..=most).rfind(|&part| len.is_multiple_of(part)).unwrap_or(1)
}
