/*
 * The interface between Kernweave and a provider plugin, for C99 and C++11 or later.
 *
 * A plugin is a shared library that exports kernweave_plugin(). It links against nothing of
 * Kernweave's: all that the host lends is in the kw_host table. docs/plugins.md is a tutorial.
 *
 * Versions    A plugin keeps working in every later host of the same major version.
 *             Those may have more types, kinds, statuses and flags: pass over what you do not know.
 * Structs     One that starts with `size` may gain members at its end. Zero those that you make,
 *             and set `size` with sizeof: zero is every member's default. In an array, all have the
 *             first one's size. The other structs never change.
 * Errors      A call that can fail returns a kw_status. To fail, return what kw_host.fail returned,
 *             or the status of a host call that failed. No exception or longjmp may leave a call.
 * Lifetimes   The host copies what it is given. A pointer from the host lasts until the plugin's
 *             call returns, unless it says otherwise. Plugins are never unloaded.
 * Threads     Any thread may make any call, several at once, but one step is never in two calls at
 *             once. Use a handle on the thread that was given it, unless it says otherwise.
 * Text        UTF-8, ending in a NUL.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

#ifndef KERNWEAVE_H
#define KERNWEAVE_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

#define KW_ABI_MAJOR 1
#define KW_ABI_MINOR 3

/* ---- Errors ---------------------------------------------------------------------------------- */

typedef uint32_t kw_status;
enum {
  KW_OK = 0,
  KW_ERROR_PROVIDER = 1,      /* The provider or its library failed. Use it where no other fits. */
  KW_ERROR_SHAPE = 2,         /* Shapes, axes or ranks do not fit. */
  KW_ERROR_TYPE = 3,          /* Element types do not fit. */
  KW_ERROR_ARGUMENT = 4,      /* An attribute is missing or wrong, or operands are miscounted. */
  KW_ERROR_NAME = 5,          /* Nothing has this name, or it is taken. */
  KW_ERROR_UNAVAILABLE = 6,   /* A device or a library is not on this machine. */
  KW_ERROR_COMPILE = 7,       /* A compiler refused the code. */
  KW_ERROR_OUT_OF_MEMORY = 8, /* The device has too little room. */
  KW_ERROR_DRIVER = 9,        /* A driver call failed, and the device is still usable. */
  KW_ERROR_DEVICE_LOST = 10,  /* A driver call failed, and so will all later ones. */
  KW_ERROR_ACCESS = 11,       /* A write to something read-only or overlapping. */
  KW_ERROR_FILE = 12,         /* A file cannot be read, or is malformed. */
  KW_ERROR_FAULT = 13,        /* The data is wrong, such as an index out of range. */
  KW_ERROR_NOT_READY = 14     /* Something is used before it is set. */
};

typedef struct kw_error {
  size_t size;
  kw_status status;
  const char *problem;
  const char *help; /* May be NULL. */
} kw_error;

/* ---- Data ------------------------------------------------------------------------------------ */

typedef struct kw_bytes {
  const void *data;
  size_t count;
} kw_bytes;

typedef struct kw_strings {
  const char *const *items;
  size_t count;
} kw_strings;

/* Tasks, values or terms. */
typedef struct kw_ids {
  const size_t *items;
  size_t count;
} kw_ids;

typedef uint32_t kw_dtype;
enum {
  KW_BOOL = 1, /* One byte: zero is false, anything else true. */
  KW_I8 = 2,
  KW_I16 = 3,
  KW_I32 = 4,
  KW_I64 = 5,
  KW_U8 = 6,
  KW_U16 = 7,
  KW_U32 = 8,
  KW_U64 = 9,
  KW_F8E4M3 = 10,
  KW_F8E5M2 = 11,
  KW_F16 = 12,
  KW_BF16 = 13,
  KW_F32 = 14,
  KW_F64 = 15,
  KW_C32 = 16, /* A pair of f32. */
  KW_C64 = 17  /* A pair of f64. */
};

/* An element type and a shape. */
typedef struct kw_type {
  kw_dtype dtype;
  size_t rank;
  const size_t *shape;
} kw_type;

