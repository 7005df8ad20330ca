//! A plan of one library task, against the same library called directly on a stream.

use std::ffi::c_void;
use std::ptr::{from_ref, null_mut};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Result, anyhow, ensure};
use criterion::Criterion;
use cudarc::driver::{CudaContext, CudaStream};
use kernweave::prelude::*;
use kernweave::{Conv2d, Csr};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

/// Puts one call on the stream.
type Call = Box<dyn FnMut() -> Result<()>>;

/// Builds the task in the graph, and sets up the call.
type Case = fn(&Sides<'_>) -> Result<Call>;

struct Sides<'a> {
    device: &'a Device,
    graph: Graph,
    stream: Arc<CudaStream>,
}

pub fn bench(criterion: &mut Criterion, device: &Device) -> Result<()> {
    let Some(ordinal) = device.name().strip_prefix("cuda:") else { return Ok(()) };
    let stream = CudaContext::new(ordinal.parse()?)?.new_stream()?;
    let cases: [(&str, Case); 5] = [
        ("cublas", gemm),
        ("cufft", fft),
        ("cusparse", spmv),
        ("cudnn", convolution),
        ("cusolver", cholesky),
    ];
    for (provider, case) in cases.into_iter().filter(|case| device.providers().contains(&case.0)) {
        let sides = Sides { device, graph: Graph::new(), stream: stream.clone() };
        let mut call = case(&sides)?;
        let mut plan = device.compile_with(&sides.graph, &Options::new().provider(provider))?;
        // A factorisation's plan also changes layouts and checks the result, and is timed with those.
        let tasks = plan
            .explain()
            .tasks
            .iter()
            .filter(|it| provider != "cusolver" || it.provider == provider);
        ensure!(tasks.count() == 1, "the plan is not one task:\n{}", plan.explain());

        let mut group = criterion.benchmark_group(format!("direct/{provider}"));
        group.bench_function("plan", |bencher| {
            bencher.iter_custom(|runs| {
                let start = Instant::now();
                plan.time(runs as usize).map(|_| start.elapsed()).expect("the plan runs")
            });
        });
        group.bench_function("library", |bencher| {
            bencher.iter_custom(|runs| {
                let start = Instant::now();
                (0..runs).try_for_each(|_| call()).expect("the library takes the call");
                stream.synchronize().map(|()| start.elapsed()).expect("the calls end")
            });
        });
        group.finish();
    }
    Ok(())
}

impl Sides<'_> {
    /// The same random numbers in the graph, and in memory for the library.
    fn random(&self, dtype: DType, shape: &[usize]) -> Result<(Tensor<'_>, *mut c_void)> {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(0);
        let count = shape.iter().product::<usize>() * dtype.size() / dtype.real().size();
        let bytes = dtype.encode((0..count).map(|_| random.random_range(-1.0..1.0)));
        let buffer = self.device.upload_bytes(&bytes, dtype, shape)?;
        Ok((self.graph.buffer(&buffer), self.upload(&bytes)?))
    }

    /// Memory for the rest of the process.
    fn upload(&self, bytes: &[u8]) -> Result<*mut c_void> {
        Ok(self.stream.clone_htod(bytes)?.leak() as *mut c_void)
    }

    fn zeros(&self, bytes: usize) -> Result<*mut c_void> {
        Ok(self.stream.alloc_zeros::<u8>(bytes.max(1))?.leak() as *mut c_void)
    }
}

fn factor<T>(value: &'static T) -> *const c_void {
    from_ref(value).cast()
}

#[rustfmt::skip]
fn gemm(sides: &Sides<'_>) -> Result<Call> {
    use cudarc::cublas::sys::cublasComputeType_t::CUBLAS_COMPUTE_32F;
    use cudarc::cublas::sys::cublasGemmAlgo_t::CUBLAS_GEMM_DFALT;
    use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
    use cudarc::cublas::sys::{self, cudaDataType::CUDA_R_16BF as BF16};
    const N: i32 = 2048;
    let shape = [N as usize; 2];
    let ((x, x_at), (w, w_at)) =
        (sides.random(DType::BF16, &shape)?, sides.random(DType::BF16, &shape)?);
    sides.graph.output("y", x.matmul(w.t()));

    let (y_at, blas) =
        (sides.zeros(2 * x.len())?, cudarc::cublas::CudaBlas::new(sides.stream.clone())?);
    // SAFETY: the sizes are those of the memory.
    let call = move || Ok(unsafe {
        sys::cublasGemmEx(
            *blas.handle(), CUBLAS_OP_T, CUBLAS_OP_N, N, N, N, factor(&1.0_f32), w_at, BF16, N, x_at, BF16, N,
            factor(&0.0_f32), y_at, BF16, N, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DFALT,
        )
    }.result()?);
    Ok(Box::new(call))
}

