//! What cuBLASLt asks of a product of FP8 or int8 matrices.

use kernweave_provider::matmul::Gemm;
use kernweave_provider::{DType, Target};

use super::problem::{GemmOperand, GemmProblem};
use super::scales::SCALE_ALIGNMENT;

pub(super) fn is_fp8(dtype: DType) -> bool {
    matches!(dtype, DType::F8E4M3 | DType::F8E5M2)
}

pub(super) fn check_types(gemm: &Gemm, target: &Target) -> Result<(), String> {
    let (output, architecture) = (gemm.output.dtype, target.architecture());
    let refuse = |reason: &str| Err(reason.to_owned());
    match (gemm.a.dtype, gemm.b.dtype) {
        (DType::I8, _) if output != DType::I32 => {
            Err(format!("cuBLASLt sums i8 into i32, not {output}; use `matmul_to` with i32"))
        }
        (DType::I8, _) if !gemm.is_bare() => refuse("cuBLASLt has no epilogue for i8"),
        (DType::I8, _) => Ok(()),
        _ if (architecture.major(), architecture.minor()) < (8, 9) => {
            refuse("8-bit floats need compute capability 8.9; `cast` both operands to f16")
        }
        (DType::F8E5M2, DType::F8E5M2) => {
            refuse("cuBLASLt has no product of two f8e5m2 matrices; make one operand f8e4m3")
        }
        _ if is_fp8(output) => Err(format!(
            "a product to {output} is not supported; ask for f32, bf16 or f16, and `cast` that"
        )),
        // Beside an f32 result, cuBLASLt would read the bias as bf16.
        _ if output == DType::F32 && gemm.bias.is_some() => {
            refuse("cuBLASLt adds no f32 bias to a product of 8-bit floats")
        }
        _ if gemm.scales.iter().any(|scale| scale.alignment < SCALE_ALIGNMENT) => {
            refuse("a scale is not aligned to 16 bytes; `copy()` it first")
        }
        _ => Ok(()),
    }
}

pub(super) fn check_layouts(problem: &GemmProblem) -> Result<(), String> {
    let GemmProblem { a, b, c, d, .. } = *problem;
    let check = |operand: GemmOperand, length: &str| {
        let (dtype, [len, _], pitch) = (operand.dtype, operand.shape, operand.pitch);
        let (multiple, alignment) =
            if problem.is_fp8() { (16 / dtype.size() as i32, 16) } else { (4, 4) };
        if len % multiple != 0 {
            return Err(format!(
                "{length} is {len}, and cuBLASLt needs a multiple of {multiple} for {dtype}; pad with zeros"
            ));
        }
        if pitch % multiple != 0 || operand.alignment < alignment {
            return Err(format!(
                "cuBLASLt needs {dtype} rows that are aligned to {alignment} bytes and a multiple of \
                 {multiple} elements apart; `copy()` the slice first"
            ));
        }
        Ok(())
    };
    if !a.transposed || b.transposed {
        return Err("cuBLASLt needs both 8-bit operands without gaps along the inner axis; \
                    store them as [m, k] and [n, k], and write `a.matmul(b.t())`"
            .to_owned());
    }
    [a, b].into_iter().try_for_each(|operand| check(operand, "the inner size"))?;
    c.into_iter().chain([d]).try_for_each(|matrix| check(matrix, "the result's width"))
}