typedef uint32_t kw_datum_kind;
enum {
  KW_DATUM_NONE = 0,
  KW_DATUM_FLAG = 1,     /* `integer` is 0 or 1. */
  KW_DATUM_INTEGER = 2,  /* `integer`. */
  KW_DATUM_UNSIGNED = 3, /* `integer` holds the bits of a uint64_t above INT64_MAX. */
  KW_DATUM_REAL = 4,     /* `real`. From the host, every kind of number also sets it. */
  KW_DATUM_DTYPE = 5,    /* `integer` is a kw_dtype. */
  KW_DATUM_LIST = 6,     /* `items` points to `count` of int64_t. */
  KW_DATUM_TEXT = 7      /* From version 1.2. `items` points to `count` bytes of UTF-8. */
};

/* A literal, or the value of an attribute. */
typedef struct kw_datum {
  kw_datum_kind kind;
  int64_t integer;
  double real;
  const void *items;
  size_t count;
} kw_datum;

typedef struct kw_attribute {
  const char *name;
  kw_datum value;
} kw_attribute;

typedef struct kw_attributes {
  const kw_attribute *items;
  size_t count;
} kw_attributes;

/*
 * Each kind is one bit, so that a plugin can serve several. What this header says of pointers and
 * streams holds for the first three. A later kind says what stands in their place.
 */
typedef uint32_t kw_device_kind;
enum {
  KW_DEVICE_CPU = 1,    /* Host pointers. The work is done when `enqueue` returns. */
  KW_DEVICE_CUDA = 2,   /* Device pointers in the primary context. The work goes on a CUstream. */
  KW_DEVICE_CHECK = 4,  /* The checking interpreter. Pointers and calls are as on the CPU. */
  KW_DEVICE_OPENCL = 8, /* Buffers are no pointers, so a plugin can describe but not offer. */
  KW_DEVICE_METAL = 16  /* Pointers are only for the host's services, which the work goes through. */
};

enum {
  KW_TARGET_TF32 = 1,       /* An f32 product may round its operands to TF32. */
  KW_TARGET_FAST_MATH = 2,  /* Functions may be less accurate than their type. */
  KW_TARGET_REPEATABLE = 4, /* Every run must give the same bits. */
  /*
   * From version 1.3. The graph will come again at other sizes. A candidate then serves only if its
   * label and its source stay the same, so it should take sizes as arguments.
   */
  KW_TARGET_FREE_SIZES = 8
};

/* What a plan is compiled for. */
typedef struct kw_target {
  size_t size;
  kw_device_kind kind;
  uint32_t flags;
  uint32_t major, minor; /* The compute capability on CUDA, and 0.0 elsewhere. */
  size_t units;          /* The multiprocessors on CUDA, and 1 elsewhere. */
  /*
   * From version 1.2. The compute capability of the GPU that runs the plan, and for which a library
   * picks its own kernels. It is the one above, unless the plan is held to an older target.
   */
  uint32_t hardware_major, hardware_minor;
} kw_target;

/* Collects what one of the plugin's calls gives back. See kw_host.reply. */
typedef struct kw_reply kw_reply;

/* ---- Reading a graph and making offers ------------------------------------------------------- */

/*
 * A graph's tasks, numbered from 0 in the order of the program. The calls that have a decomposition
 * come last, so such a call appears both whole and as its parts. An offer may take either.
 */
typedef struct kw_graph kw_graph;
typedef size_t kw_task;

/* One input or result of one task. */
typedef size_t kw_value;
enum { KW_NO_VALUE = 0 };

typedef struct kw_task_info {
  size_t size;
  const char *operation;    /* docs/operations.md lists the standard ones. */
  kw_attributes attributes; /* With the defaults filled in. */
  /* Broadcast already: an element-wise task's to its result, and a matmul's to its batch axes. */
  kw_ids inputs;
  kw_ids results;
  /* The tasks that a call with a decomposition became. Any other task is its own only part. */
  kw_task first_part;
  size_t part_count;
  /* The most tasks that are not element-wise on any path up to and including this one. */
  size_t depth;
} kw_task_info;

enum {
  KW_VALUE_RESULT = 1,   /* Its task writes it. */
  KW_VALUE_CONSTANT = 2, /* Its contents stay the same for the life of the plan. */
  KW_VALUE_DENSE = 4     /* Row-major, without gaps. */
};

typedef struct kw_value_info {
  size_t size;
  kw_task task;
  size_t index; /* Among the task's inputs or results. */
  uint32_t flags;
  kw_type type;
  const size_t *strides; /* In elements. Zero repeats one, and an axis of size 1 may have any. */
  size_t offset;         /* In elements, into its storage. An operand's pointer includes it. */
  size_t alignment;      /* In bytes, of the first element: a power of two up to 256. */
  kw_datum literal;      /* KW_DATUM_NONE for a tensor. A literal has no memory. */
} kw_value_info;

