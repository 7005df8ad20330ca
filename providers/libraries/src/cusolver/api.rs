//! The functions that are called: cuSOLVER's, and those of cuBLAS that do what it lacks.

use std::ffi::{c_char, c_int, c_void};

use kernweave_provider::{DType, MissingFunction};

/// A handle, or memory of the type that a function's name tells.
pub(super) type Pointer = *mut c_void;

pub(super) const LOWER: c_int = 0;
pub(super) const UPPER: c_int = 1;
pub(super) const LEFT: c_int = 0;
pub(super) const PLAIN: c_int = 0;
pub(super) const ADJOINT: c_int = 2;
pub(super) const WITH_VECTORS: c_int = 1;

/// Its `cudaDataType`.
pub(super) fn data_type(dtype: DType) -> c_int {
    c_int::from(dtype.real() == DType::F64) + if dtype.is_complex() { 4 } else { 0 }
}

/// A table in which a family's four functions, for f32, f64, c32 and c64, are also one method.
macro_rules! bind_families {
    (
        struct $table:ident {
            $(fn $single:ident $parameters:tt;)*
            $(family $family:ident [$s:ident $d:ident $c:ident $z:ident] $shared:tt;)*
        }
    ) => {
        kernweave_provider::bind! {
            pub(super) struct $table {
                $(fn $single $parameters -> c_int;)*
                $(fn $s $shared -> c_int; fn $d $shared -> c_int; fn $c $shared -> c_int; fn $z $shared -> c_int;)*
            }
        }

        impl $table {
            $(pub fn $family(&self, dtype: DType) -> Result<unsafe extern "C" fn $shared -> c_int, MissingFunction> {
                match dtype {
                    DType::F32 => self.$s,
                    DType::F64 => self.$d,
                    DType::C32 => self.$c,
                    _ => self.$z,
                }
            })*
        }
    };
}

