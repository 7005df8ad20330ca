//! Attention as its kernels see it, and what they can take.

use kernweave_provider::network::{Attention, AttentionMatch, ScoreFunction, ScoreInput, Strided};
use kernweave_provider::{DType, Target};
use serde::{Deserialize, Serialize};

use super::schedule::WARPGROUP_ROWS;
use crate::WIDEST_ACCESS;

/// A lane has registers for no more sums.
const WIDEST: usize = 256;

/// Positions and counts are 32-bit.
const MOST: usize = 1 << 30;

/// With fewer queries, the generated kernels split the keys and keep up with memory.
const FEWEST_QUERIES: usize = 5;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct AttentionProblem {
    /// Without the keys that no query can see, and perhaps with its heads packed.
    pub attention: Attention,
    pub function: Option<ScoreFunction>,
    /// The queries of one head, before any packing.
    pub positions: usize,
    pub is_written_out: bool,
    /// Whether its kernels take all but the widths as arguments.
    pub has_free_sizes: bool,
}

impl AttentionProblem {
    pub fn of(matched: &AttentionMatch<'_>, target: &Target) -> Self {
        let mut attention = matched.attention().clone();
        let (positions, function) = (attention.query.shape[2], matched.function().cloned());
        // They may hold anything, so they must load as zeros.
        if attention.causal && attention.query_start.is_none() {
            let seen = attention.key.shape[2].min(positions);
            (attention.key.shape[2], attention.value.shape[2]) = (seen, seen);
        }
        let problem = Self {
            attention,
            function,
            positions,
            is_written_out: matched.is_written_out(),
            has_free_sizes: target.has_free_sizes(),
        };
        (positions < WARPGROUP_ROWS).then(|| problem.clone().packed()).flatten().unwrap_or(problem)
    }

    /// With the heads that share their keys as one, if strides can express that. Few queries then fill
    /// more of a tile, and the keys are read once.
    fn packed(mut self) -> Option<Self> {
        let Attention { query, key, output, .. } = &mut self.attention;
        let group = query.shape[1] / key.shape[1];
        let inputs = self.function.iter_mut().flat_map(|it| &mut it.inputs).map(|it| &mut it.view);
        for view in [&mut *query, output].into_iter().chain(inputs) {
            let ([_, heads, queries, _], [_, head, position, _]) = (view.shape, steps(view));
            (queries == 1 || head == queries * position).then_some(())?;
            (view.shape[1], view.shape[2]) = (heads / group, group * queries);
            (view.strides[1], view.strides[2]) = (group * head, head / queries);
        }
        has_whole_pieces(query).then_some(self)
    }

    /// Fails with the reason why no kernel here can run it.
    pub fn check(&self, target: &Target) -> Result<(), String> {
        let Attention { query, key, value, output, .. } = &self.attention;
        let [batch, heads, queries, keys] = self.sizes();
        let last_position = |ScoreInput { offset, view, .. }: &ScoreInput| {
            (0..4).fold(*offset, |last, axis| last + (view.shape[axis] - 1) * view.strides[axis])
        };
        let positions = self.inputs().iter().filter(|it| it.operand.is_none()).map(last_position);
        let tiles = batch * heads * queries.div_ceil(WARPGROUP_ROWS);
        let blocks = if self.hides_keys() { tiles * keys.div_ceil(16) } else { tiles };
        let reason = if target.architecture().major() < 8 {
            "its attention on tensor cores needs compute capability 8.0"
        } else if !matches!(query.dtype, DType::F16 | DType::BF16) {
            "its attention on tensor cores takes f16 and bf16"
        } else if self.widths().iter().any(|&width| width % 8 != 0 || width > WIDEST) {
            "its attention on tensor cores needs widths that are multiples of 8, up to 256"
        } else if ![query, key, value, output].into_iter().all(has_whole_pieces) {
            "its attention on tensor cores needs rows that are contiguous and start on 16 bytes"
        } else if self.has_few_queries() && 2 * tiles < target.units() && !self.is_written_out {
            "so few queries would leave most of the GPU idle, unless the keys are split"
        } else if positions.chain([queries, keys, blocks]).any(|count| count >= MOST) {
            "it has 2³⁰ positions or blocks"
        } else {
            return Ok(());
        };
        Err(reason.to_owned())
    }

    pub fn has_few_queries(&self) -> bool {
        self.positions < FEWEST_QUERIES
    }

    /// The batch rows, heads, queries and keys.
    pub fn sizes(&self) -> [usize; 4] {
        let [batch, heads, queries, _] = self.attention.query.shape;
        [batch, heads, queries, self.attention.key.shape[2]]
    }

    /// Of a key and of a value.
    pub fn widths(&self) -> [usize; 2] {
        [self.attention.key.shape[3], self.attention.value.shape[3]]
    }

    pub fn inputs(&self) -> &[ScoreInput] {
        self.function.as_ref().map_or(&[], |it| &it.inputs)
    }

    pub fn hides_keys(&self) -> bool {
        self.function.as_ref().is_some_and(|it| it.hides_keys)
    }

    /// Whether a run decides which keys are seen.
    pub fn is_dynamic(&self) -> bool {
        self.attention.query_start.or(self.attention.key_len).is_some()
    }

    /// Whether some tiles see more keys than others.
    pub fn is_uneven(&self) -> bool {
        self.attention.causal || self.is_dynamic() || self.hides_keys()
    }

    /// Whether the mask function depends on the batch row, the head and the query.
    pub fn mask_varies(&self) -> [bool; 3] {
        let masks = || self.inputs().iter().filter(|it| it.masks);
        [0, 1, 2].map(|axis| masks().any(|it| steps(&it.view)[axis] > 0))
    }
}

/// The strides, with zero for an axis of one element.
pub(super) fn steps(view: &Strided) -> [usize; 4] {
    std::array::from_fn(|axis| if view.shape[axis] > 1 { view.strides[axis] } else { 0 })
}

/// Whether it can be copied 16 bytes at a time, and by TMA, which takes no row twice.
pub(super) fn has_whole_pieces(view: &Strided) -> bool {
    let [outer @ .., along_row] = steps(view);
    along_row == 1
        && view.alignment >= WIDEST_ACCESS
        && outer.iter().all(|step| (step * view.dtype.size()).is_multiple_of(WIDEST_ACCESS))
        && (outer[2] > 0 || view.shape[2] == 1)
}
