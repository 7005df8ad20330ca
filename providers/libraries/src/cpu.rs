//! The `cpu` provider: matrix products through the gemm crate, Fourier transforms, sorting and
//! running sums.

mod fft;
mod group;
mod keys;
mod lanes;
mod network;
mod order;
#[cfg(target_arch = "x86_64")]
mod quicksort;
mod radix;
mod scan;
mod select;
mod terms;

use gemm::{Parallelism, c32, c64};
use half::{bf16, f16};
use kernweave_provider::matmul::{Gemm, GemmMatch, Matrix};
use kernweave_provider::{
    Call, Candidate, DType, DeviceKind, GraphView, Offers, Prepared, Provider, Result, Setup,
    Target,
};
use num_complex::ComplexFloat;
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

/// The crate may add all the terms of a sum in a row, which in `f32` is off by less than 1e-4 up to
/// this depth. A deeper product is cut into blocks of half as much.
const DEEPEST_UNBLOCKED: usize = 4096;

/// The provider `cpu`.
pub struct Cpu;

#[derive(Serialize, Deserialize)]
enum Job {
    Product(Gemm),
    Transform(fft::FftProblem),
    Order(order::OrderProblem),
    Scan(scan::ScanProblem),
}

// SAFETY: each job walks its operands by the strides that the graph gave for them.
unsafe impl Provider for Cpu {
    fn name(&self) -> &str {
        "cpu"
    }

    fn serves(&self, kind: DeviceKind) -> bool {
        // On `check` too, so that plans with library calls can be checked.
        matches!(kind, DeviceKind::Cpu | DeviceKind::Check)
    }

    fn version(&self) -> Result<String> {
        Ok("gemm 0.19, rustfft 6, realfft 3".to_owned())
    }

    fn offer(&self, graph: GraphView<'_>, target: &Target, offers: &mut Offers) -> Result<()> {
        for task in graph.tasks_of("matmul") {
            match GemmMatch::all(task)
                .and_then(|matches| check_types(matches[0].gemm()).map(|()| matches))
            {
                Err(reason) => offers.decline(task, reason),
                Ok(matches) => {
                    for matched in matches.iter().take_while(|matched| matched.gemm().is_bare()) {
                        let job = Job::Product(matched.gemm().clone());
                        // Generated code reads narrow floats as they are, unless it is interpreted.
                        let loses =
                            matched.gemm().a.dtype.size() == 2 && target.kind() == DeviceKind::Cpu;
                        let candidate =
                            Candidate::new("gemm", &job)?.rank(if loses { -1 } else { 1 });
                        offers.push(matched.offer().candidate(candidate));
                    }
                }
            }
        }
        fft::offer(graph, offers)?;
        order::offer(graph, offers)?;
        scan::offer(graph, offers)
    }

    fn prepare(&self, setup: &Setup<'_>) -> Result<Box<dyn Prepared>> {
        Ok(match setup.config()? {
            Job::Product(gemm) => Box::new(Product(gemm)),
            Job::Transform(problem) => fft::prepare(problem),
            Job::Order(problem) => order::prepare(problem),
            Job::Scan(problem) => scan::prepare(problem),
        })
    }
}

fn check_types(gemm: &Gemm) -> Result<(), String> {
    let known = |dtype: &DType| dtype.real().is_float() && dtype.size() > 1;
    match [gemm.a.dtype, gemm.output.dtype].into_iter().find(|dtype| !known(dtype)) {
        Some(dtype) => Err(format!("the gemm crate has no {dtype} product")),
        None => Ok(()),
    }
}

struct Product(Gemm);

impl Prepared for Product {
    fn workspace_bytes(&self) -> usize {
        let Gemm { batch, m, n, k, a, .. } = self.0;
        match self.is_narrow() {
            true => (m * k + k * n + m * n + self.block_sums()) * size_of::<f32>(),
            false => batch * self.block_sums() * a.dtype.size(),
        }
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        // SAFETY: the caller's promise, and each arm names the operands' own type.
        unsafe {
            match self.0.a.dtype {
                _ if self.is_narrow() => self.widened(call),
                DType::F32 => self.direct::<f32>(call),
                DType::F64 => self.direct::<f64>(call),
                DType::C32 => self.direct::<c32>(call),
                _ => self.direct::<c64>(call),
            }
        }
        Ok(())
    }
}

