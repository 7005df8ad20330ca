//! How the tiles of a product are dealt out among the clusters.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Fewer K blocks than this do not fill a pipeline.
const LEAST_SHARE: usize = 4;
/// One warp adds up all the parts of its tile.
const MOST_PARTS: usize = 64;
/// Keeps the K blocks of all streamed tiles within 31 bits.
const MOST_K_BLOCKS: usize = 1 << 20;

/// `stream_k.cuh` says what the numbers mean.
#[derive(Clone, Copy, Hash, Serialize, Deserialize)]
pub(crate) struct Partition {
    pub clusters: usize,
    /// The cluster tiles that several clusters share along K.
    pub streamed: usize,
    pub share: usize,
    pub tile_pitch: usize,
    /// Its kernel takes these as arguments, and so serves any partition, with shared tiles or without.
    pub is_adaptive: bool,
}

impl Partition {
    /// Each of so many `clusters` takes whole tiles.
    pub fn whole(clusters: usize) -> Self {
        Self { clusters, streamed: 0, share: 1, tile_pitch: 1, is_adaptive: false }
    }

    pub fn adaptive(self) -> Self {
        Self { is_adaptive: true, ..self }
    }

    /// Whether its kernel has the code for that.
    pub fn shares_tiles(self) -> bool {
        self.is_adaptive || self.streamed > 0
    }

    /// The ways to share the `tiles` that would leave some of so many `slots` for clusters idle. What it
    /// counts as a K block may be a `bundle` of them, which is never split.
    pub fn shared(tiles: usize, [k_blocks, bundle]: [usize; 2], slots: usize) -> Vec<Self> {
        let streamed = tiles % slots;
        if streamed == 0 || k_blocks > MOST_K_BLOCKS {
            return Vec::new();
        }
        let split_k = (2..=MOST_PARTS.min(slots / streamed)).map(|parts| {
            let share = k_blocks.div_ceil(parts);
            (share, k_blocks.next_multiple_of(share))
        });
        let stream_k = ((streamed * k_blocks).div_ceil(slots), k_blocks);
        let partition = |(share, tile_pitch): (usize, usize)| {
            let clusters =
                if tiles > slots { slots } else { (streamed * tile_pitch).div_ceil(share) };
            Self { clusters, streamed, share, tile_pitch, is_adaptive: false }
        };
        let is_worth_it = |it: &Self| {
            (LEAST_SHARE.div_ceil(bundle)..k_blocks).contains(&it.share) && it.parts() <= MOST_PARTS
        };
        split_k.chain([stream_k]).map(partition).filter(is_worth_it).collect()
    }

    /// Whether no cluster has parts of two tiles.
    pub(super) fn is_split_k(self) -> bool {
        self.tile_pitch.is_multiple_of(self.share)
    }

    /// The most that a tile has.
    pub(super) fn parts(self) -> usize {
        self.tile_pitch.div_ceil(self.share) + usize::from(!self.is_split_k())
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.streamed {
            _ if self.is_adaptive => write!(f, ", adaptive split-K"),
            0 => Ok(()),
            _ if self.is_split_k() => write!(f, ", split-K {}", self.parts()),
            _ => write!(f, ", stream-K"),
        }
    }
}
