//! Describes a top-k of each row to `top_k.cuh`.

use kernweave_provider::DType;

pub(super) const TEMPLATE: &str = include_str!("top_k.cuh");

/// The registers that a lane can spare for each of its two rows.
const MOST_WORDS: usize = 16;

/// The greatest `count` of each row's `columns` scores.
#[derive(Clone, Copy)]
pub(crate) struct TopK {
    pub count: usize,
    pub dtype: DType,
    pub columns: usize,
}

impl TopK {
    pub fn fits(self) -> bool {
        matches!(self.dtype, DType::F16 | DType::BF16 | DType::F32) && self.words() <= MOST_WORDS
    }

    /// In the state of one row.
    pub(super) fn words(self) -> usize {
        self.count.next_power_of_two() * self.entry().size() / size_of::<u32>()
    }

    pub(super) fn reducer(self) -> String {
        let (bits_of, infinity) = match self.dtype {
            DType::F16 => ("f32_to_f16", "0x7c00"),
            DType::BF16 => ("f32_to_bf16", "0x7f80"),
            _ => ("f32_to_bits", "0x7f800000"),
        };
        format!("TopK<{}, {}, {bits_of}, {infinity}>", self.count, self.entry())
    }

    /// A key and a column have half of it each.
    fn entry(self) -> DType {
        if self.dtype.size() == 2 && self.columns <= 1 << 16 { DType::U32 } else { DType::U64 }
    }
}
