//! Runs one step of the tutorial, by its name or its number.
//!
//! ```text
//! cargo run --release -p kernweave-tutorial --example tutorial -- gemm_epilogue
//! ```

#[path = "4_black_scholes/main.rs"]
mod black_scholes;
#[path = "11_clean_wav/main.rs"]
mod clean_wav;
#[path = "19_cross_entropy.rs"]
mod cross_entropy;
#[path = "18_experts/main.rs"]
mod experts;
#[path = "20_gaussian_process.rs"]
mod gaussian_process;
#[path = "1_gemm_epilogue.rs"]
mod gemm_epilogue;
#[path = "7_histogram/main.rs"]
mod histogram;
#[path = "21_kalman_filter.rs"]
mod kalman_filter;
#[path = "6_mandelbrot/main.rs"]
mod mandelbrot;
#[path = "3_minilm_ffn/main.rs"]
mod minilm_ffn;
#[path = "8_nbody/main.rs"]
mod nbody;
#[path = "17_nf4_weights/main.rs"]
mod nf4_weights;
#[path = "14_serving.rs"]
mod serving;
#[path = "16_sharded_ffn.rs"]
mod sharded_ffn;
#[path = "2_shared_buffers.rs"]
mod shared_buffers;
#[path = "12_solver.rs"]
mod solver;
#[path = "5_stencil/main.rs"]
mod stencil;
#[path = "13_streaming.rs"]
mod streaming;
#[path = "10_tensor_core_gemm/main.rs"]
mod tensor_core_gemm;
#[path = "9_tiled_gemm/main.rs"]
mod tiled_gemm;
#[path = "15_within_cudarc.rs"]
mod within_cudarc;

use std::env;

use anyhow::{Result, bail};

type Step = (&'static str, fn() -> Result<()>);

const STEPS: &[Step] = &[
    ("gemm_epilogue", gemm_epilogue::main),
    ("shared_buffers", shared_buffers::main),
    ("minilm_ffn", minilm_ffn::main),
    ("black_scholes", black_scholes::main),
    ("stencil", stencil::main),
    ("mandelbrot", mandelbrot::main),
    ("histogram", histogram::main),
    ("nbody", nbody::main),
    ("tiled_gemm", tiled_gemm::main),
    ("tensor_core_gemm", tensor_core_gemm::main),
    ("clean_wav", clean_wav::main),
    ("solver", solver::main),
    ("streaming", streaming::main),
    ("serving", serving::main),
    ("within_cudarc", within_cudarc::main),
    ("sharded_ffn", sharded_ffn::main),
    ("nf4_weights", nf4_weights::main),
    ("experts", experts::main),
    ("cross_entropy", cross_entropy::main),
    ("gaussian_process", gaussian_process::main),
    ("kalman_filter", kalman_filter::main),
];

fn main() -> Result<()> {
    let wanted = env::args_os().nth(1).unwrap_or_default();
    let mut usage = "usage: tutorial STEP [ARGUMENT]...\nThe steps are:".to_owned();
    for (number, (name, run)) in (1..).zip(STEPS) {
        if wanted == *name || wanted == *number.to_string() {
            return run();
        }
        usage += &format!("\n{number:>4}  {name}");
    }
    bail!(usage)
}
