/* Names everything in roundel/roundel.h of release 0.1.0, and checks the results. For two ranks. */
#include <roundel/roundel.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check((condition), #condition)
#define OK(call) check((call) == ROUNDEL_OK, #call)
#define FLOATS(array) (&ROUNDEL_TENSOR(array, ROUNDEL_FLOAT32, sizeof(array) / sizeof *(array)))
#define COUNT_FROM_ZERO(type, ...) \
  CHECK(count_from_zero((type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)))

static void check(bool holds, const char* text) {
  if (holds) return;
  fprintf(stderr, "not true: %s\nlast error: %s\n", text, roundel_last_error());
  _Exit(1);
}

static bool count_from_zero(const int32_t* values, size_t count) {
  for (size_t index = 0; index < count; ++index) {
    if (values[index] != (int32_t)index) return false;
  }
  return true;
}

static void use_constants(void) {
  COUNT_FROM_ZERO(roundel_status, ROUNDEL_OK, ROUNDEL_ERROR_USAGE, ROUNDEL_ERROR_SETTING,
                  ROUNDEL_ERROR_MISMATCH, ROUNDEL_ERROR_COMMUNICATION, ROUNDEL_ERROR_OUT_OF_MEMORY,
                  ROUNDEL_ERROR_OTHER);
  COUNT_FROM_ZERO(roundel_data_type, ROUNDEL_BOOL, ROUNDEL_INT8, ROUNDEL_UINT8, ROUNDEL_INT16,
                  ROUNDEL_UINT16, ROUNDEL_INT32, ROUNDEL_UINT32, ROUNDEL_INT64, ROUNDEL_UINT64,
                  ROUNDEL_FLOAT16, ROUNDEL_BFLOAT16, ROUNDEL_FLOAT32, ROUNDEL_FLOAT64);
  COUNT_FROM_ZERO(roundel_memory, ROUNDEL_MEMORY_HOST, ROUNDEL_MEMORY_DEVICE);
  COUNT_FROM_ZERO(roundel_reduction, ROUNDEL_SUM, ROUNDEL_AVERAGE, ROUNDEL_MIN, ROUNDEL_MAX,
                  ROUNDEL_PRODUCT, ROUNDEL_WEIGHTED_AVERAGE, ROUNDEL_ADASUM);
  COUNT_FROM_ZERO(roundel_compression, ROUNDEL_COMPRESSION_NONE, ROUNDEL_COMPRESSION_FLOAT16,
                  ROUNDEL_COMPRESSION_BFLOAT16, ROUNDEL_COMPRESSION_POWERSGD);
  COUNT_FROM_ZERO(roundel_log_level, ROUNDEL_LOG_TRACE, ROUNDEL_LOG_DEBUG, ROUNDEL_LOG_INFO,
                  ROUNDEL_LOG_WARNING, ROUNDEL_LOG_ERROR, ROUNDEL_LOG_OFF);
  COUNT_FROM_ZERO(roundel_device_choice, ROUNDEL_DEVICE_CPU, ROUNDEL_DEVICE_AUTOMATIC,
                  ROUNDEL_DEVICE_CUDA);
  COUNT_FROM_ZERO(roundel_gpu_path, ROUNDEL_GPU_PATH_AUTOMATIC, ROUNDEL_GPU_PATH_NCCL,
                  ROUNDEL_GPU_PATH_NCCL_AND_MPI, ROUNDEL_GPU_PATH_MPI);
  COUNT_FROM_ZERO(roundel_algorithm, ROUNDEL_ALGORITHM_DIRECT, ROUNDEL_ALGORITHM_MPI);
  COUNT_FROM_ZERO(roundel_step_phase, ROUNDEL_PHASE_DATA, ROUNDEL_PHASE_COMPUTE,
                  ROUNDEL_PHASE_EXCHANGE, ROUNDEL_PHASE_UPDATE, ROUNDEL_PHASE_OTHER,
                  ROUNDEL_PHASE_PAUSE);
  COUNT_FROM_ZERO(roundel_limit, ROUNDEL_LIMIT_NONE, ROUNDEL_LIMIT_UNKNOWN, ROUNDEL_LIMIT_SLOW_RANK,
                  ROUNDEL_LIMIT_LOADER, ROUNDEL_LIMIT_LINK, ROUNDEL_LIMIT_SMALL_BATCH,
                  ROUNDEL_LIMIT_CORES);
  size_t bytes = 0;
  OK(roundel_size_of(ROUNDEL_BFLOAT16, &bytes));
  CHECK(bytes == 2 && strchr(roundel_version(), '.') != NULL);
}

