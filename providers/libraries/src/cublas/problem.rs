//! A product in cuBLAS's own terms, where matrices are column-major.

use std::ffi::c_void;

use kernweave_provider::matmul::{Activation, Gemm, Matrix};
use kernweave_provider::{DType, Target};
use serde::{Deserialize, Serialize};

use super::scales::Scales;
use super::{eight_bit, issues, library};

/// `d = activation(alpha · scales · op(a) · op(b) + beta · c + bias)`, where `d` is `m × n`.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct GemmProblem {
    pub batch: i32,
    pub m: i32,
    pub n: i32,
    pub k: i32,
    pub a: GemmOperand,
    pub b: GemmOperand,
    pub c: Option<GemmOperand>,
    pub d: GemmOperand,
    pub alpha: f64,
    pub beta: f64,
    /// The offer's operand that holds one value for each row of `d`.
    pub bias: Option<usize>,
    /// Those of `a`, and then of `b`.
    pub scales: Vec<Scales>,
    pub activation: Option<Activation>,
    pub tf32: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct GemmOperand {
    /// Which of the offer's operands this is.
    pub index: usize,
    pub dtype: DType,
    /// The rows and columns as stored.
    pub shape: [i32; 2],
    /// What is stored is the transpose of what is meant.
    pub transposed: bool,
    pub pitch: i32,
    pub batch_stride: i64,
    /// In bytes, for every matrix of the batch.
    pub alignment: u32,
}

/// `y = op(matrix) · x`, with the step between the elements of each vector.
pub(super) struct Gemv {
    pub matrix: GemmOperand,
    pub x: (usize, i32),
    pub y: (usize, i32),
}

/// A factor on the host, of any scale type. The libraries read a `cuDoubleComplex` with an
/// instruction that faults unless it is aligned as its header declares.
#[derive(Default)]
#[repr(C, align(16))]
pub(super) struct Scale([u8; 16]);

impl Scale {
    pub fn as_ptr(&self) -> *const c_void {
        self.0.as_ptr().cast()
    }
}

/// The bias is read in vectors of this many bytes.
pub(super) const BIAS_ALIGNMENT: usize = 16;

impl GemmProblem {
    /// Fails with the reason why cuBLAS cannot compute `gemm`.
    pub fn new(gemm: &Gemm, target: &Target) -> Result<Self, String> {
        let is_8_bit = gemm.a.dtype == DType::I8 || eight_bit::is_fp8(gemm.a.dtype);
        if is_8_bit { eight_bit::check_types(gemm, target) } else { check_types(gemm, target) }?;
        check_epilogue(gemm, target)?;
        // A row-major result is the column-major result of the transposed product, Bᵀ · Aᵀ.
        let row_major = gemm.n == 1 || gemm.output.column_stride == 1;
        let operand = |index, matrix: Matrix, [rows, columns]: [usize; 2]| match row_major {
            true => GemmOperand::new(index, matrix.transposed(), [columns, rows], gemm.batch),
            false => GemmOperand::new(index, matrix, [rows, columns], gemm.batch),
        };
        let like_output = |index, matrix| {
            operand(index, matrix, [gemm.m, gemm.n])?
                .untransposed()
                .ok_or("the result's layouts differ".to_owned())
        };
        let (left, right) =
            (operand(0, gemm.a, [gemm.m, gemm.k])?, operand(1, gemm.b, [gemm.k, gemm.n])?);
        let (a, b) = if row_major { (right, left) } else { (left, right) };
        let (c, d) =
            (gemm.residual.map(|c| like_output(3, c)).transpose()?, like_output(2, gemm.output)?);
        if gemm.bias.is_some_and(|bias| !row_major || bias.alignment < BIAS_ALIGNMENT) {
            return Err("the bias is misaligned, or runs along the wrong axis".to_owned());
        }
        let bias = 3 + usize::from(c.is_some());
        let first_scale = bias + usize::from(gemm.bias.is_some());
        let problem = Self {
            batch: size(gemm.batch)?,
            m: d.shape[0],
            n: d.shape[1],
            k: size(gemm.k)?,
            a,
            b,
            c,
            d,
            alpha: gemm.alpha,
            beta: if c.is_some() { gemm.beta } else { 0.0 },
            bias: gemm.bias.map(|_| bias),
            scales: (first_scale..).take(gemm.scales.len()).map(Scales::whole).collect(),
            activation: gemm.activation,
            tf32: target.tf32() && a.dtype.real() == DType::F32,
        };
        if is_8_bit {
            eight_bit::check_layouts(&problem)?;
        }
        library::installed(target).check(issues::OF_PRODUCTS, &problem)?;
        Ok(problem)
    }

    pub fn is_fp8(&self) -> bool {
        eight_bit::is_fp8(self.a.dtype)
    }

