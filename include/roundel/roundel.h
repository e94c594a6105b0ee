/* Roundel's C API (C99). Each function does what the C++ call of the same name does, and may be
 * called from the same threads; docs/library.md describes both.
 *
 * - A function returns ROUNDEL_OK, or an error whose text roundel_last_error() gives.
 * - A pointer must not be null unless its comment allows it. `name` always may be: the operation
 *   then matches by the order of the calls.
 * - Every struct starts with `struct_size`, which the caller sets to its sizeof, in structs that
 *   the library fills too. Later versions add fields only at the end, and old programs still work.
 * - Arguments are copied during the call, except for the memory of a tensor's elements. */
#ifndef ROUNDEL_ROUNDEL_H
#define ROUNDEL_ROUNDEL_H

#include <mpi.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* Errors */

typedef int32_t roundel_status;
enum {
  ROUNDEL_OK = 0,
  ROUNDEL_ERROR_USAGE = 1,         /* A wrong call. Nothing was submitted. */
  ROUNDEL_ERROR_SETTING = 2,       /* A bad option or variable. */
  ROUNDEL_ERROR_MISMATCH = 3,      /* The ranks disagree. The context still works. */
  ROUNDEL_ERROR_COMMUNICATION = 4, /* A rank or the transport failed. The context has too. */
  ROUNDEL_ERROR_OUT_OF_MEMORY = 5,
  ROUNDEL_ERROR_OTHER = 6
};

/* The text of this thread's latest error, valid until its next; empty if it has had none. */
const char* roundel_last_error(void);
/* The version of the library that is loaded, such as "0.2.0". */
const char* roundel_version(void);
/* Starts neither MPI nor CUDA. `nccl_version` is NCCL_VERSION_CODE, or 0 without NCCL. */
roundel_status roundel_build_info(bool* has_cuda, int* nccl_version);

/* Tensors */

typedef int32_t roundel_data_type;
enum {
  ROUNDEL_BOOL = 0,
  ROUNDEL_INT8 = 1,
  ROUNDEL_UINT8 = 2,
  ROUNDEL_INT16 = 3,
  ROUNDEL_UINT16 = 4,
  ROUNDEL_INT32 = 5,
  ROUNDEL_UINT32 = 6,
  ROUNDEL_INT64 = 7,
  ROUNDEL_UINT64 = 8,
  ROUNDEL_FLOAT16 = 9,
  ROUNDEL_BFLOAT16 = 10,
  ROUNDEL_FLOAT32 = 11,
  ROUNDEL_FLOAT64 = 12
};

typedef int32_t roundel_memory;
enum { ROUNDEL_MEMORY_HOST = 0, ROUNDEL_MEMORY_DEVICE = 1 };

typedef struct roundel_tensor {
  size_t struct_size;
  void* data; /* An operation does not write to its `input`. */
  roundel_data_type type;
  roundel_memory memory;
  size_t dimensions;
  const int64_t* shape; /* May be null for a scalar. */
  void* stream;         /* For device memory: the cudaStream_t whose work an operation follows. */
} roundel_tensor;

/* A host tensor that lives until the end of the block: &ROUNDEL_TENSOR(w, ROUNDEL_FLOAT32, 3, 4)
 * The C++ form of this macro, and of the other two, is at the end of this file. */
#ifndef __cplusplus
#define ROUNDEL_TENSOR(elements, element_type, ...)                                   \
  ((roundel_tensor){.struct_size = sizeof(roundel_tensor),                            \
                    .data = (void*)(elements),                                        \
                    .type = (element_type),                                           \
                    .dimensions = sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t), \
                    .shape = (const int64_t[]){__VA_ARGS__}})
#endif

roundel_status roundel_size_of(roundel_data_type type, size_t* bytes);

typedef int32_t roundel_reduction;
enum {
  ROUNDEL_SUM = 0,
  ROUNDEL_AVERAGE = 1,
  ROUNDEL_MIN = 2,
  ROUNDEL_MAX = 3,
  ROUNDEL_PRODUCT = 4,
  ROUNDEL_WEIGHTED_AVERAGE = 5,
  ROUNDEL_ADASUM = 6
};

typedef int32_t roundel_compression;
enum {
  ROUNDEL_COMPRESSION_NONE = 0,
  ROUNDEL_COMPRESSION_FLOAT16 = 1,
  ROUNDEL_COMPRESSION_BFLOAT16 = 2,
  ROUNDEL_COMPRESSION_POWERSGD = 3
};

