//! The calls behind each core. They work in place, so each starts with a copy of its input.

use std::ffi::{c_char, c_int};
use std::ptr::null_mut;

use cudarc::cublas::sys::cublasPointerMode_t::CUBLAS_POINTER_MODE_HOST;
use kernweave_provider::linalg::{DenseProblem, Routine};
use kernweave_provider::services::Kernel;
use kernweave_provider::{Call, DType, Prepared, Result, Setup};

use super::Job;
use super::api::{ADJOINT, LEFT, LOWER, PLAIN, Pointer, UPPER, WITH_VECTORS, data_type};
use super::library::{self, Owned, call};
use super::memory::Stack;
use crate::cublas::handle::Handle;
use crate::cublas::library::workspace_limit;

/// The bytes of each part of the workspace.
#[derive(Default)]
struct Parts {
    /// cuBLAS's own. It comes first, where that is given it.
    blas: usize,
    /// cuSOLVER's own.
    work: usize,
    /// What a routine gives or overwrites, and the core has no result for.
    spare: [usize; 3],
}

pub(super) struct Step {
    job: Job,
    /// A handle has scratch memory of its own, so steps that run side by side cannot share one.
    handle: Owned,
    /// For the eigenvalues' routine, or for Jacobi's.
    settings: Owned,
    blas: Handle,
    listing: Option<Kernel>,
    bytes: Parts,
    host_work: Vec<u8>,
}

impl Step {
    pub fn new(job: Job, setup: &Setup<'_>) -> Result<Self> {
        let solver = &library::get()?.solver;
        // SAFETY: each pair of functions is of one kind of object, and the image is what `compile` gave.
        let mut step = unsafe {
            let listing = || setup.load(setup.compiled())?.kernel("list_matrices", 0);
            Self {
                job,
                handle: Owned::new(solver.cusolverDnCreate, solver.cusolverDnDestroy)?,
                settings: match job.problem.routine {
                    Routine::Heev => {
                        Owned::new(solver.cusolverDnCreateParams, solver.cusolverDnDestroyParams)
                    }
                    _ => Owned::new(
                        solver.cusolverDnCreateGesvdjInfo,
                        solver.cusolverDnDestroyGesvdjInfo,
                    ),
                }?,
                blas: Handle::of(setup)?,
                listing: job.lists_matrices().then(listing).transpose()?,
                bytes: Parts::default(),
                host_work: Vec::new(),
            }
        };
        step.measure(setup)?;
        Ok(step)
    }

    /// The rows, the columns, and the fewer of those.
    fn sizes(&self) -> [c_int; 3] {
        let problem = self.job.problem;
        [problem.rows, problem.columns, problem.steps()].map(|size| size as c_int)
    }

    /// Asks for the sizes of the workspaces.
    fn measure(&mut self, setup: &Setup<'_>) -> Result<()> {
        let Job { problem: DenseProblem { routine, dtype, rows, columns, batch, .. }, together } =
            self.job;
        let ([m, n, k], handle, none) = (self.sizes(), self.handle.raw, null_mut());
        let (size, list, infos) =
            (dtype.size(), together * size_of::<Pointer>(), together * size_of::<i32>());
        let (is_batched, mut lens, mut work) = (self.job.is_batched(), [0; 2], 0);
        // SAFETY: a query reads no matrix, and its out-pointers are to locals.
        let spare = unsafe {
            match routine {
                Routine::Potrf if is_batched => [list, 0, 0],
                Routine::Potrf => {
                    call!(solver.potrf_size[dtype](handle, LOWER, n, none, n, &mut lens[0]))?;
                    [0; 3]
                }
                Routine::Getrf if is_batched => [list, infos, 0],
                Routine::Getrf => {
                    call!(solver.getrf_size[dtype](handle, m, n, none, m, &mut lens[0]))?;
                    [0, infos, 0]
                }
                Routine::Trsm { .. } => [list, list, 0],
                Routine::Geqr => {
                    call!(solver.geqrf_size[dtype](handle, m, n, none, m, &mut lens[0]))?;
                    call!(solver.orgqr_size[dtype](handle, m, k, k, none, m, none, &mut lens[1]))?;
                    [k as usize * size, infos, 0]
                }
                Routine::Heev => {
                    let ([ty, real], n) = ([dtype, dtype.real()].map(data_type), i64::from(n));
                    // A shorter last call may take another way.
                    for count in [together, (batch - 1) % together + 1] {
                        let (mut on_device, mut on_host) = (0, 0);
                        call!(solver.cusolverDnXsyevBatched_bufferSize(
                            handle,
                            self.settings.raw,
                            WITH_VECTORS,
                            LOWER,
                            n,
                            ty,
                            none,
                            n,
                            real,
                            none,
                            ty,
                            &mut on_device,
                            &mut on_host,
                            count as i64,
                        ))?;
                        work = work.max(on_device);
                        self.host_work.resize(self.host_work.len().max(on_host), 0);
                    }
                    [0; 3]
                }
                Routine::Gesvd if is_batched => {
                    call!(solver.gesvdj_batched_size[dtype](
                        handle,
                        WITH_VECTORS,
                        m,
                        n,
                        none,
                        m,
                        none,
                        none,
                        m,
                        none,
                        n,
                        &mut lens[0],
                        self.settings.raw,
                        together as c_int,
                    ))?;
                    [rows * columns, rows * rows, 0].map(|len| together * len * size)
                }
                Routine::Gesvd => {
                    call!(solver.gesvd_size[dtype](handle, m, n, &mut lens[0]))?;
                    [rows * columns, columns * columns, 5 * columns].map(|len| len * size)
                }
            }
        };
        let blas = if let Routine::Trsm { .. } = routine { workspace_limit(setup) } else { 0 };
        let whole = |bytes: usize| bytes.next_multiple_of(256);
        let work = whole(work.max(lens[0].max(lens[1]) as usize * size));
        self.bytes = Parts { blas, work, spare: spare.map(whole) };
        Ok(())
    }

