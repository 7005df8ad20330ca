//! The loops over K, and the tensor-core instruction that each is given.

use kernweave_provider::DType;

pub(crate) const ARGUMENTS: &str = include_str!("arguments.cuh");
pub(crate) const SCALES: &str = include_str!("scales.cuh");
pub(crate) const PIPELINE: &str = include_str!("pipeline.cuh");
pub(crate) const WGMMA: &str = include_str!("wgmma.cuh");
pub(crate) const MMA_SYNC: &str = include_str!("mma_sync.cuh");
pub(crate) const TEMPLATES: [&str; 5] = [ARGUMENTS, SCALES, PIPELINE, WGMMA, MMA_SYNC];

/// How PTX spells a product on tensor cores.
pub(crate) struct Mma {
    /// One instruction's K.
    pub depth: usize,
    pub accumulator: &'static str,
    pub operands: String,
    /// Binds an accumulator in an `asm` statement.
    pub constraint: char,
}

impl Mma {
    pub fn of(types: [DType; 2]) -> Self {
        let name = |dtype: DType| match dtype {
            DType::F32 => "tf32".to_owned(),
            DType::I8 => "s8".to_owned(),
            other => other.to_string().replace("f8", ""),
        };
        let (accumulator, constraint) =
            if types[0].is_float() { ("f32", 'f') } else { ("s32", 'r') };
        let operands = types.map(name).join(".");
        Self { depth: 32 / types[0].size(), accumulator, operands, constraint }
    }

    /// The macros that `mma_sync.cuh` needs.
    pub fn macros(&self) -> String {
        let Self { depth, accumulator, operands, constraint } = self;
        format!(
            "#define KW_MMA \"mma.sync.aligned.m16n8k{depth}.row.col.{accumulator}.{operands}.{accumulator}\"\n\
             #define KW_ACC_REGISTER \"+{constraint}\"\n"
        )
    }
}