enum {
  KW_CANDIDATE_NOT_CAPTURABLE = 1, /* The CUDA graph is split around it. */
  KW_CANDIDATE_LONG_SHOT = 2,      /* Only thorough tuning tries it. */
  /*
   * It works on the host, whatever the device. On a GPU its operands are copied there and back, it
   * is given no constants and no stream, and it is not captured.
   */
  KW_CANDIDATE_ON_HOST = 4,
  /*
   * From version 1.3. `prepare` takes more than a millisecond or so. A plan with free sizes leaves
   * it out wherever its configuration changes with them.
   */
  KW_CANDIDATE_SLOW_TO_PREPARE = 8
};

/* One way to carry out an offer. */
typedef struct kw_candidate {
  size_t size;
  const char *label; /* For `explain`. */
  /*
   * All that later calls learn of the tasks: sizes, strides, types. The bytes key the cache, so
   * they hold no pointer and no unset padding. They come back aligned for any scalar type.
   */
  kw_bytes config;
  int32_t rank; /* Where nothing is timed, the highest wins. Use 1 or more to beat the JIT. */
  uint32_t flags;
  double compile_seconds; /* Above 2, only thorough tuning, a pin or the cache brings it in. */
} kw_candidate;

enum {
  KW_OFFER_LAST_RESORT = 1 /* Tried only if no larger offer has taken its first task. */
};

/* An offer to run a set of tasks as one step. It must write every result used outside the set. */
typedef struct kw_offer {
  size_t size;
  kw_ids tasks;    /* The first is the one that it is about, to which a pin holds the plugin. */
  kw_ids operands; /* Inputs to read and results to write, in the order of kw_call.operands. */
  kw_ids in_place; /* The inputs that may be the very same elements as an output. */
  uint32_t flags;
  const kw_candidate *candidates;
  size_t candidate_count;
} kw_offer;

typedef struct kw_parameter {
  kw_value value;
  kw_dtype dtype; /* The type that it is passed as. */
} kw_parameter;

/*
 * A function that carries one element through pure element-wise tasks. It takes the parameters by
 * value, then the results by reference, and a complex one as its two parts. It is in Metal's
 * language for a Metal device, and otherwise in CUDA C++.
 */
typedef struct kw_function {
  size_t size;
  const char *name;
  kw_ids tasks;
  const kw_parameter *parameters; /* Inputs of the tasks, or the results that those read. */
  size_t parameter_count;
  const kw_parameter *results;
  size_t result_count;
} kw_function;

typedef uint32_t kw_role;
enum {
  KW_ROLE_LOAD = 1, /* It is evaluated where its result is read, perhaps twice, and never stored. */
  KW_ROLE_STORE = 2 /* It runs once for each of the core's elements, while that is in a register. */
};

enum {
  KW_POLICY_WAITS = 1,   /* A store may wait for work that the core does not. */
  KW_POLICY_IN_PLACE = 2 /* A store may overwrite the very elements that the stores read. */
};

/* What a kernel can take around its core. The host sees to aliasing, cycles and other readers. */
typedef struct kw_policy {
  size_t size;
  size_t most_tasks; /* Beside the core. */
  uint32_t flags;
  void *context;
  /* Optional. Whether it takes this pure element-wise task in this role. It may still be left out. */
  int (*takes)(void *context, kw_task task, kw_role role);
} kw_policy;

/* A core, with the loads and stores that one kernel can run around it. */
typedef struct kw_fusion {
  size_t size;
  kw_ids tasks;         /* For an offer: the core, then the loads, then the stores. */
  kw_ids operands;      /* For an offer: the three lists below, in their order. */
  kw_ids loads, stores; /* Tasks, each in the graph's order. */
  kw_ids load_inputs;   /* What the core and the loads read from memory, each once. */
  kw_ids store_inputs;  /* What the stores do. With KW_POLICY_IN_PLACE, an offer's `in_place`. */
  kw_ids outputs;       /* The results that something outside needs. */
} kw_fusion;

/* ---- Defining operations --------------------------------------------------------------------- */

/* The graph as a decomposition sees it, and a tensor or a literal in it. */
typedef struct kw_builder kw_builder;
typedef size_t kw_term;

enum {
  KW_OPERATION_ORDERED = 1, /* It has an effect, so a plan never drops, repeats or reorders it. */
  KW_OPERATION_OWN_CHECKS = 2 /* Attributes may be missing or of any kind: `shape` checks them. */
};