typedef struct roundel_reduce_options {
  size_t struct_size;
  roundel_reduction reduction;
  double prescale;
  double postscale;
  double weight;
  roundel_compression compression;
} roundel_reduce_options;

/* A reduction without scaling: &ROUNDEL_REDUCE(ROUNDEL_SUM) */
#ifndef __cplusplus
#define ROUNDEL_REDUCE(how)                                                 \
  ((roundel_reduce_options){sizeof(roundel_reduce_options), (how), 1, 1, 1, \
                            ROUNDEL_COMPRESSION_NONE})
#endif

/* Contexts */

typedef int32_t roundel_log_level;
enum {
  ROUNDEL_LOG_TRACE = 0,
  ROUNDEL_LOG_DEBUG = 1,
  ROUNDEL_LOG_INFO = 2,
  ROUNDEL_LOG_WARNING = 3,
  ROUNDEL_LOG_ERROR = 4,
  ROUNDEL_LOG_OFF = 5
};

typedef int32_t roundel_device_choice;
enum { ROUNDEL_DEVICE_CPU = 0, ROUNDEL_DEVICE_AUTOMATIC = 1, ROUNDEL_DEVICE_CUDA = 2 };

typedef int32_t roundel_gpu_path;
enum {
  ROUNDEL_GPU_PATH_AUTOMATIC = 0,
  ROUNDEL_GPU_PATH_NCCL = 1,
  ROUNDEL_GPU_PATH_NCCL_AND_MPI = 2,
  ROUNDEL_GPU_PATH_MPI = 3
};

typedef int32_t roundel_algorithm;
enum { ROUNDEL_ALGORITHM_DIRECT = 0, ROUNDEL_ALGORITHM_MPI = 1 };

/* Valid during the call to `on_failure`. */
typedef struct roundel_failure {
  size_t struct_size;
  const char* message;
  bool found_here;
  const char* const* lost_hosts;
  size_t lost_host_count;
} roundel_failure;

typedef struct roundel_options {
  size_t struct_size;
  size_t fusion_threshold;
  int64_t stall_warning_ms;
  int64_t timeout_ms;
  int64_t dead_after_ms;
  roundel_log_level log_level;
  roundel_device_choice device;
  int32_t gpu;
  roundel_gpu_path gpu_path;
  bool shared_memory;
  bool share_gpus;
  bool cuda_aware_mpi;
  const char* host_name; /* May be null. */
  bool heartbeats;
  void (*on_failure)(const roundel_failure* failure, void* data); /* May be null. */
  void* on_failure_data;
  const char* timeline; /* May be null. */
  size_t timeline_limit;
  roundel_algorithm algorithm;
  bool autotune;
  /* Not read. The struct once ended in padding here, so older programs leave these bytes unset. */
  uint8_t reserved[3];
  bool nondeterministic;
} roundel_options;

/* Sets every field to its default: roundel_options_init(&options, sizeof options) */
roundel_status roundel_options_init(roundel_options* options, size_t struct_size);

typedef struct roundel_placement {
  size_t struct_size;
  int32_t rank;
  int32_t size;
  int32_t local_rank;
  int32_t local_size;
  int32_t nodes;
  int32_t gpu;
  roundel_gpu_path gpu_path;
  double core_share;
  int32_t node;
  bool mpi_threads;
} roundel_placement;

typedef struct roundel_statistics {
  size_t struct_size;
  uint64_t operations;
  uint64_t transfers;
  uint64_t rounds;
  uint64_t bytes;
  int64_t transfer_time_ns;
} roundel_statistics;

typedef struct roundel_activity {
  size_t struct_size;
  uint64_t launched;
  uint64_t completed;
  const char* last_launched;
  const char* last_completed;
} roundel_activity;

typedef struct roundel_context roundel_context;

/* `options` may be null, for the defaults. */
roundel_status roundel_context_create(const roundel_options* options, roundel_context** context);
roundel_status roundel_context_create_on(MPI_Comm comm, const roundel_options* options,
                                         roundel_context** context);
/* Takes Fortran's handle, so that the caller need not know the size of an MPI_Comm. */
roundel_status roundel_context_create_on_fortran(int comm, const roundel_options* options,
                                                 roundel_context** context);
