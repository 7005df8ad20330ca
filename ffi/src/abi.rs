//! The C ABI, as `scripts/bindings` generates it. `include/kernweave.h` documents it.

#![allow(missing_docs, non_camel_case_types)]

pub const KW_ABI_MAJOR: u32 = 1;
pub const KW_ABI_MINOR: u32 = 3;
pub type kw_status = u32;
pub const KW_OK: _bindgen_ty_1 = 0;
pub const KW_ERROR_PROVIDER: _bindgen_ty_1 = 1;
pub const KW_ERROR_SHAPE: _bindgen_ty_1 = 2;
pub const KW_ERROR_TYPE: _bindgen_ty_1 = 3;
pub const KW_ERROR_ARGUMENT: _bindgen_ty_1 = 4;
pub const KW_ERROR_NAME: _bindgen_ty_1 = 5;
pub const KW_ERROR_UNAVAILABLE: _bindgen_ty_1 = 6;
pub const KW_ERROR_COMPILE: _bindgen_ty_1 = 7;
pub const KW_ERROR_OUT_OF_MEMORY: _bindgen_ty_1 = 8;
pub const KW_ERROR_DRIVER: _bindgen_ty_1 = 9;
pub const KW_ERROR_DEVICE_LOST: _bindgen_ty_1 = 10;
pub const KW_ERROR_ACCESS: _bindgen_ty_1 = 11;
pub const KW_ERROR_FILE: _bindgen_ty_1 = 12;
pub const KW_ERROR_FAULT: _bindgen_ty_1 = 13;
pub const KW_ERROR_NOT_READY: _bindgen_ty_1 = 14;
pub type _bindgen_ty_1 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_error {
    pub size: usize,
    pub status: kw_status,
    pub problem: *const ::core::ffi::c_char,
    pub help: *const ::core::ffi::c_char,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_bytes {
    pub data: *const ::core::ffi::c_void,
    pub count: usize,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_strings {
    pub items: *const *const ::core::ffi::c_char,
    pub count: usize,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_ids {
    pub items: *const usize,
    pub count: usize,
}
pub type kw_dtype = u32;
pub const KW_BOOL: _bindgen_ty_2 = 1;
pub const KW_I8: _bindgen_ty_2 = 2;
pub const KW_I16: _bindgen_ty_2 = 3;
pub const KW_I32: _bindgen_ty_2 = 4;
pub const KW_I64: _bindgen_ty_2 = 5;
pub const KW_U8: _bindgen_ty_2 = 6;
pub const KW_U16: _bindgen_ty_2 = 7;
pub const KW_U32: _bindgen_ty_2 = 8;
pub const KW_U64: _bindgen_ty_2 = 9;
pub const KW_F8E4M3: _bindgen_ty_2 = 10;
pub const KW_F8E5M2: _bindgen_ty_2 = 11;
pub const KW_F16: _bindgen_ty_2 = 12;
pub const KW_BF16: _bindgen_ty_2 = 13;
pub const KW_F32: _bindgen_ty_2 = 14;
pub const KW_F64: _bindgen_ty_2 = 15;
pub const KW_C32: _bindgen_ty_2 = 16;
pub const KW_C64: _bindgen_ty_2 = 17;
pub type _bindgen_ty_2 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_type {
    pub dtype: kw_dtype,
    pub rank: usize,
    pub shape: *const usize,
}
pub type kw_datum_kind = u32;
pub const KW_DATUM_NONE: _bindgen_ty_3 = 0;
pub const KW_DATUM_FLAG: _bindgen_ty_3 = 1;
pub const KW_DATUM_INTEGER: _bindgen_ty_3 = 2;
pub const KW_DATUM_UNSIGNED: _bindgen_ty_3 = 3;
pub const KW_DATUM_REAL: _bindgen_ty_3 = 4;
pub const KW_DATUM_DTYPE: _bindgen_ty_3 = 5;
pub const KW_DATUM_LIST: _bindgen_ty_3 = 6;
pub const KW_DATUM_TEXT: _bindgen_ty_3 = 7;
pub type _bindgen_ty_3 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_datum {
    pub kind: kw_datum_kind,
    pub integer: i64,
    pub real: f64,
    pub items: *const ::core::ffi::c_void,
    pub count: usize,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_attribute {
    pub name: *const ::core::ffi::c_char,
    pub value: kw_datum,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_attributes {
    pub items: *const kw_attribute,
    pub count: usize,
}
pub type kw_device_kind = u32;
pub const KW_DEVICE_CPU: _bindgen_ty_4 = 1;
pub const KW_DEVICE_CUDA: _bindgen_ty_4 = 2;
pub const KW_DEVICE_CHECK: _bindgen_ty_4 = 4;
pub const KW_DEVICE_OPENCL: _bindgen_ty_4 = 8;
pub const KW_DEVICE_METAL: _bindgen_ty_4 = 16;
pub type _bindgen_ty_4 = ::core::ffi::c_uint;
pub const KW_TARGET_TF32: _bindgen_ty_5 = 1;
pub const KW_TARGET_FAST_MATH: _bindgen_ty_5 = 2;
pub const KW_TARGET_REPEATABLE: _bindgen_ty_5 = 4;
pub const KW_TARGET_FREE_SIZES: _bindgen_ty_5 = 8;
pub type _bindgen_ty_5 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_target {
    pub size: usize,
    pub kind: kw_device_kind,
    pub flags: u32,
    pub major: u32,
    pub minor: u32,
    pub units: usize,
    pub hardware_major: u32,
    pub hardware_minor: u32,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_reply {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_graph {
    _unused: [u8; 0],
}
pub type kw_task = usize;
pub type kw_value = usize;
pub const KW_NO_VALUE: _bindgen_ty_6 = 0;
pub type _bindgen_ty_6 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_task_info {
    pub size: usize,
    pub operation: *const ::core::ffi::c_char,
    pub attributes: kw_attributes,
    pub inputs: kw_ids,
    pub results: kw_ids,
    pub first_part: kw_task,
    pub part_count: usize,
    pub depth: usize,
}
pub const KW_VALUE_RESULT: _bindgen_ty_7 = 1;
pub const KW_VALUE_CONSTANT: _bindgen_ty_7 = 2;
pub const KW_VALUE_DENSE: _bindgen_ty_7 = 4;
pub type _bindgen_ty_7 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_value_info {
    pub size: usize,
    pub task: kw_task,
    pub index: usize,
    pub flags: u32,
    pub type_: kw_type,
    pub strides: *const usize,
    pub offset: usize,
    pub alignment: usize,
    pub literal: kw_datum,
}
pub const KW_CANDIDATE_NOT_CAPTURABLE: _bindgen_ty_8 = 1;
pub const KW_CANDIDATE_LONG_SHOT: _bindgen_ty_8 = 2;
pub const KW_CANDIDATE_ON_HOST: _bindgen_ty_8 = 4;
pub const KW_CANDIDATE_SLOW_TO_PREPARE: _bindgen_ty_8 = 8;
pub type _bindgen_ty_8 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_candidate {
    pub size: usize,
    pub label: *const ::core::ffi::c_char,
    pub config: kw_bytes,
    pub rank: i32,
    pub flags: u32,
    pub compile_seconds: f64,
}
pub const KW_OFFER_LAST_RESORT: _bindgen_ty_9 = 1;
pub type _bindgen_ty_9 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_offer {
    pub size: usize,
    pub tasks: kw_ids,
    pub operands: kw_ids,
    pub in_place: kw_ids,
    pub flags: u32,
    pub candidates: *const kw_candidate,
    pub candidate_count: usize,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_parameter {
    pub value: kw_value,
    pub dtype: kw_dtype,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_function {
    pub size: usize,
    pub name: *const ::core::ffi::c_char,
    pub tasks: kw_ids,
    pub parameters: *const kw_parameter,
    pub parameter_count: usize,
    pub results: *const kw_parameter,
    pub result_count: usize,
}
pub type kw_role = u32;
pub const KW_ROLE_LOAD: _bindgen_ty_10 = 1;
pub const KW_ROLE_STORE: _bindgen_ty_10 = 2;
pub type _bindgen_ty_10 = ::core::ffi::c_uint;
pub const KW_POLICY_WAITS: _bindgen_ty_11 = 1;
pub const KW_POLICY_IN_PLACE: _bindgen_ty_11 = 2;
pub type _bindgen_ty_11 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_policy {
    pub size: usize,
    pub most_tasks: usize,
    pub flags: u32,
    pub context: *mut ::core::ffi::c_void,
    pub takes: ::core::option::Option<
        unsafe extern "C" fn(
            context: *mut ::core::ffi::c_void,
            task: kw_task,
            role: kw_role,
        ) -> ::core::ffi::c_int,
    >,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_fusion {
    pub size: usize,
    pub tasks: kw_ids,
    pub operands: kw_ids,
    pub loads: kw_ids,
    pub stores: kw_ids,
    pub load_inputs: kw_ids,
    pub store_inputs: kw_ids,
    pub outputs: kw_ids,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_builder {
    _unused: [u8; 0],
}
pub type kw_term = usize;
pub const KW_OPERATION_ORDERED: _bindgen_ty_12 = 1;
pub const KW_OPERATION_OWN_CHECKS: _bindgen_ty_12 = 2;
pub type _bindgen_ty_12 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_operation {
    pub size: usize,
    pub name: *const ::core::ffi::c_char,
    pub least_operands: usize,
    pub most_operands: usize,
    pub attributes: kw_attributes,
    pub flags: u32,
    pub context: *mut ::core::ffi::c_void,
    pub shape: ::core::option::Option<
        unsafe extern "C" fn(
            context: *mut ::core::ffi::c_void,
            operands: *const kw_type,
            count: usize,
            attributes: kw_attributes,
            results: *mut kw_reply,
        ) -> kw_status,
    >,
    pub decompose: ::core::option::Option<
        unsafe extern "C" fn(
            context: *mut ::core::ffi::c_void,
            builder: *mut kw_builder,
            operands: kw_ids,
            attributes: kw_attributes,
            results: *mut kw_reply,
        ) -> kw_status,
    >,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_compiler {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_device {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_module {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_kernel {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_memory {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_library {
    _unused: [u8; 0],
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_setup {
    pub size: usize,
    pub config: kw_bytes,
    pub target: *const kw_target,
    pub compiler: *mut kw_compiler,
    pub device: *mut kw_device,
    pub ordinal: usize,
    pub compiled: kw_bytes,
    pub constants: *const *const ::core::ffi::c_void,
    pub operand_count: usize,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_step {
    pub size: usize,
    pub state: *mut ::core::ffi::c_void,
    pub workspace_bytes: usize,
}
pub const KW_CALL_AFTER_FAULT: _bindgen_ty_13 = 1;
pub type _bindgen_ty_13 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_call {
    pub size: usize,
    pub config: kw_bytes,
    pub operands: *const *mut ::core::ffi::c_void,
    pub operand_count: usize,
    pub workspace: *mut ::core::ffi::c_void,
    pub stream: *mut ::core::ffi::c_void,
    pub flags: u32,
    pub loops_ended: u64,
}
pub const KW_SOURCE_FOR_LINKING: _bindgen_ty_14 = 1;
pub type _bindgen_ty_14 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_source {
    pub size: usize,
    pub text: *const ::core::ffi::c_char,
    pub flags: u32,
    pub options: kw_strings,
    pub header_folders: kw_strings,
    pub header_version: *const ::core::ffi::c_char,
    pub heavy_name: *const ::core::ffi::c_char,
    pub heavy_seconds: f64,
    pub heavy_bytes: u64,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_launch {
    pub size: usize,
    pub stream: *mut ::core::ffi::c_void,
    pub groups: [u32; 3usize],
    pub threads: u32,
    pub argument: kw_bytes,
}
pub const KW_TILING_TF32: _bindgen_ty_15 = 1;
pub type _bindgen_ty_15 = ::core::ffi::c_uint;
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_tiling {
    pub size: usize,
    pub element_bytes: usize,
    pub flags: u32,
    pub axes: *const [usize; 3usize],
    pub rank: usize,
    pub swizzle_bytes: usize,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_host {
    pub size: usize,
    pub abi_major: u32,
    pub abi_minor: u32,
    pub fail: ::core::option::Option<
        unsafe extern "C" fn(
            status: kw_status,
            problem: *const ::core::ffi::c_char,
            help: *const ::core::ffi::c_char,
        ) -> kw_status,
    >,
    pub last_error: ::core::option::Option<unsafe extern "C" fn() -> *const kw_error>,
    pub reply: ::core::option::Option<
        unsafe extern "C" fn(
            reply: *mut kw_reply,
            bytes: *const ::core::ffi::c_void,
            count: usize,
        ) -> kw_status,
    >,
    pub reply_type: ::core::option::Option<
        unsafe extern "C" fn(reply: *mut kw_reply, type_: *const kw_type) -> kw_status,
    >,
    pub reply_term: ::core::option::Option<
        unsafe extern "C" fn(reply: *mut kw_reply, term: kw_term) -> kw_status,
    >,
    pub task_count: ::core::option::Option<unsafe extern "C" fn(graph: *mut kw_graph) -> usize>,
    pub task: ::core::option::Option<
        unsafe extern "C" fn(graph: *mut kw_graph, task: kw_task) -> *const kw_task_info,
    >,
    pub value: ::core::option::Option<
        unsafe extern "C" fn(graph: *mut kw_graph, value: kw_value) -> *const kw_value_info,
    >,
    pub predecessors:
        ::core::option::Option<unsafe extern "C" fn(graph: *mut kw_graph, task: kw_task) -> kw_ids>,
    pub is_pure_map: ::core::option::Option<
        unsafe extern "C" fn(graph: *mut kw_graph, task: kw_task) -> ::core::ffi::c_int,
    >,
    pub producer: ::core::option::Option<
        unsafe extern "C" fn(graph: *mut kw_graph, input: kw_value) -> kw_value,
    >,
    pub sole_use: ::core::option::Option<
        unsafe extern "C" fn(graph: *mut kw_graph, result: kw_value) -> kw_value,
    >,
    pub uses: ::core::option::Option<
        unsafe extern "C" fn(graph: *mut kw_graph, result: kw_value) -> kw_ids,
    >,
    pub is_observed: ::core::option::Option<
        unsafe extern "C" fn(graph: *mut kw_graph, result: kw_value) -> ::core::ffi::c_int,
    >,
    pub may_overlap: ::core::option::Option<
        unsafe extern "C" fn(graph: *mut kw_graph, a: kw_value, b: kw_value) -> ::core::ffi::c_int,
    >,
    pub coincide: ::core::option::Option<
        unsafe extern "C" fn(graph: *mut kw_graph, a: kw_value, b: kw_value) -> ::core::ffi::c_int,
    >,
    pub device_function: ::core::option::Option<
        unsafe extern "C" fn(
            graph: *mut kw_graph,
            function: *const kw_function,
            text: *mut *const ::core::ffi::c_char,
        ) -> kw_status,
    >,
    pub offer: ::core::option::Option<
        unsafe extern "C" fn(graph: *mut kw_graph, offer: *const kw_offer) -> kw_status,
    >,
    pub decline: ::core::option::Option<
        unsafe extern "C" fn(
            graph: *mut kw_graph,
            task: kw_task,
            reason: *const ::core::ffi::c_char,
        ) -> kw_status,
    >,
    pub call: ::core::option::Option<
        unsafe extern "C" fn(
            builder: *mut kw_builder,
            operation: *const ::core::ffi::c_char,
            operands: kw_ids,
            attributes: kw_attributes,
            results: *mut kw_ids,
        ) -> kw_status,
    >,
    pub literal: ::core::option::Option<
        unsafe extern "C" fn(
            builder: *mut kw_builder,
            number: *const kw_datum,
            term: *mut kw_term,
        ) -> kw_status,
    >,
    pub type_of: ::core::option::Option<
        unsafe extern "C" fn(
            builder: *mut kw_builder,
            term: kw_term,
            type_: *mut kw_type,
        ) -> kw_status,
    >,
    pub find_library: ::core::option::Option<
        unsafe extern "C" fn(
            name: *const ::core::ffi::c_char,
            majors: *const u32,
            count: usize,
            library: *mut *mut kw_library,
        ) -> kw_status,
    >,
    pub symbol: ::core::option::Option<
        unsafe extern "C" fn(
            library: *mut kw_library,
            name: *const ::core::ffi::c_char,
        ) -> *mut ::core::ffi::c_void,
    >,
    pub find_headers: ::core::option::Option<
        unsafe extern "C" fn(
            header: *const ::core::ffi::c_char,
            folder: *mut *const ::core::ffi::c_char,
        ) -> kw_status,
    >,
    pub prelude: ::core::option::Option<
        unsafe extern "C" fn(compiler: *mut kw_compiler) -> *const ::core::ffi::c_char,
    >,
    pub compile: ::core::option::Option<
        unsafe extern "C" fn(
            compiler: *mut kw_compiler,
            source: *const kw_source,
            image: *mut kw_bytes,
        ) -> kw_status,
    >,
    pub link: ::core::option::Option<
        unsafe extern "C" fn(
            compiler: *mut kw_compiler,
            parts: *const kw_bytes,
            count: usize,
            image: *mut kw_bytes,
        ) -> kw_status,
    >,
    pub allocate: ::core::option::Option<
        unsafe extern "C" fn(
            device: *mut kw_device,
            bytes: usize,
            memory: *mut *mut kw_memory,
            address: *mut *mut ::core::ffi::c_void,
        ) -> kw_status,
    >,
    pub load: ::core::option::Option<
        unsafe extern "C" fn(
            device: *mut kw_device,
            image: kw_bytes,
            module: *mut *mut kw_module,
        ) -> kw_status,
    >,
    pub kernel: ::core::option::Option<
        unsafe extern "C" fn(
            module: *mut kw_module,
            name: *const ::core::ffi::c_char,
            shared_bytes: usize,
            kernel: *mut *mut kw_kernel,
        ) -> kw_status,
    >,
    pub read_variable: ::core::option::Option<
        unsafe extern "C" fn(
            module: *mut kw_module,
            name: *const ::core::ffi::c_char,
            bytes: *mut kw_bytes,
        ) -> kw_status,
    >,
    pub tensor_map: ::core::option::Option<
        unsafe extern "C" fn(
            module: *mut kw_module,
            tiling: *const kw_tiling,
            address: *const ::core::ffi::c_void,
            map: *mut ::core::ffi::c_void,
        ) -> kw_status,
    >,
    pub launch: ::core::option::Option<
        unsafe extern "C" fn(kernel: *mut kw_kernel, launch: *const kw_launch) -> kw_status,
    >,
    pub drop_memory: ::core::option::Option<unsafe extern "C" fn(memory: *mut kw_memory)>,
    pub drop_module: ::core::option::Option<unsafe extern "C" fn(module: *mut kw_module)>,
    pub drop_kernel: ::core::option::Option<unsafe extern "C" fn(kernel: *mut kw_kernel)>,
    pub grow: ::core::option::Option<
        unsafe extern "C" fn(
            graph: *mut kw_graph,
            core: kw_task,
            policy: *const kw_policy,
            fusion: *mut *const kw_fusion,
        ) -> kw_status,
    >,
}
#[repr(C)]
#[derive(Copy, Clone)]
pub struct kw_plugin {
    pub size: usize,
    pub abi_major: u32,
    pub abi_minor: u32,
    pub name: *const ::core::ffi::c_char,
    pub devices: kw_device_kind,
    pub context: *mut ::core::ffi::c_void,
    pub version: ::core::option::Option<
        unsafe extern "C" fn(context: *mut ::core::ffi::c_void, text: *mut kw_reply) -> kw_status,
    >,
    pub offer: ::core::option::Option<
        unsafe extern "C" fn(
            context: *mut ::core::ffi::c_void,
            graph: *mut kw_graph,
            target: *const kw_target,
        ) -> kw_status,
    >,
    pub enqueue: ::core::option::Option<
        unsafe extern "C" fn(state: *mut ::core::ffi::c_void, call: *const kw_call) -> kw_status,
    >,
    pub prepare: ::core::option::Option<
        unsafe extern "C" fn(
            context: *mut ::core::ffi::c_void,
            setup: *const kw_setup,
            step: *mut kw_step,
        ) -> kw_status,
    >,
    pub release: ::core::option::Option<unsafe extern "C" fn(state: *mut ::core::ffi::c_void)>,
    pub compile: ::core::option::Option<
        unsafe extern "C" fn(
            context: *mut ::core::ffi::c_void,
            setup: *const kw_setup,
            compiled: *mut kw_reply,
        ) -> kw_status,
    >,
    pub source: ::core::option::Option<
        unsafe extern "C" fn(
            context: *mut ::core::ffi::c_void,
            setup: *const kw_setup,
            text: *mut kw_reply,
        ) -> kw_status,
    >,
    pub operations: *const kw_operation,
    pub operation_count: usize,
}
