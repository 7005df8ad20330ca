//! The instructions that code compiled for this processor may use. Asking needs no compiler.

use std::env::consts::{ARCH, OS};

/// Those of the `features` that the processor has.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! detected {
    ($detect:ident: $($feature:tt)*) => {
        [$(std::arch::$detect!($feature).then_some($feature)),*].into_iter().flatten().collect()
    };
}

/// The extensions that a compiler uses for plain C, or that the C dialect's routines do.
fn features() -> Vec<&'static str> {
    #[cfg(target_arch = "x86_64")]
    return detected!(is_x86_feature_detected:
        "sse3" "ssse3" "sse4.1" "sse4.2" "sse4a" "popcnt" "lzcnt" "movbe" "bmi1" "bmi2" "tbm" "adx" "gfni"
        "avx" "avx2" "fma" "f16c" "avxvnni" "avxifma" "avxneconvert" "avxvnniint8" "avxvnniint16"
        "avx512f" "avx512cd" "avx512bw" "avx512dq" "avx512vl" "avx512ifma" "avx512vbmi" "avx512vbmi2"
        "avx512vnni" "avx512bitalg" "avx512vpopcntdq" "avx512bf16" "avx512fp16");
    #[cfg(target_arch = "aarch64")]
    return detected!(is_aarch64_feature_detected:
        "neon" "lse" "rcpc" "rcpc2" "rdm" "fp16" "fhm" "fcma" "dotprod" "i8mm" "bf16" "frintts" "sha3"
        "sve" "sve2");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Vec::new()
}

pub(super) fn needs() -> Vec<String> {
    let features = features().into_iter().map(|name| format!("a processor with {name}"));
    [format!("{OS} on {ARCH}")].into_iter().chain(features).collect()
}

pub(super) fn has_bf16_pairs() -> bool {
    features().contains(&"avx512bf16")
}