    /// Whether it has nothing that only cuBLASLt can do.
    pub fn is_classic(&self) -> bool {
        !self.is_fp8() && self.c.is_none() && self.bias.is_none() && self.activation.is_none()
    }

    pub fn as_gemv(&self) -> Option<Gemv> {
        let (a, b, d) = (self.a, self.b, self.d);
        let step = |vector: GemmOperand| {
            (vector.index, if vector.shape[0] == 1 { vector.pitch } else { 1 })
        };
        match (self.m, self.n) {
            _ if self.batch > 1 || a.dtype != d.dtype || a.dtype.size() < 4 => None,
            (_, 1) => Some(Gemv { matrix: a, x: step(b), y: step(d) }),
            (1, _) => Some(Gemv {
                matrix: GemmOperand { transposed: !b.transposed, ..b },
                x: step(a),
                y: step(d),
            }),
            _ => None,
        }
    }

    /// `value` in the type that the routines scale by.
    pub fn scale(&self, value: f64) -> Scale {
        let (bytes, mut scale) = (self.scale_type().encode([value]), Scale::default());
        scale.0[..bytes.len()].copy_from_slice(&bytes);
        scale
    }

    pub fn scale_type(&self) -> DType {
        if self.a.dtype == DType::I8 { DType::I32 } else { self.a.dtype.computed_in() }
    }
}

impl GemmOperand {
    pub fn new(
        index: usize,
        matrix: Matrix,
        [rows, columns]: [usize; 2],
        batch: usize,
    ) -> Result<Self, String> {
        let Matrix { dtype, row_stride, column_stride, .. } = matrix;
        // The stride of an axis with one element means nothing.
        let pitch_of = |[inner, outer]: [usize; 2], step: usize, pitch: usize| {
            let pitch = if outer == 1 { inner } else { pitch };
            ((inner == 1 || step == 1) && pitch >= inner).then_some(([inner, outer], pitch))
        };
        let stored = pitch_of([rows, columns], row_stride, column_stride).map(|form| (form, false));
        let flipped = pitch_of([columns, rows], column_stride, row_stride).map(|form| (form, true));
        // Where both forms fit, the one with the longer columns has the better aligned pitch.
        let forms = flipped.into_iter().chain(stored);
        let ((shape, pitch), transposed) = forms.max_by_key(|((shape, _), _)| shape[0]).ok_or_else(|| {
            format!("a matrix has the strides [{row_stride}, {column_stride}], and cuBLAS needs rows or columns without gaps; `copy()` it first")
        })?;
        let batch_stride = if batch == 1 { 0 } else { matrix.batch_stride };
        let alignment = 1 << (matrix.alignment | (batch_stride * dtype.size())).trailing_zeros();
        let (shape, pitch) = ([size(shape[0])?, size(shape[1])?], size(pitch)?);
        Ok(Self {
            index,
            dtype,
            shape,
            transposed,
            pitch,
            batch_stride: batch_stride as i64,
            alignment,
        })
    }

    /// The same elements with no transpose to apply, which a result needs. Only a vector has both.
    fn untransposed(self) -> Option<Self> {
        match (self.transposed, self.shape) {
            (false, _) => Some(self),
            (true, [len, 1]) => Some(Self { shape: [1, len], pitch: 1, transposed: false, ..self }),
            (true, _) => None,
        }
    }
}

fn size(size: usize) -> Result<i32, String> {
    size.try_into().map_err(|_| format!("a size or pitch of {size} is over cuBLAS's 32 bits"))
}

fn check_types(gemm: &Gemm, target: &Target) -> Result<(), String> {
    let (input, output) = (gemm.a.dtype, gemm.output.dtype);
    if !input.real().is_float() || ![input, input.computed_in()].contains(&output) {
        return Err(format!("a product from {input} to {output} is not supported"));
    }
    if input == DType::BF16 && target.architecture().major() < 8 {
        return Err("bf16 needs compute capability 8.0".to_owned());
    }
    Ok(())
}

fn check_epilogue(gemm: &Gemm, target: &Target) -> Result<(), String> {
    let (input, output) = (gemm.a.dtype, gemm.output.dtype);
    let functions = gemm.bias.is_some() || gemm.activation.is_some();
    let mut addends = gemm.residual.iter().chain(&gemm.bias);
    if (functions && input.computed_in() != DType::F32)
        || addends.any(|addend| addend.dtype != output)
    {
        return Err(format!("cuBLASLt has no such epilogue for {output}"));
    }
    let may_overflow = output != DType::F16 && (input != DType::F32 || target.tf32());
    if gemm.activation == Some(Activation::GeluTanh) && may_overflow && !target.fast_math() {
        return Err(format!(
            "on tensor cores, its `gelu_tanh` of the greatest {output} is infinite"
        ));
    }
    Ok(())
}
