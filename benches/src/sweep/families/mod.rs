//! The kinds of pipeline in each of the survey's families.

mod images;
mod memory;
mod products;

use kernweave::DType::{self, BF16, F16, F32, F64};

use crate::draw::Form;

/// Cases take the families in turn.
pub const FAMILIES: [(&str, &[Form]); 8] = [
    ("gemm", products::GEMM),
    ("pipeline", products::PIPELINE),
    ("quantised", products::QUANTISED),
    ("attention", products::ATTENTION),
    ("memory", memory::MEMORY),
    ("order", memory::ORDER),
    ("conv", images::CONV),
    ("signal", images::SIGNAL),
];

const HALVES: &[DType] = &[F16, BF16];
/// Those of networks, and those of any work. The commoner ones come twice.
const NETWORK_TYPES: &[DType] = &[F16, F16, BF16, BF16, F32];
const FLOATS: &[DType] = &[F16, BF16, F32, F32, F64];

const ACTIVATIONS: &[&str] = &["", "relu", "gelu", "silu", "tanh"];