fn fft(sides: &Sides<'_>) -> Result<Call> {
    use cudarc::cufft::sys::{self, cufftType::CUFFT_C2C};
    const N: i32 = 4096;
    let (x, x_at) = sides.random(DType::C32, &[N as usize; 2])?;
    sides.graph.output("y", x.fft([1]));

    let (y_at, mut plan) = (sides.zeros(8 * x.len())?, 0);
    // SAFETY: the sizes are those of the memory.
    unsafe {
        sys::cufftPlan1d(&mut plan, N, CUFFT_C2C, N).result()?;
        sys::cufftSetStream(plan, sides.stream.cu_stream().cast()).result()?;
        Ok(Box::new(move || Ok(sys::cufftExecC2C(plan, x_at.cast(), y_at.cast(), -1).result()?)))
    }
}

#[rustfmt::skip]
fn cholesky(sides: &Sides<'_>) -> Result<Call> {
    use cudarc::cusolver::sys::{self, cublasFillMode_t::CUBLAS_FILL_MODE_LOWER as LOWER};
    const N: i32 = 4096;
    let (n, failed) = (N as usize, |error| anyhow!("cuSOLVER failed: {error:?}"));
    let correlation = |at: usize| 0.5_f64.powi((at / n).abs_diff(at % n).min(20) as i32);
    let bytes = DType::F32.encode((0..n * n).map(correlation));
    let a = sides.graph.buffer(&sides.device.upload_bytes(&bytes, DType::F32, [n, n])?);
    sides.graph.output("y", a.cholesky());

    let (a_at, y_at, info, stream) = (sides.upload(&bytes)?, sides.zeros(bytes.len())?, sides.zeros(4)?, sides.stream.cu_stream());
    let (mut handle, mut len) = (null_mut(), 0);
    // SAFETY: the sizes are those of the memory.
    unsafe {
        sys::cusolverDnCreate(&mut handle).result().map_err(failed)?;
        sys::cusolverDnSetStream(handle, stream.cast()).result().map_err(failed)?;
        sys::cusolverDnSpotrf_bufferSize(handle, LOWER, N, y_at.cast(), N, &mut len).result().map_err(failed)?;
        let work = sides.zeros(4 * len as usize)?;
        Ok(Box::new(move || {
            // The routine overwrites its matrix.
            cudarc::driver::sys::cuMemcpyDtoDAsync_v2(y_at as u64, a_at as u64, 4 * n * n, stream).result()?;
            sys::cusolverDnSpotrf(handle, LOWER, N, y_at.cast(), N, work.cast(), len, info.cast()).result().map_err(failed)
        }))
    }
}