/* Makes a process set. Ranks that are not in it get a null `set`. */
roundel_status roundel_subset(roundel_context* context, const int* ranks, size_t count,
                              roundel_context** set);
/* Only the members call this. On NCCL, all ranks must first have called roundel_expect_subsets. */
roundel_status roundel_subset_by_members(roundel_context* context, const int* ranks, size_t count,
                                         roundel_context** set);
roundel_status roundel_expect_subsets(roundel_context* context);
/* Returns the context's error if it has failed, and otherwise ROUNDEL_OK at once. */
roundel_status roundel_check(roundel_context* context);
roundel_status roundel_close(roundel_context* context);
roundel_status roundel_abort(roundel_context* context, const char* reason);
/* Closes, and frees the context even if that fails. */
roundel_status roundel_context_destroy(roundel_context* context);

/* These two return their value; for a null context that is -1, with an error text. */
int roundel_rank(const roundel_context* context);
int roundel_size(const roundel_context* context);

/* Strings that these give live as long as the context. */
roundel_status roundel_context_placement(const roundel_context* context,
                                         roundel_placement* placement);
roundel_status roundel_context_options(const roundel_context* context, roundel_options* options);
roundel_status roundel_context_statistics(const roundel_context* context,
                                          roundel_statistics* statistics);
roundel_status roundel_host_name(const roundel_context* context, int rank, const char** host_name);
roundel_status roundel_binding_hint(const roundel_context* context, const char** hint);
/* Its strings live until this thread calls it again. */
roundel_status roundel_context_activity(const roundel_context* context, roundel_activity* activity);

roundel_status roundel_select_gpu(const roundel_context* context);
roundel_status roundel_copy(roundel_context* context, const roundel_tensor* input,
                            const roundel_tensor* output);
roundel_status roundel_log(const roundel_context* context, roundel_log_level level,
                           const char* message);

/* Buffers */

/* Zeroed memory for zero-copy allreduces. It is aligned to 256 bytes, and may outlive its context.
 * Creating it is collective, with equal arguments, and destroying it is not. */
typedef struct roundel_buffer roundel_buffer;

roundel_status roundel_buffer_create(roundel_context* context, size_t bytes, roundel_memory memory,
                                     roundel_buffer** buffer);
roundel_status roundel_buffer_data(const roundel_buffer* buffer, void** data);
roundel_status roundel_buffer_destroy(roundel_buffer* buffer);

/* Results and asynchronous operations */

/* What gather, allgather, reduce_scatter, alltoall and allreduce_sparse return. The pointers that
 * it gives live until it is destroyed. */
typedef struct roundel_rows roundel_rows;

roundel_status roundel_rows_tensor(const roundel_rows* rows, roundel_tensor* tensor);
roundel_status roundel_rows_splits(const roundel_rows* rows, const int64_t** splits, size_t* count);
/* Only the result of allreduce_sparse has indices. */
roundel_status roundel_rows_indices(const roundel_rows* rows, const int64_t** indices,
                                    size_t* count);
roundel_status roundel_rows_destroy(roundel_rows* rows);

typedef struct roundel_work roundel_work;

roundel_status roundel_work_done(roundel_work* work, bool* done);
/* `rows` receives the result of an operation that has one, and is null otherwise. */
roundel_status roundel_work_wait(roundel_work* work, roundel_rows** rows);
roundel_status roundel_work_wait_on_stream(roundel_work* work, void* stream, roundel_rows** rows);
/* Returns after about `limit_ms`, and never with the operation's error: a later wait gives that. */
roundel_status roundel_work_wait_for(roundel_work* work, int64_t limit_ms, bool until_queued,
                                     bool* done);
/* During the callback, roundel_last_error() gives the text of a `status` that is an error. */
roundel_status roundel_work_on_done(roundel_work* work,
                                    void (*callback)(roundel_status status, void* data),
                                    void* data);
roundel_status roundel_work_source(roundel_work* work, int* source);
/* If nobody has waited for the operation, waits and returns its status. Always frees the handle. */
roundel_status roundel_work_destroy(roundel_work* work);

/* Collectives */

/* A null `output` reduces `input` in place. */
roundel_status roundel_allreduce(roundel_context* context, const roundel_tensor* input,
                                 const roundel_tensor* output, const roundel_reduce_options* how,
                                 const char* name);