static void on_failure(const roundel_failure* failure, void* data) {
  CHECK(failure->struct_size >= sizeof *failure && data == NULL && !failure->found_here);
  fprintf(stderr, "%s\n", failure->lost_host_count > 0 ? failure->lost_hosts[0] : failure->message);
}

static roundel_options options_of_the_job(void) {
  roundel_options options;
  OK(roundel_options_init(&options, sizeof options));
  CHECK(options.struct_size == sizeof options && options.fusion_threshold == 32 << 20);
  CHECK(options.stall_warning_ms == 60000 && options.timeout_ms == 1800000);
  CHECK(options.dead_after_ms == 30000 && options.log_level == ROUNDEL_LOG_INFO);
  CHECK(options.device == ROUNDEL_DEVICE_CPU && options.gpu == -1);
  CHECK(options.gpu_path == ROUNDEL_GPU_PATH_AUTOMATIC && options.shared_memory);
  CHECK(!options.share_gpus && options.cuda_aware_mpi && options.heartbeats);
  CHECK(options.timeline_limit == 64 << 20 && options.algorithm == ROUNDEL_ALGORITHM_DIRECT);
  CHECK(!options.autotune);
  options.host_name = "here";
  options.on_failure = on_failure;
  options.on_failure_data = NULL;
  options.timeline = NULL;
  return options;
}

static void use_placement(roundel_context* context) {
  roundel_placement place = {.struct_size = sizeof place};
  OK(roundel_context_placement(context, &place));
  CHECK(place.rank == roundel_rank(context) && place.size == 2 && roundel_size(context) == 2);
  CHECK(place.local_rank == place.rank && place.local_size == 2 && place.nodes == 1);
  CHECK(place.gpu == -1 && place.gpu_path == ROUNDEL_GPU_PATH_AUTOMATIC && place.core_share > 0);
  roundel_options options = {.struct_size = sizeof options};
  OK(roundel_context_options(context, &options));
  const char* text = NULL;
  OK(roundel_host_name(context, 1, &text));
  CHECK(strcmp(text, "here") == 0 && strcmp(options.host_name, "here") == 0);
  OK(roundel_binding_hint(context, &text));
  OK(roundel_log(context, ROUNDEL_LOG_DEBUG, text));
  OK(roundel_select_gpu(context));
  bool records = true;
  OK(roundel_records_timeline(context, &records));
  CHECK(!records);
  const int64_t now = roundel_clock_ns();
  OK(roundel_add_span(context, "span", now, now, NULL));
}

/* Waits for an operation and frees its handle. */
static void finish(roundel_work* work, roundel_rows** rows) {
  bool done = false;
  OK(roundel_work_wait(work, rows));
  OK(roundel_work_done(work, &done));
  CHECK(done);
  OK(roundel_work_destroy(work));
}

/* Frees a result of one dimension, and returns its last element. */
static float last_of(roundel_rows* rows) {
  roundel_tensor tensor = {.struct_size = sizeof tensor};
  OK(roundel_rows_tensor(rows, &tensor));
  CHECK(tensor.type == ROUNDEL_FLOAT32 && tensor.memory == ROUNDEL_MEMORY_HOST);
  CHECK(tensor.dimensions == 1 && tensor.stream == NULL);
  const float last = ((const float*)tensor.data)[tensor.shape[0] - 1];
  OK(roundel_rows_destroy(rows));
  return last;
}