#[rustfmt::skip]
fn spmv(sides: &Sides<'_>) -> Result<Call> {
    use cudarc::cusparse::sys::cusparseIndexBase_t::CUSPARSE_INDEX_BASE_ZERO as FROM_ZERO;
    use cudarc::cusparse::sys::cusparseIndexType_t::CUSPARSE_INDEX_32I as I32;
    use cudarc::cusparse::sys::cusparseOperation_t::CUSPARSE_OPERATION_NON_TRANSPOSE as PLAIN;
    use cudarc::cusparse::sys::cusparseSpMVAlg_t::CUSPARSE_SPMV_ALG_DEFAULT as DEFAULT;
    use cudarc::cusparse::sys::{self, cudaDataType::CUDA_R_64F as F64};
    let failed = |error| anyhow!("{error:?}");
    const ROWS: usize = 1 << 20;
    const BAND: usize = 16;
    let offsets = Vec::from_iter((0..=ROWS).map(|row| row * BAND));
    let columns = Vec::from_iter((0..ROWS * BAND).map(|at| (at / BAND + at % BAND * 61) % ROWS));
    let matrix = Csr::from_parts([ROWS; 2], &offsets, &columns, &vec![0.5_f64; ROWS * BAND])?;
    let (x, x_at) = sides.random(DType::F64, &[ROWS])?;
    sides.graph.output("y", sides.graph.sparse(&sides.device.upload_sparse(&matrix)?).matmul(x));

    let indices = |all: &[usize]| sides.upload(&DType::I32.encode(all.iter().map(|&it| it as f64)));
    let (offsets, columns) = (indices(matrix.offsets())?, indices(matrix.columns())?);
    let values = sides.upload(&DType::F64.encode(matrix.values().iter().copied()))?;
    let (rows, one, zero) = (ROWS as i64, factor(&1.0_f64), factor(&0.0_f64));
    let (mut handle, mut a, mut x, mut y, mut bytes) =
        (null_mut(), null_mut(), null_mut(), null_mut(), 0);
    // SAFETY: the sizes are those of the memory, and the indices are of a checked matrix.
    unsafe {
        sys::cusparseCreate(&mut handle).result().map_err(failed)?;
        sys::cusparseSetStream(handle, sides.stream.cu_stream().cast()).result().map_err(failed)?;
        let entries = rows * BAND as i64;
        sys::cusparseCreateCsr(&mut a, rows, rows, entries, offsets, columns, values, I32, I32, FROM_ZERO, F64)
            .result().map_err(failed)?;
        sys::cusparseCreateDnVec(&mut x, rows, x_at, F64).result().map_err(failed)?;
        sys::cusparseCreateDnVec(&mut y, rows, sides.zeros(8 * ROWS)?, F64).result().map_err(failed)?;
        sys::cusparseSpMV_bufferSize(handle, PLAIN, one, a, x, zero, y, F64, DEFAULT, &mut bytes).result().map_err(failed)?;
        let state = sides.zeros(bytes)?;
        sys::cusparseSpMV_preprocess(handle, PLAIN, one, a, x, zero, y, F64, DEFAULT, state).result().map_err(failed)?;
        Ok(Box::new(move || sys::cusparseSpMV(handle, PLAIN, one, a, x, zero, y, F64, DEFAULT, state).result().map_err(failed)))
    }
}

#[rustfmt::skip]
fn convolution(sides: &Sides<'_>) -> Result<Call> {
    use cudarc::cudnn::sys::cudnnConvolutionFwdAlgo_t::CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM as GEMM;
    use cudarc::cudnn::sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION as UNFLIPPED;
    use cudarc::cudnn::sys::cudnnDataType_t::{CUDNN_DATA_FLOAT as F32, CUDNN_DATA_HALF as F16};
    use cudarc::cudnn::sys::cudnnMathType_t::CUDNN_TENSOR_OP_MATH as TENSOR_CORES;
    use cudarc::cudnn::sys::{self, cudnnTensorFormat_t::CUDNN_TENSOR_NHWC as NHWC};
    let (x, x_at) = sides.random(DType::F16, &[64, 28, 28, 128])?;
    let (w, w_at) = sides.random(DType::F16, &[128, 3, 3, 128])?;
    let [x, w] = [x, w].map(|stored| stored.permute([0, 3, 1, 2]));
    sides.graph.output("y", x.conv2d(w, Conv2d::new().pad([1, 1])).permute([0, 2, 3, 1]));

    let (y_at, one, zero) = (sides.zeros(2 * x.len())?, factor(&1.0_f32), factor(&0.0_f32));
    let (mut handle, mut image, mut filter, mut window, mut bytes) =
        (null_mut(), null_mut(), null_mut(), null_mut(), 0);
    // SAFETY: the sizes are those of the memory.
    unsafe {
        sys::cudnnCreate(&mut handle).result()?;
        sys::cudnnSetStream(handle, sides.stream.cu_stream().cast()).result()?;
        sys::cudnnCreateTensorDescriptor(&mut image).result()?;
        sys::cudnnSetTensor4dDescriptor(image, NHWC, F16, 64, 128, 28, 28).result()?;
        sys::cudnnCreateFilterDescriptor(&mut filter).result()?;
        sys::cudnnSetFilter4dDescriptor(filter, F16, NHWC, 128, 128, 3, 3).result()?;
        sys::cudnnCreateConvolutionDescriptor(&mut window).result()?;
        sys::cudnnSetConvolution2dDescriptor(window, 1, 1, 1, 1, 1, 1, UNFLIPPED, F32).result()?;
        sys::cudnnSetConvolutionMathType(window, TENSOR_CORES).result()?;
        sys::cudnnGetConvolutionForwardWorkspaceSize(handle, image, filter, window, image, GEMM, &mut bytes).result()?;
        let work = sides.zeros(bytes)?;
        Ok(Box::new(move || Ok(
            sys::cudnnConvolutionForward(
                handle, one, image, x_at, filter, w_at, window, GEMM, work, bytes, zero, image, y_at,
            ).result()?
        )))
    }
}