roundel_status roundel_allreduce_async(roundel_context* context, const roundel_tensor* input,
                                       const roundel_tensor* output,
                                       const roundel_reduce_options* how, const char* name,
                                       roundel_work** work);

roundel_status roundel_allreduce_group(roundel_context* context, const roundel_tensor* tensors,
                                       size_t count, const roundel_reduce_options* how,
                                       const char* name);
roundel_status roundel_allreduce_group_async(roundel_context* context,
                                             const roundel_tensor* tensors, size_t count,
                                             const roundel_reduce_options* how, const char* name,
                                             roundel_work** work);

roundel_status roundel_allreduce_sparse(roundel_context* context, const int64_t* indices,
                                        size_t count, const roundel_tensor* input,
                                        roundel_reduction reduction, const char* name,
                                        roundel_rows** rows);
roundel_status roundel_allreduce_sparse_async(roundel_context* context, const int64_t* indices,
                                              size_t count, const roundel_tensor* input,
                                              roundel_reduction reduction, const char* name,
                                              roundel_work** work);

roundel_status roundel_broadcast(roundel_context* context, const roundel_tensor* tensor, int root,
                                 const char* name);
roundel_status roundel_broadcast_async(roundel_context* context, const roundel_tensor* tensor,
                                       int root, const char* name, roundel_work** work);

roundel_status roundel_broadcast_group(roundel_context* context, const roundel_tensor* tensors,
                                       size_t count, int root, const char* name);
roundel_status roundel_broadcast_group_async(roundel_context* context,
                                             const roundel_tensor* tensors, size_t count, int root,
                                             const char* name, roundel_work** work);

/* Only the root's `bytes` are read. Every rank gets a copy, with a null character after its end,
 * and releases it with free(). */
roundel_status roundel_broadcast_bytes(roundel_context* context, const void* bytes, size_t size,
                                       int root, const char* name, char** copy, size_t* copy_size);

/* For the next three a null `output` has the library allocate the result. With an `output`, `rows`
 * may be null. */
roundel_status roundel_allgather(roundel_context* context, const roundel_tensor* input,
                                 const roundel_tensor* output, const char* name,
                                 roundel_rows** rows);
roundel_status roundel_allgather_async(roundel_context* context, const roundel_tensor* input,
                                       const roundel_tensor* output, const char* name,
                                       roundel_work** work);

roundel_status roundel_reduce_scatter(roundel_context* context, const roundel_tensor* input,
                                      const roundel_tensor* output,
                                      const roundel_reduce_options* how, const char* name,
                                      roundel_rows** rows);
roundel_status roundel_reduce_scatter_async(roundel_context* context, const roundel_tensor* input,
                                            const roundel_tensor* output,
                                            const roundel_reduce_options* how, const char* name,
                                            roundel_work** work);

/* No splits (null and 0) means equal shares. */
roundel_status roundel_alltoall(roundel_context* context, const roundel_tensor* input,
                                const roundel_tensor* output, const int64_t* splits, size_t count,
                                const char* name, roundel_rows** rows);
roundel_status roundel_alltoall_async(roundel_context* context, const roundel_tensor* input,
                                      const roundel_tensor* output, const int64_t* splits,
                                      size_t count, const char* name, roundel_work** work);

roundel_status roundel_reduce(roundel_context* context, const roundel_tensor* tensor, int root,
                              const roundel_reduce_options* how, const char* name);
roundel_status roundel_reduce_async(roundel_context* context, const roundel_tensor* tensor,
                                    int root, const roundel_reduce_options* how, const char* name,
                                    roundel_work** work);

/* As for allgather, but `output` must be null on the other ranks, and `rows` may be there too. */
roundel_status roundel_gather(roundel_context* context, const roundel_tensor* input,
                              const roundel_tensor* output, int root, const char* name,
                              roundel_rows** rows);
roundel_status roundel_gather_async(roundel_context* context, const roundel_tensor* input,
                                    const roundel_tensor* output, int root, const char* name,
                                    roundel_work** work);

/* `input` is null on the other ranks. */
roundel_status roundel_scatter(roundel_context* context, const roundel_tensor* input,
                               const roundel_tensor* output, int root, const char* name);
roundel_status roundel_scatter_async(roundel_context* context, const roundel_tensor* input,
                                     const roundel_tensor* output, int root, const char* name,
                                     roundel_work** work);

