//! The loops over K, and the tensor-core instruction that each is given.

mod links;

use kernweave_provider::DType;

pub(crate) const ARGUMENTS: &str = include_str!("arguments.cuh");
pub(crate) const SCALES: &str = include_str!("scales.cuh");
pub(crate) const FRAGMENTS: &str = include_str!("fragments.cuh");
pub(crate) const CHAIN: &str = include_str!("chain.cuh");
pub(crate) const PIPELINE: &str = include_str!("pipeline.cuh");
pub(crate) const WGMMA: &str = include_str!("wgmma.cuh");
pub(crate) const MULTISTAGE: &str = include_str!("multistage.cuh");
pub(crate) const MMA_SYNC: &str = include_str!("mma_sync.cuh");
pub(crate) const SIMT: &str = include_str!("simt.cuh");
pub(crate) const TEMPLATES: [&str; 9] =
    [ARGUMENTS, SCALES, FRAGMENTS, CHAIN, PIPELINE, WGMMA, MULTISTAGE, MMA_SYNC, SIMT];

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
        let (accumulator, constraint) = match types[0] {
            DType::F64 => ("f64", 'd'),
            float if float.is_float() => ("f32", 'f'),
            _ => ("s32", 'r'),
        };
        let operands = types.map(name).join(".");
        Self { depth: 32 / types[0].size(), accumulator, operands, constraint }
    }

    /// The macros that `fragments.cuh` needs.
    pub fn macros(&self) -> String {
        let Self { depth, accumulator, operands, constraint } = self;
        format!(
            "#define KW_MMA \"mma.sync.aligned.m16n8k{depth}.row.col.{accumulator}.{operands}.{accumulator}\"\n\
             #define KW_ACC_REGISTER \"+{constraint}\"\n\
             #define KW_F64 {}\n",
            u8::from(*constraint == 'd'),
        )
    }
}