static void use_allreduce(roundel_context* context) {
  const roundel_reduce_options sum = ROUNDEL_REDUCE(ROUNDEL_SUM);
  CHECK(sum.reduction == ROUNDEL_SUM && sum.compression == ROUNDEL_COMPRESSION_NONE);
  CHECK(sum.prescale == 1 && sum.postscale == 1 && sum.weight == 1);
  float a[] = {1}, b[] = {0};
  roundel_work* work = NULL;
  OK(roundel_allreduce(context, FLOATS(a), NULL, &sum, NULL));
  OK(roundel_allreduce_async(context, FLOATS(a), FLOATS(b), &sum, "a", &work));
  finish(work, NULL);
  OK(roundel_allreduce_group(context, FLOATS(b), 1, &sum, NULL));
  OK(roundel_allreduce_group_async(context, FLOATS(b), 1, &sum, NULL, &work));
  OK(roundel_work_wait_on_stream(work, NULL, NULL));
  OK(roundel_work_destroy(work));
  CHECK(a[0] == 2 && b[0] == 16);

  const int64_t index = 5;
  const int64_t* indices = NULL;
  size_t count = 0;
  roundel_rows* rows = NULL;
  OK(roundel_allreduce_sparse(context, &index, 1, FLOATS(a), ROUNDEL_SUM, NULL, &rows));
  OK(roundel_rows_indices(rows, &indices, &count));
  CHECK(count == 1 && indices[0] == 5 && last_of(rows) == 4);
  OK(roundel_allreduce_sparse_async(context, &index, 1, FLOATS(a), ROUNDEL_AVERAGE, NULL, &work));
  finish(work, &rows);
  CHECK(last_of(rows) == 2);
}

static void use_other_collectives(roundel_context* context) {
  const float mine = (float)roundel_rank(context);
  float a[] = {mine}, b[] = {mine}, c[] = {mine}, d[] = {mine}, pair[] = {mine, mine};
  const roundel_reduce_options max = ROUNDEL_REDUCE(ROUNDEL_MAX);
  roundel_work* work = NULL;
  roundel_rows* rows = NULL;
  const int64_t* splits = NULL;
  size_t count = 0;
  OK(roundel_allgather(context, FLOATS(a), NULL, NULL, &rows));
  OK(roundel_rows_splits(rows, &splits, &count));
  CHECK(count == 2 && splits[1] == 1 && last_of(rows) == 1);
  OK(roundel_allgather_async(context, FLOATS(a), NULL, NULL, &work));
  finish(work, &rows);
  CHECK(last_of(rows) == 1);
  OK(roundel_reduce_scatter(context, FLOATS(pair), NULL, &max, NULL, &rows));
  CHECK(last_of(rows) == 1);
  OK(roundel_reduce_scatter_async(context, FLOATS(pair), NULL, &max, NULL, &work));
  finish(work, &rows);
  CHECK(last_of(rows) == 1);
  OK(roundel_alltoall(context, FLOATS(pair), NULL, NULL, 0, NULL, &rows));
  CHECK(last_of(rows) == 1);
  OK(roundel_alltoall_async(context, FLOATS(pair), NULL, (int64_t[]){1, 1}, 2, NULL, &work));
  finish(work, &rows);
  CHECK(last_of(rows) == 1);

  OK(roundel_broadcast(context, FLOATS(a), 1, NULL));
  OK(roundel_broadcast_async(context, FLOATS(b), 1, NULL, &work));
  finish(work, NULL);
  OK(roundel_broadcast_group(context, FLOATS(c), 1, 1, NULL));
  OK(roundel_broadcast_group_async(context, FLOATS(d), 1, 1, NULL, &work));
  finish(work, NULL);
  CHECK(a[0] + b[0] + c[0] + d[0] == 4);
  char* copy = NULL;
  OK(roundel_broadcast_bytes(context, mine > 0 ? "one" : "nil", 3, 1, NULL, &copy, &count));
  CHECK(count == 3 && strcmp(copy, "one") == 0);
  free(copy);
  a[0] = 7;
  OK(roundel_copy(context, FLOATS(a), FLOATS(b)));
  CHECK(b[0] == 7);
  OK(roundel_barrier(context, NULL));
  OK(roundel_barrier_async(context, "barrier", &work));
  finish(work, NULL);
  OK(roundel_join(context, NULL));

  roundel_statistics totals = {.struct_size = sizeof totals};
  OK(roundel_context_statistics(context, &totals));
  CHECK(totals.operations > 0 && totals.transfers > 0 && totals.rounds > 0 && totals.bytes > 0);
  CHECK(totals.transfer_time_ns > 0);
  roundel_activity activity = {.struct_size = sizeof activity};
  OK(roundel_context_activity(context, &activity));
  CHECK(activity.launched == activity.completed);
  CHECK(strcmp(activity.last_launched, activity.last_completed) == 0);
}