roundel_status roundel_barrier(roundel_context* context, const char* name);
roundel_status roundel_barrier_async(roundel_context* context, const char* name,
                                     roundel_work** work);

/* `last_rank` may be null. */
roundel_status roundel_join(roundel_context* context, int* last_rank);

/* Point to point */

enum { ROUNDEL_ANY_RANK = -1 };

roundel_status roundel_send(roundel_context* context, const roundel_tensor* tensor, int destination,
                            int tag);
roundel_status roundel_send_async(roundel_context* context, const roundel_tensor* tensor,
                                  int destination, int tag, roundel_work** work);

/* `source` may be ROUNDEL_ANY_RANK. roundel_work_source() then says who sent the message. */
roundel_status roundel_recv(roundel_context* context, const roundel_tensor* tensor, int source,
                            int tag);
roundel_status roundel_recv_async(roundel_context* context, const roundel_tensor* tensor,
                                  int source, int tag, roundel_work** work);

/* Gradients */

typedef struct roundel_gradient_spec {
  size_t struct_size;
  const char* name;
  roundel_data_type type;
  size_t dimensions;
  const int64_t* shape;
  bool exact;
} roundel_gradient_spec;

/* ROUNDEL_GRADIENT("w", ROUNDEL_FLOAT32, 784, 10) */
#ifndef __cplusplus
#define ROUNDEL_GRADIENT(gradient_name, element_type, ...)                                 \
  ((roundel_gradient_spec){sizeof(roundel_gradient_spec), (gradient_name), (element_type), \
                           sizeof((int64_t[]){__VA_ARGS__}) / sizeof(int64_t),             \
                           (const int64_t[]){__VA_ARGS__}, false})
#endif

typedef struct roundel_gradient_options {
  size_t struct_size;
  roundel_reduction reduction;
  roundel_memory memory;
  bool allow_unused;
  int32_t passes_per_step;
  roundel_compression compression;
  int32_t powersgd_rank;
  bool sharded;
} roundel_gradient_options;

roundel_status roundel_gradient_options_init(roundel_gradient_options* options, size_t struct_size);

typedef struct roundel_gradients roundel_gradients;

/* `options` may be null, for the defaults. A gradient's index is its place in `specs`. */
roundel_status roundel_gradients_create(roundel_context* context,
                                        const roundel_gradient_spec* specs, size_t count,
                                        const roundel_gradient_options* options,
                                        roundel_gradients** gradients);
roundel_status roundel_gradients_destroy(roundel_gradients* gradients);

roundel_status roundel_gradients_count(const roundel_gradients* gradients, size_t* count);
roundel_status roundel_gradients_bucket_count(const roundel_gradients* gradients, size_t* count);
roundel_status roundel_gradients_index_of(const roundel_gradients* gradients,
                                          const char* gradient_name, size_t* index);
/* The pointers that these two give live as long as the gradients. */
roundel_status roundel_gradients_spec(const roundel_gradients* gradients, size_t index,
                                      roundel_gradient_spec* spec);
roundel_status roundel_gradients_tensor(const roundel_gradients* gradients, size_t index,
                                        roundel_tensor* tensor);

/* `stream` is null for host memory. */
roundel_status roundel_gradients_ready(roundel_gradients* gradients, size_t index, void* stream);
/* `step_ended` may be null. It becomes false after a pass that is not the step's last. */
roundel_status roundel_gradients_wait(roundel_gradients* gradients, bool* step_ended);
roundel_status roundel_gradients_wait_on_stream(roundel_gradients* gradients, void* stream,
                                                bool* step_ended);
roundel_status roundel_gradients_used(const roundel_gradients* gradients, size_t index, bool* used);
roundel_status roundel_gradients_zero(roundel_gradients* gradients, void* stream);
roundel_status roundel_gradients_set_passes_per_step(roundel_gradients* gradients, int passes);
roundel_status roundel_gradients_set_weight(roundel_gradients* gradients, double weight);

typedef struct roundel_gradient_shard {
  size_t struct_size;
  size_t gradient;
  size_t begin;
  size_t count;
} roundel_gradient_shard;

roundel_status roundel_gradients_shard_count(const roundel_gradients* gradients, size_t* count);
roundel_status roundel_gradients_shard(const roundel_gradients* gradients, size_t index,
                                       roundel_gradient_shard* shard);
roundel_status roundel_gradients_gather(roundel_gradients* gradients, const roundel_tensor* tensors,
                                        size_t count);