bind_families! {
    struct Solver {
        fn cusolverDnCreate(*mut Pointer);
        fn cusolverDnDestroy(Pointer);
        fn cusolverDnSetStream(Pointer, Pointer);
        fn cusolverDnCreateParams(*mut Pointer);
        fn cusolverDnDestroyParams(Pointer);
        fn cusolverDnCreateGesvdjInfo(*mut Pointer);
        fn cusolverDnDestroyGesvdjInfo(Pointer);
        fn cusolverDnXsyevBatched_bufferSize(
            Pointer, Pointer, c_int, c_int, i64, c_int, Pointer, i64, c_int, Pointer, c_int,
            *mut usize, *mut usize, i64,
        );
        fn cusolverDnXsyevBatched(
            Pointer, Pointer, c_int, c_int, i64, c_int, Pointer, i64, c_int, Pointer, c_int,
            Pointer, usize, Pointer, usize, Pointer, i64,
        );

        family potrf_size [
            cusolverDnSpotrf_bufferSize cusolverDnDpotrf_bufferSize
            cusolverDnCpotrf_bufferSize cusolverDnZpotrf_bufferSize
        ] (Pointer, c_int, c_int, Pointer, c_int, *mut c_int);
        family potrf [cusolverDnSpotrf cusolverDnDpotrf cusolverDnCpotrf cusolverDnZpotrf]
            (Pointer, c_int, c_int, Pointer, c_int, Pointer, c_int, Pointer);
        family potrf_batched [
            cusolverDnSpotrfBatched cusolverDnDpotrfBatched cusolverDnCpotrfBatched cusolverDnZpotrfBatched
        ] (Pointer, c_int, c_int, Pointer, c_int, Pointer, c_int);

        family getrf_size [
            cusolverDnSgetrf_bufferSize cusolverDnDgetrf_bufferSize
            cusolverDnCgetrf_bufferSize cusolverDnZgetrf_bufferSize
        ] (Pointer, c_int, c_int, Pointer, c_int, *mut c_int);
        family getrf [cusolverDnSgetrf cusolverDnDgetrf cusolverDnCgetrf cusolverDnZgetrf]
            (Pointer, c_int, c_int, Pointer, c_int, Pointer, Pointer, Pointer);

        family geqrf_size [
            cusolverDnSgeqrf_bufferSize cusolverDnDgeqrf_bufferSize
            cusolverDnCgeqrf_bufferSize cusolverDnZgeqrf_bufferSize
        ] (Pointer, c_int, c_int, Pointer, c_int, *mut c_int);
        family geqrf [cusolverDnSgeqrf cusolverDnDgeqrf cusolverDnCgeqrf cusolverDnZgeqrf]
            (Pointer, c_int, c_int, Pointer, c_int, Pointer, Pointer, c_int, Pointer);
        family orgqr_size [
            cusolverDnSorgqr_bufferSize cusolverDnDorgqr_bufferSize
            cusolverDnCungqr_bufferSize cusolverDnZungqr_bufferSize
        ] (Pointer, c_int, c_int, c_int, Pointer, c_int, Pointer, *mut c_int);
        family orgqr [cusolverDnSorgqr cusolverDnDorgqr cusolverDnCungqr cusolverDnZungqr]
            (Pointer, c_int, c_int, c_int, Pointer, c_int, Pointer, Pointer, c_int, Pointer);

        family gesvd_size [
            cusolverDnSgesvd_bufferSize cusolverDnDgesvd_bufferSize
            cusolverDnCgesvd_bufferSize cusolverDnZgesvd_bufferSize
        ] (Pointer, c_int, c_int, *mut c_int);
        family gesvd [cusolverDnSgesvd cusolverDnDgesvd cusolverDnCgesvd cusolverDnZgesvd] (
            Pointer, c_char, c_char, c_int, c_int, Pointer, c_int, Pointer, Pointer, c_int, Pointer, c_int,
            Pointer, c_int, Pointer, Pointer,
        );
        family gesvdj_batched_size [
            cusolverDnSgesvdjBatched_bufferSize cusolverDnDgesvdjBatched_bufferSize
            cusolverDnCgesvdjBatched_bufferSize cusolverDnZgesvdjBatched_bufferSize
        ] (
            Pointer, c_int, c_int, c_int, Pointer, c_int, Pointer, Pointer, c_int, Pointer, c_int,
            *mut c_int, Pointer, c_int,
        );
        family gesvdj_batched [
            cusolverDnSgesvdjBatched cusolverDnDgesvdjBatched cusolverDnCgesvdjBatched cusolverDnZgesvdjBatched
        ] (
            Pointer, c_int, c_int, c_int, Pointer, c_int, Pointer, Pointer, c_int, Pointer, c_int,
            Pointer, c_int, Pointer, Pointer, c_int,
        );
    }
}

bind_families! {
    struct Blas {
        family trsm [cublasStrsm_v2 cublasDtrsm_v2 cublasCtrsm_v2 cublasZtrsm_v2]
            (Pointer, c_int, c_int, c_int, c_int, c_int, c_int, Pointer, Pointer, c_int, Pointer, c_int);
        family trsm_batched [cublasStrsmBatched cublasDtrsmBatched cublasCtrsmBatched cublasZtrsmBatched]
            (Pointer, c_int, c_int, c_int, c_int, c_int, c_int, Pointer, Pointer, c_int, Pointer, c_int, c_int);
        family getrf_batched [cublasSgetrfBatched cublasDgetrfBatched cublasCgetrfBatched cublasZgetrfBatched]
            (Pointer, c_int, Pointer, c_int, Pointer, Pointer, c_int);
        family geam [cublasSgeam cublasDgeam cublasCgeam cublasZgeam]
            (Pointer, c_int, c_int, c_int, c_int, Pointer, Pointer, c_int, Pointer, Pointer, c_int, Pointer, c_int);
    }
}