static void use_gradients(roundel_context* context) {
  roundel_gradient_options options;
  OK(roundel_gradient_options_init(&options, sizeof options));
  CHECK(options.reduction == ROUNDEL_AVERAGE && options.memory == ROUNDEL_MEMORY_HOST);
  CHECK(!options.allow_unused && options.passes_per_step == 1 && !options.sharded);
  CHECK(options.compression == ROUNDEL_COMPRESSION_NONE && options.powersgd_rank == 2);
  options.reduction = ROUNDEL_WEIGHTED_AVERAGE;
  roundel_gradients* gradients = NULL;
  OK(roundel_gradients_create(context, &ROUNDEL_GRADIENT("w", ROUNDEL_FLOAT32, 2), 1, &options,
                              &gradients));
  size_t count = 0, buckets = 0, index = 1;
  OK(roundel_gradients_count(gradients, &count));
  OK(roundel_gradients_bucket_count(gradients, &buckets));
  OK(roundel_gradients_index_of(gradients, "w", &index));
  CHECK(count == 1 && buckets == 1 && index == 0);
  roundel_gradient_spec spec = {.struct_size = sizeof spec};
  OK(roundel_gradients_spec(gradients, 0, &spec));
  CHECK(strcmp(spec.name, "w") == 0 && spec.type == ROUNDEL_FLOAT32 && !spec.exact);
  CHECK(spec.dimensions == 1 && spec.shape[0] == 2);

  roundel_tensor tensor = {.struct_size = sizeof tensor};
  OK(roundel_gradients_tensor(gradients, 0, &tensor));
  float* values = tensor.data;
  values[0] = (float)roundel_rank(context);
  bool ended = true, used = false;
  OK(roundel_gradients_set_passes_per_step(gradients, 2));
  OK(roundel_gradients_set_weight(gradients, 1));
  OK(roundel_gradients_ready(gradients, 0, NULL));
  OK(roundel_gradients_wait(gradients, &ended));
  CHECK(!ended);
  OK(roundel_gradients_ready(gradients, 0, NULL));
  OK(roundel_gradients_wait_on_stream(gradients, NULL, &ended));
  OK(roundel_gradients_used(gradients, 0, &used));
  CHECK(ended && used && values[0] == 0.5F);
  OK(roundel_gradients_zero(gradients, NULL));

  roundel_gradient_shard shard = {.struct_size = sizeof shard};
  OK(roundel_gradients_shard_count(gradients, &count));
  OK(roundel_gradients_shard(gradients, 0, &shard));
  CHECK(count == 1 && shard.gradient == 0 && shard.begin == 0 && shard.count == 2);
  OK(roundel_gradients_gather(gradients, &tensor, 1));
  OK(roundel_gradients_gather_on_stream(gradients, &tensor, 1, NULL));
  OK(roundel_gradients_compression_state(gradients, &values, &count));
  CHECK(count == 0);
  OK(roundel_gradients_destroy(gradients));
}