roundel_status roundel_gradients_gather_on_stream(roundel_gradients* gradients,
                                                  const roundel_tensor* tensors, size_t count,
                                                  void* stream);
/* `values` lies in the gradients' kind of memory, and `count` is the number of floats. */
roundel_status roundel_gradients_compression_state(const roundel_gradients* gradients,
                                                   float** values, size_t* count);

/* Training helpers */

roundel_status roundel_broadcast_state(roundel_context* context, const char* const* names,
                                       const roundel_tensor* tensors, size_t count, int root);
roundel_status roundel_check_replicas(roundel_context* context, const char* const* names,
                                      const roundel_tensor* tensors, size_t count);

typedef struct roundel_local_sgd roundel_local_sgd;

roundel_status roundel_local_sgd_create(roundel_context* context, const roundel_tensor* weights,
                                        size_t count, int period, int64_t steps_done,
                                        roundel_local_sgd** local);
roundel_status roundel_local_sgd_destroy(roundel_local_sgd* local);
/* `averaged` may be null. */
roundel_status roundel_local_sgd_step(roundel_local_sgd* local, bool* averaged);
roundel_status roundel_local_sgd_average(roundel_local_sgd* local);

typedef struct roundel_metric {
  size_t struct_size;
  const char* name;
  double value;
  double weight;
} roundel_metric;

/* Averaged metrics, sorted by name. The names that it gives live until it is destroyed. */
typedef struct roundel_metrics roundel_metrics;

roundel_status roundel_average_metrics(roundel_context* context, const roundel_metric* mine,
                                       size_t count, roundel_metrics** metrics);
roundel_status roundel_metrics_count(const roundel_metrics* metrics, size_t* count);
roundel_status roundel_metrics_at(const roundel_metrics* metrics, size_t index,
                                  roundel_metric* metric);
roundel_status roundel_metrics_find(const roundel_metrics* metrics, const char* metric_name,
                                    roundel_metric* metric);
roundel_status roundel_metrics_destroy(roundel_metrics* metrics);

typedef struct roundel_sampler_spec {
  size_t struct_size;
  int64_t samples;
  int64_t global_batch;
  int32_t rank;
  int32_t ranks;
  bool shuffle;
  uint64_t seed;
} roundel_sampler_spec;

typedef struct roundel_shard {
  size_t struct_size;
  const int64_t* indices; /* Valid until the sampler is asked for another shard. */
  size_t count;
  int64_t epoch;
  int64_t global_size;
} roundel_shard;

typedef struct roundel_sampler roundel_sampler;

roundel_status roundel_sampler_create(const roundel_sampler_spec* spec, roundel_sampler** sampler);
roundel_status roundel_sampler_steps_per_epoch(const roundel_sampler* sampler, int64_t* steps);
roundel_status roundel_sampler_shard(roundel_sampler* sampler, int64_t step, roundel_shard* shard);
roundel_status roundel_sampler_destroy(roundel_sampler* sampler);

/* The step profiler and the timeline */

typedef int32_t roundel_step_phase;
enum {
  ROUNDEL_PHASE_DATA = 0,
  ROUNDEL_PHASE_COMPUTE = 1,
  ROUNDEL_PHASE_EXCHANGE = 2,
  ROUNDEL_PHASE_UPDATE = 3,
  ROUNDEL_PHASE_OTHER = 4,
  ROUNDEL_PHASE_PAUSE = 5
};

typedef int32_t roundel_limit;
enum {
  ROUNDEL_LIMIT_NONE = 0,
  ROUNDEL_LIMIT_UNKNOWN = 1,
  ROUNDEL_LIMIT_SLOW_RANK = 2,
  ROUNDEL_LIMIT_LOADER = 3,
  ROUNDEL_LIMIT_LINK = 4,
  ROUNDEL_LIMIT_SMALL_BATCH = 5,
  ROUNDEL_LIMIT_CORES = 6
};

/* Its pointers live until the profiler gathers again or is destroyed. */
typedef struct roundel_verdict {
  size_t struct_size;
  roundel_limit limit;
  const char* text;
  const int* ranks;
  size_t rank_count;
} roundel_verdict;

/* Times are mean seconds a step. */
typedef struct roundel_rank_figures {
  size_t struct_size;
  int64_t steps;
  double data;
  double compute;
  double exchange;
  double wait;
  double update;
  double wall;
  double bytes;
  double transfer;
  double core_share;
  double busy_cores;
} roundel_rank_figures;

