//! cuBLAS's functions that are called.

use std::ffi::{c_int, c_longlong, c_void};

use cudarc::cublas::sys::{self, *};

kernweave_provider::bind! {
    pub(super) struct Api like sys {
        fn cublasAsumEx(
            cublasHandle_t, c_int, *const c_void, cudaDataType, c_int, *mut c_void, cudaDataType,
            cudaDataType,
        ) -> cublasStatus_t;
        fn cublasCgemv_v2(
            cublasHandle_t, cublasOperation_t, c_int, c_int, *const cuComplex, *const cuComplex,
            c_int, *const cuComplex, c_int, *const cuComplex, *mut cuComplex, c_int,
        ) -> cublasStatus_t;
        fn cublasCreate_v2(*mut cublasHandle_t) -> cublasStatus_t;
        fn cublasDestroy_v2(cublasHandle_t) -> cublasStatus_t;
        fn cublasDgemv_v2(
            cublasHandle_t, cublasOperation_t, c_int, c_int, *const f64, *const f64, c_int,
            *const f64, c_int, *const f64, *mut f64, c_int,
        ) -> cublasStatus_t;
        fn cublasDotEx(
            cublasHandle_t, c_int, *const c_void, cudaDataType, c_int, *const c_void, cudaDataType,
            c_int, *mut c_void, cudaDataType, cudaDataType,
        ) -> cublasStatus_t;
        fn cublasGemmStridedBatchedEx(
            cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, c_int,
            *const c_void, *const c_void, cudaDataType, c_int, c_longlong, *const c_void,
            cudaDataType, c_int, c_longlong, *const c_void, *mut c_void, cudaDataType, c_int,
            c_longlong, c_int, cublasComputeType_t, cublasGemmAlgo_t,
        ) -> cublasStatus_t;
        fn cublasNrm2Ex(
            cublasHandle_t, c_int, *const c_void, cudaDataType, c_int, *mut c_void, cudaDataType,
            cudaDataType,
        ) -> cublasStatus_t;
        fn cublasSetMathMode(cublasHandle_t, cublasMath_t) -> cublasStatus_t;
        fn cublasSetPointerMode_v2(cublasHandle_t, cublasPointerMode_t) -> cublasStatus_t;
        fn cublasSetStream_v2(cublasHandle_t, cudaStream_t) -> cublasStatus_t;
        fn cublasSetWorkspace_v2(cublasHandle_t, *mut c_void, usize) -> cublasStatus_t;
        fn cublasSgeam(
            cublasHandle_t, cublasOperation_t, cublasOperation_t, c_int, c_int, *const f32,
            *const f32, c_int, *const f32, *const f32, c_int, *mut f32, c_int,
        ) -> cublasStatus_t;
        fn cublasSgemv_v2(
            cublasHandle_t, cublasOperation_t, c_int, c_int, *const f32, *const f32, c_int,
            *const f32, c_int, *const f32, *mut f32, c_int,
        ) -> cublasStatus_t;
        fn cublasZgemv_v2(
            cublasHandle_t, cublasOperation_t, c_int, c_int, *const cuDoubleComplex,
            *const cuDoubleComplex, c_int, *const cuDoubleComplex, c_int, *const cuDoubleComplex,
            *mut cuDoubleComplex, c_int,
        ) -> cublasStatus_t;
    }
}