/* A new operation, which programs and pipelines then call by name. */
typedef struct kw_operation {
  size_t size;
  const char *name;
  size_t least_operands, most_operands;
  /*
   * Each with its default. One without has KW_DATUM_NONE, and its kind in `integer`. The host sees
   * that every call has each, and of that kind. An integer will do for a real.
   */
  kw_attributes attributes;
  uint32_t flags;
  void *context; /* For the two calls below. */

  /* Gives reply_type each result's type, or says what is wrong with the call. Results are dense. */
  kw_status (*shape)(void *context, const kw_type *operands, size_t count, kw_attributes attributes,
                     kw_reply *results);
  /*
   * Optional. Builds the results out of other operations, and gives each to reply_term. The
   * operation then runs on every device, and offers for it are checked and timed against that.
   */
  kw_status (*decompose)(void *context, kw_builder *builder, kw_ids operands,
                         kw_attributes attributes, kw_reply *results);
} kw_operation;

/* ---- Compiling and running ------------------------------------------------------------------- */

/* Lent in `compile` on CUDA. Any thread may use it. */
typedef struct kw_compiler kw_compiler;
/* Lent in `prepare`. */
typedef struct kw_device kw_device;

/* These last until the plugin drops them, and any thread may use them. */
typedef struct kw_module kw_module;
typedef struct kw_kernel kw_kernel;
typedef struct kw_memory kw_memory;

/* This lasts as long as the process. */
typedef struct kw_library kw_library;

/* What a plugin is given to compile or prepare one candidate. */
typedef struct kw_setup {
  size_t size;
  kw_bytes config;
  const kw_target *target;
  kw_compiler *compiler; /* NULL unless lent. */

  /* The rest is set in `prepare` alone. */
  kw_device *device;
  size_t ordinal;    /* The N of cuda:N. */
  kw_bytes compiled; /* What `compile` replied. */
  /* For each operand that is a constant: its first element, to read or repack now. Else NULL. */
  const void *const *constants;
  size_t operand_count;
} kw_setup;

/* What `prepare` fills in. The host makes it, with the context as its `state`. */
typedef struct kw_step {
  size_t size;
  void *state;            /* For `enqueue` and `release`. */
  size_t workspace_bytes; /* The same whenever the configuration is. */
} kw_step;

enum {
  /* A kernel of this run has faulted, so the operands are unspecified. Only with ON_HOST. */
  KW_CALL_AFTER_FAULT = 1
};

/* The memory and the stream for one `enqueue`. Operands may be empty, but not all the results. */
typedef struct kw_call {
  size_t size;
  kw_bytes config;
  void *const *operands; /* The first element of each. */
  size_t operand_count;
  void *workspace; /* 256-byte aligned, with unspecified contents. No other step is using it. */
  void *stream;    /* The CUstream on CUDA, and NULL elsewhere. */
  uint32_t flags;  /* From version 1.1. */
  /*
   * From version 1.2, and only with ON_HOST. It grows whenever a loop or a branch around one of this
   * provider's collectives ends, so ranks that differ in it have taken different paths.
   */
  uint64_t loops_ended;
} kw_call;

enum {
  /* Gives LTO-IR, for kw_host.link. For a library's callback, add the option "--callback". */
  KW_SOURCE_FOR_LINKING = 1
};

/* One translation unit of CUDA C++, or for a Metal target of Metal's language. */
typedef struct kw_source {
  size_t size;
  const char *text;
  uint32_t flags;
  kw_strings options;         /* For NVRTC, after those of the target and the user's profile. */
  kw_strings header_folders;  /* The cache cannot see their contents, */
  const char *header_version; /* so this must change whenever those do. */
  /* Marks a long build. The user is told of it, and only so many run at once as fit in memory. */
  const char *heavy_name;
  double heavy_seconds;
  uint64_t heavy_bytes;
} kw_source;

/* A launch of a kernel that takes one struct by value, or on Metal each of its pointers as a buffer. */
typedef struct kw_launch {
  size_t size;
  void *stream;
  uint32_t groups[3];
  uint32_t threads;
  kw_bytes argument;
} kw_launch;

enum {
  KW_TILING_TF32 = 1 /* The elements are f32, and are rounded to TF32 on the way. */
};