typedef struct roundel_profiler roundel_profiler;

roundel_status roundel_profiler_create(roundel_context* context, int warm_up_steps,
                                       roundel_profiler** profiler);
roundel_status roundel_profiler_end_phase(roundel_profiler* profiler, roundel_step_phase phase);
roundel_status roundel_profiler_add(roundel_profiler* profiler, roundel_step_phase phase,
                                    double seconds);
roundel_status roundel_profiler_end_step(roundel_profiler* profiler);
/* Of `traffic`, which is what the step added to any contexts' statistics, it reads `bytes` and
 * `transfer_time_ns`. */
roundel_status roundel_profiler_end_step_with(roundel_profiler* profiler,
                                              const roundel_statistics* traffic);
roundel_status roundel_profiler_gather(roundel_profiler* profiler, roundel_verdict* verdict);
/* Gives any rank's figures, as they were last gathered. */
roundel_status roundel_profiler_figures(const roundel_profiler* profiler, int rank,
                                        roundel_rank_figures* figures);
roundel_status roundel_profiler_destroy(roundel_profiler* profiler);

/* Reads the clock that roundel_add_span() takes its times from. */
int64_t roundel_clock_ns(void);
/* These two are collective. Only rank 0's `path` counts, and the other ranks' may be null. */
roundel_status roundel_start_timeline(roundel_context* context, const char* path);
roundel_status roundel_stop_timeline(roundel_context* context);
roundel_status roundel_records_timeline(const roundel_context* context, bool* records);
/* `track` may be null, for the default. */
roundel_status roundel_add_span(const roundel_context* context, const char* span_name,
                                int64_t begin_ns, int64_t end_ns, const char* track);

#pragma GCC visibility pop
#ifdef __cplusplus
}

/* C++ has no compound literals, and a temporary would end with its statement. So there each use of
 * a macro has a variable of its own in each thread, which holds until that use runs again. */
extern "C++" {
#include <mutex>
#include <set>
#include <vector>

namespace roundel {
namespace c_macros {

/* Each distinct shape is stored once and never freed, so a copy of a struct stays valid. */
inline const std::vector<int64_t>& keep_shape(const std::vector<int64_t>& shape) {
  static std::mutex mutex;
  static auto* const shapes = new std::set<std::vector<int64_t>>;
  const std::lock_guard<std::mutex> lock(mutex);
  return *shapes->insert(shape).first;
}

template <class... Sizes>
roundel_tensor tensor(void* data, roundel_data_type type, Sizes... sizes) {
  const std::vector<int64_t>& shape = keep_shape({static_cast<int64_t>(sizes)...});
  return {sizeof(roundel_tensor), data,         type,   ROUNDEL_MEMORY_HOST,
          shape.size(),           shape.data(), nullptr};
}

inline roundel_reduce_options reduce(roundel_reduction how) {
  return {sizeof(roundel_reduce_options), how, 1, 1, 1, ROUNDEL_COMPRESSION_NONE};
}

template <class... Sizes>
roundel_gradient_spec gradient(const char* name, roundel_data_type type, Sizes... sizes) {
  const std::vector<int64_t>& shape = keep_shape({static_cast<int64_t>(sizes)...});
  return {sizeof(roundel_gradient_spec), name, type, shape.size(), shape.data(), false};
}

}  // namespace c_macros
}  // namespace roundel
}

#define ROUNDEL_LITERAL(Struct, value)          \
  ([](const Struct& roundel_value) -> Struct& { \
    static thread_local Struct roundel_kept;    \
    return roundel_kept = roundel_value;        \
  }(value))
#define ROUNDEL_TENSOR(elements, element_type, ...) \
  ROUNDEL_LITERAL(roundel_tensor,                   \
                  ::roundel::c_macros::tensor((void*)(elements), element_type, __VA_ARGS__))
#define ROUNDEL_REDUCE(how) \
  ROUNDEL_LITERAL(roundel_reduce_options, ::roundel::c_macros::reduce(how))
#define ROUNDEL_GRADIENT(gradient_name, element_type, ...) \
  ROUNDEL_LITERAL(roundel_gradient_spec,                   \
                  ::roundel::c_macros::gradient(gradient_name, element_type, __VA_ARGS__))
#endif

#endif