    /// Runs the routine on some matrices. The `operands` are as many of each.
    ///
    /// # Safety
    /// As for `enqueue`.
    unsafe fn run(&mut self, call: &Call<'_>, operands: &[Stack]) -> Result<()> {
        let (DenseProblem { routine, dtype, rows, .. }, stream) = (self.job.problem, call.stream());
        let ([m, n, k], handle, count) =
            (self.sizes(), self.handle.raw, operands[0].count as c_int);
        let mut next = call.workspace().wrapping_byte_add(self.bytes.blas);
        let [work, first, second, third] =
            [self.bytes.work, self.bytes.spare[0], self.bytes.spare[1], 0].map(|bytes| {
                let after = next.wrapping_byte_add(bytes);
                std::mem::replace(&mut next, after)
            });
        let work_len = (self.bytes.work / dtype.size()).min(c_int::MAX as usize) as c_int;
        let (is_batched, host_work) = (self.job.is_batched(), self.host_work.as_mut_ptr_range());
        let [zero, one] = scalars(dtype);

        // SAFETY: the caller's promise, and `measure` made room for all that is in the workspace.
        unsafe {
            let copied = |from: Stack, to: Stack| from.copy_to(to, stream).map(|()| to);
            let given = |matrices: Stack, list| match &self.listing {
                Some(kernel) => matrices.list(list, kernel, stream).map(|()| list),
                None => Ok(matrices.first),
            };
            let with_blas = |routine: &dyn Fn(Pointer) -> Result<()>| {
                self.blas
                    .with(call, self.bytes.blas, CUBLAS_POINTER_MODE_HOST, |it| routine(it.cast()))
            };
            match (routine, operands) {
                (Routine::Potrf, &[a, factor, Stack { first: info, .. }]) => {
                    let a = given(copied(a, factor)?, first)?;
                    match is_batched {
                        true => {
                            call!(solver.potrf_batched[dtype](handle, LOWER, n, a, n, info, count))
                        }
                        false => {
                            call!(solver.potrf[dtype](handle, LOWER, n, a, n, work, work_len, info))
                        }
                    }
                }
                (Routine::Getrf, &[a, factors, Stack { first: pivots, .. }]) => {
                    let (a, info) = (given(copied(a, factors)?, first)?, second);
                    match is_batched {
                        true => with_blas(&|it| {
                            call!(blas.getrf_batched[dtype](it, n, a, n, pivots, info, count))
                        }),
                        false => call!(solver.getrf[dtype](handle, m, n, a, m, work, pivots, info)),
                    }
                }
                (Routine::Trsm { upper, unit_diagonal, by_rows }, &[a, b, x]) => {
                    let (a, x) = (given(a, first)?, given(copied(b, x)?, second)?);
                    let half = if upper == by_rows { LOWER } else { UPPER };
                    let [turned, unit] = [by_rows, unit_diagonal].map(c_int::from);
                    with_blas(&|it| match is_batched {
                        true => call!(blas.trsm_batched[dtype](
                            it, LEFT, half, turned, unit, m, n, one, a, m, x, m, count
                        )),
                        false => call!(blas.trsm[dtype](
                            it, LEFT, half, turned, unit, m, n, one, a, m, x, m
                        )),
                    })
                }
                (Routine::Geqr, &[a, r, q]) => {
                    let (taus, info) = (first, second);
                    call!(solver.geqrf[dtype](
                        handle,
                        m,
                        n,
                        copied(a, r)?.first,
                        m,
                        taus,
                        work,
                        work_len,
                        info
                    ))?;
                    call!(solver.orgqr[dtype](
                        handle,
                        m,
                        k,
                        k,
                        copied(r, q)?.first,
                        m,
                        taus,
                        work,
                        work_len,
                        info
                    ))
                }
                (Routine::Heev, &[a, values, vectors, info]) => {
                    let ([ty, real], n) = ([dtype, dtype.real()].map(data_type), i64::from(n));
                    call!(solver.cusolverDnXsyevBatched(
                        handle,
                        self.settings.raw,
                        WITH_VECTORS,
                        LOWER,
                        n,
                        ty,
                        copied(a, vectors)?.first,
                        n,
                        real,
                        values.first,
                        ty,
                        work,
                        self.bytes.work,
                        host_work.start.cast(),
                        self.host_work.len(),
                        info.first,
                        count.into(),
                    ))
                }
                (Routine::Gesvd, &[a, u, values, v, info]) if is_batched => {
                    let a = copied(a, Stack { first, ..a })?.first;
                    call!(solver.gesvdj_batched[dtype](
                        handle,
                        WITH_VECTORS,
                        m,
                        n,
                        a,
                        m,
                        values.first,
                        second,
                        m,
                        v.first,
                        n,
                        work,
                        work_len,
                        info.first,
                        self.settings.raw,
                        count,
                    ))?;
                    // This routine's U is always square.
                    Stack { first: second, pitch: rows * rows * dtype.size(), ..u }
                        .copy_to(u, stream)
                }
                (Routine::Gesvd, &[a, u, values, Stack { first: v, .. }, info]) => {
                    let (a, vh) = (copied(a, Stack { first, ..a })?.first, second);
                    let reduced = b'S' as c_char;
                    call!(solver.gesvd[dtype](
                        handle,
                        reduced,
                        reduced,
                        m,
                        n,
                        a,
                        m,
                        values.first,
                        u.first,
                        m,
                        vh,
                        n,
                        work,
                        work_len,
                        third,
                        info.first,
                    ))?;
                    with_blas(&|it| {
                        call!(blas.geam[dtype](
                            it, ADJOINT, PLAIN, n, n, one, vh, n, zero, vh, n, v, n
                        ))
                    })
                }
                _ => unreachable!("the operands are the routine's"),
            }
        }
    }
}