/* How a tensor is cut into boxes for Hopper's TMA. */
typedef struct kw_tiling {
  size_t size;
  size_t element_bytes;
  uint32_t flags;
  /* For each axis, from the contiguous one outwards: its size, its stride in elements, its box. */
  const size_t (*axes)[3];
  size_t rank;
  size_t swizzle_bytes; /* 0, 32, 64 or 128. */
} kw_tiling;

/* ---- The two tables -------------------------------------------------------------------------- */

/* What the host lends. It lasts as long as the process. */
typedef struct kw_host {
  size_t size;
  uint32_t abi_major, abi_minor;

  /* Notes why the present call fails, and returns `status`. `help`, the cure, may be NULL. */
  kw_status (*fail)(kw_status status, const char *problem, const char *help);
  /* Why this thread's last host call failed, or NULL. It lasts until this is called again. */
  const kw_error *(*last_error)(void);

  /* Each adds to a reply. */
  kw_status (*reply)(kw_reply *reply, const void *bytes, size_t count);
  kw_status (*reply_type)(kw_reply *reply, const kw_type *type);
  kw_status (*reply_term)(kw_reply *reply, kw_term term);

  /*
   * In `offer`. Asking about a task or a value that the graph lacks gives NULL or zero, and voids
   * the plugin's offers. So does a malformed offer. `explain` says why.
   */
  size_t (*task_count)(kw_graph *graph);
  const kw_task_info *(*task)(kw_graph *graph, kw_task task);
  const kw_value_info *(*value)(kw_graph *graph, kw_value value);
  /* The tasks that must finish before this one starts. */
  kw_ids (*predecessors)(kw_graph *graph, kw_task task);
  /* Whether it is element-wise, cannot fail and is sure to end, as device_function needs. */
  int (*is_pure_map)(kw_graph *graph, kw_task task);
  /* The result that holds exactly this input's elements in its order, or KW_NO_VALUE. */
  kw_value (*producer)(kw_graph *graph, kw_value input);
  /*
   * The input that reads this result whole and in order, if nothing else reads or observes it, or
   * else KW_NO_VALUE. An offer that takes both tasks need not write the result.
   */
  kw_value (*sole_use)(kw_graph *graph, kw_value result);
  /* The inputs that may read some of this result. */
  kw_ids (*uses)(kw_graph *graph, kw_value result);
  /* Whether it may be seen other than by its uses, such as from outside the run. */
  int (*is_observed)(kw_graph *graph, kw_value result);
  /* Whether the two may share memory, and whether they are the same elements in the same order. */
  int (*may_overlap)(kw_graph *graph, kw_value a, kw_value b);
  int (*coincide)(kw_graph *graph, kw_value a, kw_value b);
  /* Prints tasks as a function, the user's own included. The text must follow the prelude. */
  kw_status (*device_function)(kw_graph *graph, const kw_function *function, const char **text);
  /* Offers may overlap. At most one that holds a given task is taken. */
  kw_status (*offer)(kw_graph *graph, const kw_offer *offer);
  /* Says why the plugin cannot run a task of a kind that it knows. */
  kw_status (*decline)(kw_graph *graph, kw_task task, const char *reason);

  /* In `decompose`. */
  kw_status (*call)(kw_builder *builder, const char *operation, kw_ids operands,
                    kw_attributes attributes, kw_ids *results);
  kw_status (*literal)(kw_builder *builder, const kw_datum *number, kw_term *term);
  kw_status (*type_of)(kw_builder *builder, kw_term term, kw_type *type);

  /*
   * In any call. These search where Kernweave looks for its own libraries and headers. `name` has
   * no prefix or suffix, and `majors` lists its usable versions, best first. With none, it is the
   * file whose name has no version.
   */
  kw_status (*find_library)(const char *name, const uint32_t *majors, size_t count,
                            kw_library **library);
  void *(*symbol)(kw_library *library, const char *name); /* NULL if there is none. */
  /* The folder that holds `header`, written as in an #include. It lasts as long as the process. */
  kw_status (*find_headers)(const char *header, const char **folder);

  /* In `compile`. Results are cached on disk. */
  const char *(*prelude)(kw_compiler *compiler);
  kw_status (*compile)(kw_compiler *compiler, const kw_source *source, kw_bytes *image);
  kw_status (*link)(kw_compiler *compiler, const kw_bytes *parts, size_t count, kw_bytes *image);

  /* In `prepare`. The memory is zeroed and 256-byte aligned. */
  kw_status (*allocate)(kw_device *device, size_t bytes, kw_memory **memory, void **address);
  kw_status (*load)(kw_device *device, kw_bytes image, kw_module **module);
  /* An extern "C" kernel, to launch with so much dynamic shared memory. It holds its module. */
  kw_status (*kernel)(kw_module *module, const char *name, size_t shared_bytes, kw_kernel **kernel);
  /* Waits for the default stream and reads a variable. The bytes last as long as the module. */
  kw_status (*read_variable)(kw_module *module, const char *name, kw_bytes *bytes);

  /* In `prepare` or `enqueue`. `map` has room for the 128 bytes of a CUtensorMap. */
  kw_status (*tensor_map)(kw_module *module, const kw_tiling *tiling, const void *address,
                          void *map);
  kw_status (*launch)(kw_kernel *kernel, const kw_launch *launch);

  /* In `prepare` or `release`. Each ignores NULL. */
  void (*drop_memory)(kw_memory *memory);
  void (*drop_module)(kw_module *module);
  void (*drop_kernel)(kw_kernel *kernel);

  /* In `offer`, from version 1.2. Grows a core into its loads and stores, for device_function. */
  kw_status (*grow)(kw_graph *graph, kw_task core, const kw_policy *policy,
                    const kw_fusion **fusion);
} kw_host;