impl Product {
    fn is_narrow(&self) -> bool {
        self.0.a.dtype.size() == 2 || self.0.output.dtype.size() == 2
    }

    /// The elements that one matrix needs beside its output, for the sums of a block of K.
    fn block_sums(&self) -> usize {
        if self.0.k > DEEPEST_UNBLOCKED { self.0.m * self.0.n } else { 0 }
    }

    /// # Safety
    /// The call's pointers are valid, and to `T`.
    unsafe fn direct<T: ComplexFloat + 'static>(&self, call: &Call<'_>) {
        let Gemm { batch, n, a, b, output, .. } = self.0;
        let blocks = Strided {
            batch_stride: self.block_sums(),
            ..Strided::dense(call.workspace(), a.dtype, n)
        };
        let operands =
            [(0, a), (1, b), (2, output)].map(|(index, matrix)| Strided::of(call, index, matrix));
        (0..batch).into_par_iter().for_each(|nth| {
            // SAFETY: the caller's promise. The matrices of the output do not overlap.
            unsafe { self.multiply::<T>(operands.map(|operand| operand.nth(nth)), blocks.nth(nth)) }
        });
    }

    /// The crate has no bf16, and rounds its f16 sums on the way, so narrow floats go through f32.
    ///
    /// # Safety
    /// The call's pointers are valid.
    unsafe fn widened(&self, call: &Call<'_>) {
        let Gemm { batch, m, n, k, a, b, output, .. } = self.0;
        // SAFETY: the workspace has this size, and is ours alone.
        let wide = unsafe {
            let len = self.workspace_bytes() / size_of::<f32>();
            std::slice::from_raw_parts_mut(call.workspace().cast::<f32>(), len)
        };
        let (wide_a, rest) = wide.split_at_mut(m * k);
        let (wide_b, rest) = rest.split_at_mut(k * n);
        let (sums, block) = rest.split_at_mut(m * n);
        let operands =
            [(0, a), (1, b), (2, output)].map(|(index, matrix)| Strided::of(call, index, matrix));
        for nth in 0..batch {
            let [a, b, output] = operands.map(|operand| operand.nth(nth));
            // SAFETY: the caller's promise, and each copy has its matrix's size.
            unsafe {
                let [total, block] = [&mut *sums, &mut *block]
                    .map(|it| Strided::dense(it.as_mut_ptr(), DType::F32, n));
                self.multiply::<f32>(
                    [a.widen(wide_a, [m, k]), b.widen(wide_b, [k, n]), total],
                    block,
                );
                output.narrow(sums, n);
            }
        }
    }

    /// # Safety
    /// The three matrices have this product's sizes, `block` has [`Self::block_sums`], and all hold `T`.
    unsafe fn multiply<T: ComplexFloat + 'static>(
        &self,
        [a, b, output]: [Strided; 3],
        block: Strided,
    ) {
        let Gemm { m, n, k, .. } = self.0;
        let depth = if k > DEEPEST_UNBLOCKED { DEEPEST_UNBLOCKED / 2 } else { k };
        // SAFETY: the caller's promise.
        unsafe { self.gemm::<T>([a, b, output], depth, false) };
        for first in (depth..k).step_by(depth) {
            let operands = [a.starting_at::<T>(0, first), b.starting_at::<T>(first, 0), block];
            // SAFETY: the caller's promise, and the block ends within K.
            unsafe { self.gemm::<T>(operands, depth.min(k - first), first > depth) };
            // What a total has no room for stays in the block, as in Kahan's summation.
            (0..m).into_par_iter().with_min_len(n.max(1 << 14) / n).for_each(|row| {
                for column in 0..n {
                    // SAFETY: the caller's promise. No two rows overlap.
                    let (total, sum) = unsafe {
                        (&mut *output.at::<T>(row, column), &mut *block.at::<T>(row, column))
                    };
                    let old = std::mem::replace(total, *total + *sum);
                    *sum = if total.is_finite() { *sum - (*total - old) } else { T::zero() };
                }
            });
        }
    }

    /// The product of the first `k` columns and rows, which it `adds` to the output or stores there.
    ///
    /// # Safety
    /// The three matrices have those sizes, and hold `T`.
    unsafe fn gemm<T: ComplexFloat + 'static>(
        &self,
        [a, b, output]: [Strided; 3],
        k: usize,
        adds: bool,
    ) {
        let (Gemm { m, n, .. }, one) = (&self.0, T::one());
        let parts = |matrix: Strided| {
            (matrix.at::<T>(0, 0), matrix.column_stride as isize, matrix.row_stride as isize)
        };
        let (a, b, d) = (parts(a), parts(b), parts(output));
        // SAFETY: the caller's promise.
        unsafe {
            gemm::gemm(
                *m,
                *n,
                k,
                d.0,
                d.1,
                d.2,
                adds,
                a.0,
                a.1,
                a.2,
                b.0,
                b.1,
                b.2,
                one,
                one,
                false,
                false,
                false,
                Parallelism::Rayon(0),
            );
        }
    }
}