/// Zero and one on the host, which are only read. A real number is the start of a complex one.
fn scalars(dtype: DType) -> [Pointer; 2] {
    #[repr(C, align(16))]
    struct Complex<T>([T; 2]);
    static NARROW: [Complex<f32>; 2] = [Complex([0.0; 2]), Complex([1.0, 0.0])];
    static WIDE: [Complex<f64>; 2] = [Complex([0.0; 2]), Complex([1.0, 0.0])];
    [0, 1].map(|nth| match dtype.real() {
        DType::F32 => (&raw const NARROW[nth]).cast_mut().cast(),
        _ => (&raw const WIDE[nth]).cast_mut().cast(),
    })
}

impl Prepared for Step {
    fn workspace_bytes(&self) -> usize {
        self.bytes.blas + self.bytes.work + self.bytes.spare.iter().sum::<usize>()
    }

    unsafe fn enqueue(&mut self, call: &Call<'_>) -> Result<()> {
        let Job { problem, together } = self.job;
        let DenseProblem { routine, dtype, batch, rows, columns, .. } = problem;
        let triangle = matches!(routine, Routine::Trsm { .. }).then(|| problem.elements());
        let inputs = triangle.into_iter().chain([rows * columns]).map(|len| len * dtype.size());
        let results = problem.results().into_iter();
        let results =
            results.map(|it| it.shape()[1..].iter().product::<usize>() * it.dtype().size());
        let pitches = Vec::from_iter(inputs.chain(results));
        // SAFETY: the handle is this step's own.
        unsafe { call!(solver.cusolverDnSetStream(self.handle.raw, call.stream())) }?;
        (0..batch).step_by(together).try_for_each(|skipped| {
            let count = together.min(batch - skipped);
            let stack = |(whole, &pitch): (&Pointer, &usize)| Stack {
                first: whole.wrapping_byte_add(skipped * pitch),
                pitch,
                count,
            };
            // SAFETY: the caller's promise.
            unsafe {
                self.run(call, &Vec::from_iter(call.pointers().iter().zip(&pitches).map(stack)))
            }
        })
    }
}