static void use_training_helpers(roundel_context* context) {
  const int rank = roundel_rank(context);
  float weights[] = {(float)rank};
  const char* name = "weights";
  CHECK(roundel_check_replicas(context, &name, FLOATS(weights), 1) == ROUNDEL_ERROR_MISMATCH);
  roundel_local_sgd* local = NULL;
  bool averaged = false;
  OK(roundel_local_sgd_create(context, FLOATS(weights), 1, 2, 1, &local));
  OK(roundel_local_sgd_step(local, &averaged));
  CHECK(averaged && weights[0] == 0.5F);
  OK(roundel_local_sgd_average(local));
  OK(roundel_local_sgd_destroy(local));
  weights[0] = (float)rank;
  OK(roundel_broadcast_state(context, &name, FLOATS(weights), 1, 1));
  CHECK(weights[0] == 1);

  roundel_metric metric = {sizeof metric, "loss", 4.0 * rank, 1.0 + 2 * rank};
  roundel_metrics* metrics = NULL;
  size_t count = 0;
  OK(roundel_average_metrics(context, &metric, 1, &metrics));
  OK(roundel_metrics_count(metrics, &count));
  OK(roundel_metrics_at(metrics, 0, &metric));
  CHECK(count == 1 && strcmp(metric.name, "loss") == 0);
  OK(roundel_metrics_find(metrics, "loss", &metric));
  CHECK(metric.value == 3 && metric.weight == 4);
  OK(roundel_metrics_destroy(metrics));
}

static void use_sampler(void) {
  const roundel_sampler_spec spec = {.struct_size = sizeof spec,
                                     .samples = 10,
                                     .global_batch = 4,
                                     .rank = 1,
                                     .ranks = 2,
                                     .shuffle = false,
                                     .seed = 7};
  roundel_sampler* sampler = NULL;
  int64_t steps = 0;
  roundel_shard shard = {.struct_size = sizeof shard};
  OK(roundel_sampler_create(&spec, &sampler));
  OK(roundel_sampler_steps_per_epoch(sampler, &steps));
  OK(roundel_sampler_shard(sampler, 4, &shard));
  CHECK(steps == 3 && shard.count == 2 && shard.indices[0] == 6);
  CHECK(shard.epoch == 1 && shard.global_size == 4);
  OK(roundel_sampler_destroy(sampler));
}

static void use_profiler(roundel_context* context) {
  roundel_profiler* profiler = NULL;
  OK(roundel_profiler_create(context, 0, &profiler));
  OK(roundel_profiler_end_phase(profiler, ROUNDEL_PHASE_PAUSE));
  OK(roundel_profiler_add(profiler, ROUNDEL_PHASE_COMPUTE, 2));
  OK(roundel_profiler_end_step(profiler));
  roundel_verdict verdict = {.struct_size = sizeof verdict};
  OK(roundel_profiler_gather(profiler, &verdict));
  CHECK(verdict.limit != ROUNDEL_LIMIT_SLOW_RANK && verdict.text[0] != '\0');
  CHECK(verdict.rank_count == 0 || verdict.ranks[0] < 2);
  roundel_rank_figures figures = {.struct_size = sizeof figures};
  OK(roundel_profiler_figures(profiler, 1, &figures));
  CHECK(figures.steps == 1 && figures.compute == 2 && figures.wall >= 0);
  CHECK(figures.data + figures.exchange + figures.wait + figures.update == 0);
  CHECK(figures.bytes + figures.transfer == 0 && figures.core_share > 0 && figures.busy_cores >= 0);
  OK(roundel_profiler_destroy(profiler));
}

static void use_other_contexts(roundel_context* context) {
  roundel_context* other = NULL;
  OK(roundel_context_create_on(MPI_COMM_SELF, NULL, &other));
  CHECK(roundel_size(other) == 1);
  OK(roundel_context_destroy(other));
  OK(roundel_subset(context, (int[]){1}, 1, &other));
  CHECK((other != NULL) == (roundel_rank(context) == 1));
  if (other == NULL) return;
  OK(roundel_abort(other, "on purpose"));
  CHECK(roundel_barrier(other, NULL) == ROUNDEL_ERROR_COMMUNICATION);
  roundel_context_destroy(other);
}

int main(void) {
  int thread_level = 0;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &thread_level);
  use_constants();
  use_sampler();
  const roundel_options options = options_of_the_job();
  roundel_context* context = NULL;
  OK(roundel_context_create(&options, &context));
  use_placement(context);
  use_allreduce(context);
  use_other_collectives(context);
  use_gradients(context);
  use_training_helpers(context);
  use_profiler(context);
  use_other_contexts(context);
  OK(roundel_close(context));
  OK(roundel_context_destroy(context));
  return MPI_Finalize();
}