/// A batch of matrices in memory. The address is a number, so that threads can share it.
#[derive(Clone, Copy)]
struct Strided {
    address: usize,
    dtype: DType,
    batch_stride: usize,
    row_stride: usize,
    column_stride: usize,
}

impl Strided {
    fn of(call: &Call<'_>, operand: usize, matrix: Matrix) -> Self {
        let Matrix { dtype, batch_stride, row_stride, column_stride, .. } = matrix;
        let address = call.pointer::<u8>(operand).expose_provenance();
        Self { address, dtype, batch_stride, row_stride, column_stride }
    }

    fn dense<T>(values: *mut T, dtype: DType, columns: usize) -> Self {
        let address = values.expose_provenance();
        Self { address, dtype, batch_stride: 0, row_stride: columns, column_stride: 1 }
    }

    fn starting_at<T>(self, row: usize, column: usize) -> Self {
        Self { address: self.at::<T>(row, column).expose_provenance(), ..self }
    }

    fn nth(self, nth: usize) -> Self {
        Self { address: self.address + nth * self.batch_stride * self.dtype.size(), ..self }
    }

    fn transposed(self) -> Self {
        Self { row_stride: self.column_stride, column_stride: self.row_stride, ..self }
    }

    fn at<T>(self, row: usize, column: usize) -> *mut T {
        let start = std::ptr::with_exposed_provenance_mut::<T>(self.address);
        start.wrapping_add(row * self.row_stride + column * self.column_stride)
    }

    /// The first matrix as f32, copied to `wide` in the order in which it lies if it is narrower.
    ///
    /// # Safety
    /// The matrix is valid, and of this shape.
    unsafe fn widen(self, wide: &mut [f32], [rows, columns]: [usize; 2]) -> Self {
        if self.dtype == DType::F32 {
            return self;
        }
        if self.row_stride < self.column_stride {
            // SAFETY: the caller's promise.
            return unsafe { self.transposed().widen(wide, [columns, rows]) }.transposed();
        }
        wide.par_chunks_mut(columns).enumerate().for_each(|(row, values)| {
            for (column, value) in values.iter_mut().enumerate() {
                // SAFETY: the caller's promise.
                let bits = unsafe { self.at::<u16>(row, column).read() };
                *value = if self.dtype == DType::F16 {
                    f16::from_bits(bits).into()
                } else {
                    bf16::from_bits(bits).into()
                };
            }
        });
        Self::dense(wide.as_mut_ptr(), DType::F32, columns)
    }

    /// Rounds `sums`, which has `columns` to a row, into the first matrix.
    ///
    /// # Safety
    /// The matrix is valid, and of that shape.
    unsafe fn narrow(self, sums: &[f32], columns: usize) {
        sums.par_chunks(columns).enumerate().for_each(|(row, values)| {
            for (column, &value) in values.iter().enumerate() {
                // SAFETY: the caller's promise. No two rows overlap.
                unsafe {
                    match self.dtype {
                        DType::F16 => self.at::<f16>(row, column).write(f16::from_f32(value)),
                        DType::BF16 => self.at::<bf16>(row, column).write(bf16::from_f32(value)),
                        _ => self.at::<f32>(row, column).write(value),
                    }
                }
            }
        });
    }
}
