//! The driver's functions that are called.

use std::ffi::{c_char, c_int, c_uchar, c_uint, c_ulonglong, c_void};

use cudarc::driver::sys::*;

mod sys {
    // cudarc has only the `_v2` form, which drivers before 12.8 lack.
    pub use cudarc::driver::sys::{cuEventElapsedTime_v2 as cuEventElapsedTime, *};
}

kernweave_ffi::bind! {
    pub(super) struct Api like sys {
        fn cuCtxGetCurrent(*mut CUcontext) -> CUresult;
        fn cuCtxPopCurrent_v2(*mut CUcontext) -> CUresult;
        fn cuCtxPushCurrent_v2(CUcontext) -> CUresult;
        fn cuCtxSetCurrent(CUcontext) -> CUresult;
        fn cuDeviceGet(*mut CUdevice, c_int) -> CUresult;
        fn cuDeviceGetAttribute(*mut c_int, CUdevice_attribute, CUdevice) -> CUresult;
        fn cuDeviceGetCount(*mut c_int) -> CUresult;
        fn cuDeviceGetName(*mut c_char, c_int, CUdevice) -> CUresult;
        fn cuDevicePrimaryCtxRetain(*mut CUcontext, CUdevice) -> CUresult;
        fn cuDriverGetVersion(*mut c_int) -> CUresult;
        fn cuEventCreate(*mut CUevent, c_uint) -> CUresult;
        fn cuEventDestroy_v2(CUevent) -> CUresult;
        fn cuEventElapsedTime(*mut f32, CUevent, CUevent) -> CUresult;
        fn cuEventQuery(CUevent) -> CUresult;
        fn cuEventRecord(CUevent, CUstream) -> CUresult;
        fn cuEventSynchronize(CUevent) -> CUresult;
        fn cuFuncGetAttribute(*mut c_int, CUfunction_attribute, CUfunction) -> CUresult;
        fn cuFuncSetAttribute(CUfunction, CUfunction_attribute, c_int) -> CUresult;
        fn cuGetErrorString(CUresult, *mut *const c_char) -> CUresult;
        fn cuGraphAddNode_v2(
            *mut CUgraphNode, CUgraph, *const CUgraphNode, *const CUgraphEdgeData, usize,
            *mut CUgraphNodeParams,
        ) -> CUresult;
        fn cuGraphConditionalHandleCreate(
            *mut CUgraphConditionalHandle, CUgraph, CUcontext, c_uint, c_uint,
        ) -> CUresult;
        fn cuGraphCreate(*mut CUgraph, c_uint) -> CUresult;
        fn cuGraphDestroy(CUgraph) -> CUresult;
        fn cuGraphExecDestroy(CUgraphExec) -> CUresult;
        fn cuGraphExecKernelNodeSetParams_v2(
            CUgraphExec, CUgraphNode, *const CUDA_KERNEL_NODE_PARAMS,
        ) -> CUresult;
        fn cuGraphExecMemsetNodeSetParams(
            CUgraphExec, CUgraphNode, *const CUDA_MEMSET_NODE_PARAMS, CUcontext,
        ) -> CUresult;
        fn cuGraphInstantiateWithFlags(*mut CUgraphExec, CUgraph, c_ulonglong) -> CUresult;
        fn cuGraphKernelNodeGetAttribute(
            CUgraphNode, CUkernelNodeAttrID, *mut CUkernelNodeAttrValue,
        ) -> CUresult;
        fn cuGraphKernelNodeGetParams_v2(CUgraphNode, *mut CUDA_KERNEL_NODE_PARAMS) -> CUresult;
        fn cuGraphLaunch(CUgraphExec, CUstream) -> CUresult;
        fn cuGraphMemsetNodeGetParams(CUgraphNode, *mut CUDA_MEMSET_NODE_PARAMS) -> CUresult;
        fn cuGraphNodeGetDependencies_v2(
            CUgraphNode, *mut CUgraphNode, *mut CUgraphEdgeData, *mut usize,
        ) -> CUresult;
        fn cuGraphNodeGetType(CUgraphNode, *mut CUgraphNodeType) -> CUresult;
        fn cuGraphRetainUserObject(CUgraph, CUuserObject, c_uint, c_uint) -> CUresult;
        fn cuInit(c_uint) -> CUresult;
        fn cuLaunchKernelEx(
            *const CUlaunchConfig, CUfunction, *mut *mut c_void, *mut *mut c_void,
        ) -> CUresult;
        fn cuMemAllocHost_v2(*mut *mut c_void, usize) -> CUresult;
        fn cuMemAlloc_v2(*mut CUdeviceptr, usize) -> CUresult;
        fn cuMemFreeHost(*mut c_void) -> CUresult;
        fn cuMemFree_v2(CUdeviceptr) -> CUresult;
        fn cuMemGetInfo_v2(*mut usize, *mut usize) -> CUresult;
        fn cuMemcpyDtoDAsync_v2(CUdeviceptr, CUdeviceptr, usize, CUstream) -> CUresult;
        fn cuMemcpyDtoHAsync_v2(*mut c_void, CUdeviceptr, usize, CUstream) -> CUresult;
        fn cuMemcpyDtoH_v2(*mut c_void, CUdeviceptr, usize) -> CUresult;
        fn cuMemcpyHtoDAsync_v2(CUdeviceptr, *const c_void, usize, CUstream) -> CUresult;
        fn cuMemsetD32Async(CUdeviceptr, c_uint, usize, CUstream) -> CUresult;
        fn cuMemsetD8Async(CUdeviceptr, c_uchar, usize, CUstream) -> CUresult;
        fn cuModuleGetFunction(*mut CUfunction, CUmodule, *const c_char) -> CUresult;
        fn cuModuleGetGlobal_v2(*mut CUdeviceptr, *mut usize, CUmodule, *const c_char) -> CUresult;
        fn cuModuleLoadData(*mut CUmodule, *const c_void) -> CUresult;
        fn cuModuleUnload(CUmodule) -> CUresult;
        fn cuPointerGetAttributes(
            c_uint, *mut CUpointer_attribute, *mut *mut c_void, CUdeviceptr,
        ) -> CUresult;
        fn cuStreamBeginCaptureToGraph(
            CUstream, CUgraph, *const CUgraphNode, *const CUgraphEdgeData, usize,
            CUstreamCaptureMode,
        ) -> CUresult;
        fn cuStreamCreate(*mut CUstream, c_uint) -> CUresult;
        fn cuStreamEndCapture(CUstream, *mut CUgraph) -> CUresult;
        fn cuStreamGetCaptureInfo_v3(
            CUstream, *mut CUstreamCaptureStatus, *mut cuuint64_t, *mut CUgraph,
            *mut *const CUgraphNode, *mut *const CUgraphEdgeData, *mut usize,
        ) -> CUresult;
        fn cuStreamIsCapturing(CUstream, *mut CUstreamCaptureStatus) -> CUresult;
        fn cuStreamQuery(CUstream) -> CUresult;
        fn cuStreamSynchronize(CUstream) -> CUresult;
        fn cuStreamUpdateCaptureDependencies_v2(
            CUstream, *mut CUgraphNode, *const CUgraphEdgeData, usize, c_uint,
        ) -> CUresult;
        fn cuStreamWaitEvent(CUstream, CUevent, c_uint) -> CUresult;
        fn cuTensorMapEncodeTiled(
            *mut CUtensorMap, CUtensorMapDataType, cuuint32_t, *mut c_void, *const cuuint64_t,
            *const cuuint64_t, *const cuuint32_t, *const cuuint32_t, CUtensorMapInterleave,
            CUtensorMapSwizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill,
        ) -> CUresult;
        fn cuThreadExchangeStreamCaptureMode(*mut CUstreamCaptureMode) -> CUresult;
        fn cuUserObjectCreate(*mut CUuserObject, *mut c_void, CUhostFn, c_uint, c_uint) -> CUresult;
        fn cuUserObjectRelease(CUuserObject, c_uint) -> CUresult;
    }
}