/* A provider. The table and all that it points to last as long as the process. */
typedef struct kw_plugin {
  size_t size;
  /* The oldest host that it works with: as a rule, KW_ABI_MAJOR and KW_ABI_MINOR. */
  uint32_t abi_major, abi_minor;
  const char *name;       /* For `explain` and pins: letters, digits, `_` and `-`. */
  kw_device_kind devices; /* Each kind that it has anything for. */
  void *context;          /* For the calls below. */

  /*
   * Loads the plugin's library and replies with its version, or says why it cannot be used. It
   * comes before any `compile` or `prepare`. The text keys the cache, as does the plugin's file.
   */
  kw_status (*version)(void *context, kw_reply *text);
  /* Reads the graph, and makes offers or declines. `version` may not have been called. */
  kw_status (*offer)(void *context, kw_graph *graph, const kw_target *target);
  /*
   * Puts the work on the call's stream, or on the CPU does it. It reads only its operands'
   * elements, and writes only those of its outputs and its workspace. It neither allocates device
   * memory nor waits for the device: under capture it is called once, and replayed many times.
   * Without a `prepare`, `state` is the context.
   */
  kw_status (*enqueue)(void *state, const kw_call *call);

  /* The rest is optional. */

  /*
   * Makes the handles for one step of one plan. The device is current, and no capture is open. Work
   * that it puts on the device has finished when it returns. Failing rules the candidate out.
   */
  kw_status (*prepare)(void *context, const kw_setup *setup, kw_step *step);
  /* Follows each `prepare` that succeeded, once its last work has ended and no capture is open. */
  void (*release)(void *state);
  /* Does slow work that needs no device. Its reply is cached on disk. */
  kw_status (*compile)(void *context, const kw_setup *setup, kw_reply *compiled);
  /* Replies with the source that `compile` generates, for `explain` to show. */
  kw_status (*source)(void *context, const kw_setup *setup, kw_reply *text);

  const kw_operation *operations;
  size_t operation_count;
} kw_plugin;

#ifdef _WIN32
#define KW_EXPORT __declspec(dllexport)
#else
#define KW_EXPORT __attribute__((visibility("default")))
#endif

/* The entry point, called once. It returns the plugin's table, or calls `fail` and returns NULL. */
KW_EXPORT const kw_plugin *kernweave_plugin(const kw_host *host);

/* ---- Helpers --------------------------------------------------------------------------------- */

/* Whether the host's struct has a member that is newer than the version the plugin asked for. */
#define KW_HAS(pointer, type, member) ((pointer)->size > offsetof(type, member))

/* Returns from the enclosing function if `call` fails. */
#define KW_TRY(call)                          \
  do {                                        \
    const kw_status kw_tried = (call);        \
    if (kw_tried != KW_OK) return kw_tried;   \
  } while (0)

/* The attribute `name`, or NULL if it is not set. */
static inline const kw_datum *kw_find_attribute(kw_attributes attributes, const char *name) {
  for (size_t i = 0; i < attributes.count; i++) {
    if (strcmp(attributes.items[i].name, name) == 0) return &attributes.items[i].value;
  }
  return NULL;
}

#ifdef __cplusplus
}
#endif

#endif /* KERNWEAVE_H */
