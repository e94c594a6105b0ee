/* Calls every function of the C API, from C99, on 3 ranks. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "roundel/roundel.h"

static int rank;
static roundel_context* job;

static void expect(bool holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "rank %d, line %d: %s\nlast error: %s\n", rank, line, text, roundel_last_error());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

static bool failed_with(roundel_status status, roundel_status expected, const char* text) {
  return status == expected && strstr(roundel_last_error(), text) != NULL;
}

#define EXPECT(condition) expect(condition, #condition, __LINE__)
#define OK(call) expect((call) == ROUNDEL_OK, #call, __LINE__)
#define FAILS(call, status, text) expect(failed_with(call, status, text), #call, __LINE__)
#define REFUSED(call, text) FAILS(call, ROUNDEL_ERROR_USAGE, text)
#define INTS(data, ...) (&ROUNDEL_TENSOR(data, ROUNDEL_INT32, __VA_ARGS__))
#define SUM (&ROUNDEL_REDUCE(ROUNDEL_SUM))

static void finish(roundel_work* work, roundel_rows** rows) {
  bool done = false;
  OK(rank == 1 ? roundel_work_wait_on_stream(work, NULL, rows) : roundel_work_wait(work, rows));
  OK(roundel_work_done(work, &done));
  EXPECT(done);
  OK(roundel_work_destroy(work));
}

/* Also destroys the rows. */
static bool rows_are(roundel_rows* rows, const int32_t* values, int64_t count,
                     int64_t first_split) {
  roundel_tensor tensor = {.struct_size = sizeof tensor};
  const int64_t* splits = NULL;
  size_t ranks = 0;
  OK(roundel_rows_tensor(rows, &tensor));
  OK(roundel_rows_splits(rows, &splits, &ranks));
  const bool equal = tensor.type == ROUNDEL_INT32 && tensor.dimensions == 1 &&
                     tensor.shape[0] == count &&
                     memcmp(tensor.data, values, count * sizeof *values) == 0 &&
                     (first_split < 0 || (ranks == 3 && splits[0] == first_split));
  OK(roundel_rows_destroy(rows));
  return equal;
}

static void test_context(void) {
  roundel_placement place = {.struct_size = sizeof place};
  roundel_options options = {.struct_size = sizeof options};
  roundel_statistics totals = {.struct_size = sizeof totals};
  const char* host = NULL;
  size_t bytes = 0;
  int32_t copied = 0;
  EXPECT(roundel_rank(job) == rank && roundel_size(job) == 3);
  OK(roundel_context_placement(job, &place));
  EXPECT(place.rank == rank && place.size == 3 && place.nodes == 2 && place.gpu == -1);
  EXPECT(place.local_rank == rank % 2 && place.local_size == 2 - rank / 2 && place.core_share > 0);
  OK(roundel_context_options(job, &options));
  EXPECT(options.timeout_ms == 100000 && options.dead_after_ms == 30000 && options.shared_memory);
  OK(roundel_host_name(job, 2, &host));
  EXPECT(strcmp(host, "second") == 0);
  OK(roundel_broadcast(job, INTS(&copied, 1), 0, NULL));
  OK(roundel_context_statistics(job, &totals));
  EXPECT(totals.operations == 1 && totals.bytes == 4);
  roundel_activity activity = {.struct_size = sizeof activity};
  OK(roundel_context_activity(job, &activity));
  EXPECT(activity.launched == 1 && activity.completed == 1);
  EXPECT(strcmp(activity.last_completed, "unnamed broadcast") == 0);
  const char* hint = NULL;
  OK(roundel_binding_hint(job, &hint));
  EXPECT(*hint == '\0');
  OK(roundel_size_of(ROUNDEL_BFLOAT16, &bytes));
  EXPECT(bytes == 2 && strchr(roundel_version(), '.') != NULL);
  OK(roundel_copy(job, INTS(&place.size, 1), INTS(&copied, 1)));
  EXPECT(copied == 3);
  OK(roundel_select_gpu(job));
  OK(roundel_log(job, ROUNDEL_LOG_DEBUG, "not shown"));
}

static void test_reductions(void) {
  const int32_t expected[] = {9, 3, 2, 4, 24};
  for (roundel_reduction how = ROUNDEL_SUM; how <= ROUNDEL_PRODUCT; ++how) {
    int32_t value = rank + 2;
    OK(roundel_allreduce(job, INTS(&value, 1), NULL, &ROUNDEL_REDUCE(how), NULL));
    EXPECT(value == expected[how]);
  }
  const double input = 3.0 * rank;
  double output = 0;
  roundel_reduce_options weighted = ROUNDEL_REDUCE(ROUNDEL_WEIGHTED_AVERAGE);
  roundel_work* work = NULL;
  weighted.weight = rank == 2 ? 2 : 1;
  weighted.prescale = 2;
  weighted.postscale = 4;
  OK(roundel_allreduce_async(job, &ROUNDEL_TENSOR(&input, ROUNDEL_FLOAT64, 1),
                             &ROUNDEL_TENSOR(&output, ROUNDEL_FLOAT64, 1), &weighted, "w", &work));
  OK(roundel_work_destroy(work));
  EXPECT(output == 30 && input == 3.0 * rank);

  int32_t values[] = {1, 2, rank};
  const roundel_tensor group[] = {*INTS(values, 2, 1), *INTS(values + 2, 1)};
  OK(roundel_allreduce_group(job, group, 2, SUM, NULL));
  OK(roundel_allreduce_group_async(job, group, 2, SUM, NULL, &work));
  finish(work, NULL);
  EXPECT(values[0] == 9 && values[1] == 18 && values[2] == 9);
}

static void test_broadcasts(void) {
  int32_t values[] = {rank, rank, rank, rank};
  const roundel_tensor group[] = {*INTS(values + 2, 1), *INTS(values + 3, 1)};
  roundel_work* work = NULL;
  OK(roundel_broadcast(job, INTS(values, 1), 1, NULL));
  OK(roundel_broadcast_async(job, INTS(values + 1, 1), 2, NULL, &work));
  finish(work, NULL);
  OK(roundel_broadcast_group(job, group, 1, 1, NULL));
  OK(roundel_broadcast_group_async(job, group, 2, 2, NULL, &work));
  finish(work, NULL);
  EXPECT(values[0] == 1 && values[1] == 2 && values[2] == 1 && values[3] == 2);

  char* copy = NULL;
  size_t size = 0;
  OK(roundel_broadcast_bytes(job, rank == 1 ? "a\0b" : NULL, 3, 1, NULL, &copy, &size));
  EXPECT(size == 3 && memcmp(copy, "a\0b", 4) == 0);
  free(copy);
}

static void test_rows(bool async) {
  const int32_t mine[] = {rank, 10 + rank, 20 + rank, 30 + rank};
  const int64_t splits[] = {2, 1, 1};
  const int64_t index = rank == 0 ? 7 : 4;
  const int64_t* indices = NULL;
  size_t count = 0;
  roundel_rows* rows = NULL;
  roundel_work* work = NULL;

  OK(async ? roundel_allgather_async(job, INTS(mine, rank), NULL, "g", &work)
           : roundel_allgather(job, INTS(mine, rank), NULL, "g", &rows));
  if (async) finish(work, &rows);
  EXPECT(rows_are(rows, (int32_t[]){1, 2, 12}, 3, 0));

  OK(async ? roundel_reduce_scatter_async(job, INTS(mine, 4), NULL, SUM, NULL, &work)
           : roundel_reduce_scatter(job, INTS(mine, 4), NULL, SUM, NULL, &rows));
  if (async) finish(work, &rows);
  EXPECT(rows_are(rows, (int32_t[]){rank == 0 ? 3 : 33 + 30 * rank, 33}, rank == 0 ? 2 : 1, 2));

  OK(async ? roundel_alltoall_async(job, INTS(mine, 4), NULL, splits, 3, NULL, &work)
           : roundel_alltoall(job, INTS(mine, 4), NULL, splits, 3, NULL, &rows));
  if (async) finish(work, &rows);
  EXPECT(rank == 0
             ? rows_are(rows, (int32_t[]){0, 10, 1, 11, 2, 12}, 6, 2)
             : rows_are(rows, (int32_t[]){10 + 10 * rank, 11 + 10 * rank, 12 + 10 * rank}, 3, 1));

  OK(async ? roundel_allreduce_sparse_async(job, &index, 1, INTS(mine + 1, 1), ROUNDEL_SUM, NULL,
                                            &work)
           : roundel_allreduce_sparse(job, &index, 1, INTS(mine + 1, 1), ROUNDEL_SUM, NULL, &rows));
  if (async) finish(work, &rows);
  OK(roundel_rows_indices(rows, &indices, &count));
  EXPECT(count == 2 && indices[0] == 4 && indices[1] == 7);
  EXPECT(rows_are(rows, (int32_t[]){23, 10}, 2, -1));

  int32_t output[3] = {0};
  OK(async ? roundel_allgather_async(job, INTS(mine, 1), INTS(output, 3), NULL, &work)
           : roundel_allgather(job, INTS(mine, 1), INTS(output, 3), NULL, NULL));
  if (async) finish(work, NULL);
  EXPECT(output[1] == 1 && output[2] == 2);
}

static void test_sets_and_join(void) {
  roundel_context* set = job;
  int32_t value = rank + 1;
  int last = -1;
  OK(roundel_subset(job, (int[]){2, 0}, 2, &set));
  EXPECT((set == NULL) == (rank == 1));
  if (set != NULL) {
    OK(roundel_allreduce(set, INTS(&value, 1), NULL, SUM, NULL));
    EXPECT(value == 4 && roundel_rank(set) == (rank == 0));
    OK(roundel_close(set));
    REFUSED(roundel_barrier(set, NULL), "closed");
    OK(roundel_context_destroy(set));
  }
  if (rank == 1) OK(roundel_barrier(job, "alone"));
  OK(roundel_join(job, &last));
  EXPECT(last == 1);
}

static void test_gradients(void) {
  const roundel_gradient_spec specs[] = {ROUNDEL_GRADIENT("w", ROUNDEL_FLOAT32, 2, 3),
                                         ROUNDEL_GRADIENT("idle", ROUNDEL_FLOAT32, 1)};
  roundel_gradient_options options;
  roundel_gradients* gradients = NULL;
  roundel_gradient_spec spec = {.struct_size = sizeof spec};
  roundel_tensor w = {.struct_size = sizeof w};
  size_t number = 0;
  bool flag = true;
  OK(roundel_gradient_options_init(&options, sizeof options));
  EXPECT(options.reduction == ROUNDEL_AVERAGE && options.passes_per_step == 1);
  options.reduction = ROUNDEL_WEIGHTED_AVERAGE;
  options.allow_unused = true;
  OK(roundel_gradients_create(job, specs, 2, &options, &gradients));
  OK(roundel_gradients_count(gradients, &number));
  EXPECT(number == 2);
  OK(roundel_gradients_bucket_count(gradients, &number));
  EXPECT(number == 1);
  OK(roundel_gradients_index_of(gradients, "idle", &number));
  OK(roundel_gradients_spec(gradients, number, &spec));
  EXPECT(strcmp(spec.name, "idle") == 0 && spec.shape[0] == 1);
  REFUSED(roundel_gradients_spec(gradients, 2, &spec), "no gradient 2");
  OK(roundel_gradients_tensor(gradients, 0, &w));
  EXPECT(w.dimensions == 2 && w.shape[1] == 3 && w.memory == ROUNDEL_MEMORY_HOST);

  float* values = w.data;
  OK(roundel_gradients_set_passes_per_step(gradients, 2));
  OK(roundel_gradients_set_weight(gradients, rank == 2 ? 2 : 1));
  values[5] = (float)rank;
  OK(roundel_gradients_ready(gradients, 0, NULL));
  REFUSED(roundel_gradients_ready(gradients, 0, NULL), "twice");
  OK(roundel_gradients_wait(gradients, &flag));
  EXPECT(!flag);
  values[5] += 1;
  OK(roundel_gradients_ready(gradients, 0, NULL));
  OK(roundel_gradients_wait_on_stream(gradients, NULL, &flag));
  EXPECT(flag && values[5] == 2.25F);
  OK(roundel_gradients_used(gradients, 1, &flag));
  OK(roundel_gradients_zero(gradients, NULL));
  EXPECT(!flag && values[5] == 0);
  OK(roundel_gradients_destroy(gradients));
}

static void test_sharding(void) {
  const roundel_gradient_spec spec = ROUNDEL_GRADIENT("w", ROUNDEL_INT32, 50);
  roundel_gradient_options options;
  roundel_gradients* gradients = NULL;
  roundel_tensor w = {.struct_size = sizeof w};
  roundel_gradient_shard shard = {.struct_size = sizeof shard};
  size_t count = 0;
  int32_t weights[50] = {0};
  OK(roundel_gradient_options_init(&options, sizeof options));
  options.reduction = ROUNDEL_SUM;
  options.sharded = true;
  OK(roundel_gradients_create(job, &spec, 1, &options, &gradients));
  OK(roundel_gradients_tensor(gradients, 0, &w));
  int32_t* values = w.data;
  for (int index = 0; index < 50; ++index) values[index] = index;
  OK(roundel_gradients_ready(gradients, 0, NULL));
  OK(roundel_gradients_wait(gradients, NULL));
  OK(roundel_gradients_shard_count(gradients, &count));
  REFUSED(roundel_gradients_shard(gradients, count, &shard), "no shard");
  for (size_t index = 0; index < count; ++index) {
    OK(roundel_gradients_shard(gradients, index, &shard));
    for (size_t at = shard.begin; at < shard.begin + shard.count; ++at) weights[at] -= values[at];
  }
  OK(rank == 0 ? roundel_gradients_gather(gradients, INTS(weights, 50), 1)
               : roundel_gradients_gather_on_stream(gradients, INTS(weights, 50), 1, NULL));
  EXPECT(weights[1] == -3 && weights[49] == -147);
  OK(roundel_gradients_destroy(gradients));
}

static void test_compression(void) {
  float value = 257;
  const roundel_tensor tensor = ROUNDEL_TENSOR(&value, ROUNDEL_FLOAT32, 1);
  roundel_reduce_options how = ROUNDEL_REDUCE(ROUNDEL_SUM);
  how.compression = ROUNDEL_COMPRESSION_BFLOAT16;
  OK(roundel_allreduce(job, &tensor, &tensor, &how, NULL));
  EXPECT(value == 3 * 256);
  OK(roundel_allreduce(job, &tensor, &tensor, &ROUNDEL_REDUCE(ROUNDEL_ADASUM), NULL));
  EXPECT(value == 3 * 256);

  roundel_gradient_spec specs[] = {ROUNDEL_GRADIENT("w", ROUNDEL_FLOAT32, 10, 20),
                                   ROUNDEL_GRADIENT("exact", ROUNDEL_FLOAT32, 10, 20)};
  specs[1].exact = true;
  roundel_gradient_options options;
  roundel_gradients* gradients = NULL;
  float* state = NULL;
  size_t count = 0;
  OK(roundel_gradient_options_init(&options, sizeof options));
  options.compression = ROUNDEL_COMPRESSION_POWERSGD;
  options.powersgd_rank = 3;
  OK(roundel_gradients_create(job, specs, 2, &options, &gradients));
  OK(roundel_gradients_compression_state(gradients, &state, &count));
  EXPECT(count == 260 && state[0] == 0 && state[200] != 0);
  OK(roundel_gradients_destroy(gradients));

  roundel_local_sgd* local = NULL;
  bool averaged = true;
  OK(roundel_local_sgd_create(job, &tensor, 1, 2, 0, &local));
  value = (float)rank;
  OK(roundel_local_sgd_step(local, &averaged));
  EXPECT(!averaged && value == (float)rank);
  OK(roundel_local_sgd_average(local));
  EXPECT(value == 1);
  OK(roundel_local_sgd_destroy(local));
}

static void test_helpers(void) {
  int32_t value = rank;
  const char* const names[] = {"value"};
  FAILS(roundel_check_replicas(job, names, INTS(&value, 1), 1), ROUNDEL_ERROR_MISMATCH, "value");
  OK(roundel_broadcast_state(job, names, INTS(&value, 1), 1, 2));
  OK(roundel_check_replicas(job, names, INTS(&value, 1), 1));
  EXPECT(value == 2);

  const roundel_metric mine[] = {{sizeof *mine, "loss", 3.0 * rank, rank},
                                 {sizeof *mine, "accuracy", 0.5, 1}};
  roundel_metric metric = {.struct_size = sizeof metric};
  roundel_metrics* metrics = NULL;
  size_t count = 0;
  OK(roundel_average_metrics(job, mine, rank == 1 ? 2 : 1, &metrics));
  OK(roundel_metrics_count(metrics, &count));
  OK(roundel_metrics_at(metrics, 0, &metric));
  EXPECT(count == 2 && strcmp(metric.name, "accuracy") == 0 && metric.value == 0.5);
  OK(roundel_metrics_find(metrics, "loss", &metric));
  EXPECT(metric.value == 5 && metric.weight == 3);
  REFUSED(roundel_metrics_find(metrics, "other", &metric), "\"other\"");
  REFUSED(roundel_metrics_at(metrics, 2, &metric), "no metric 2");
  OK(roundel_metrics_destroy(metrics));

  const roundel_sampler_spec spec = {sizeof spec, 10, 4, rank, 3, true, 7};
  roundel_shard shard = {.struct_size = sizeof shard};
  roundel_sampler* sampler = NULL;
  int64_t steps = 0;
  OK(roundel_sampler_create(&spec, &sampler));
  OK(roundel_sampler_steps_per_epoch(sampler, &steps));
  OK(roundel_sampler_shard(sampler, 11, &shard));
  EXPECT(steps == 3 && shard.epoch == 3 && shard.global_size == 2);
  EXPECT(rank == 2 ? shard.count == 0 : shard.count == 1 && shard.indices[0] == 9 - 4 * rank);
  OK(roundel_sampler_destroy(sampler));
}

static bool starts_nondeterministic(roundel_options options) {
  roundel_context* other = NULL;
  OK(roundel_context_create(&options, &other));
  options.struct_size = sizeof options;
  OK(roundel_context_options(other, &options));
  OK(roundel_context_destroy(other));
  return options.nondeterministic;
}

static void test_options_of_an_earlier_version(roundel_options options) {
  /* In version 0.1.0 the struct ended with `autotune` and padding, which may hold anything. */
  const size_t end = offsetof(roundel_options, autotune) + 1;
  EXPECT(!options.nondeterministic);
  options.nondeterministic = true;
  EXPECT(starts_nondeterministic(options));
  options.struct_size = (end + sizeof(size_t) - 1) / sizeof(size_t) * sizeof(size_t);
  memset((char*)&options + end, 1, options.struct_size - end);
  EXPECT(!starts_nondeterministic(options));
}

static void test_structs_of_a_later_version(void) {
  int32_t values[] = {1, 2};
  struct {
    roundel_tensor known;
    int64_t added;
  } later[] = {{*INTS(values, 1), 0}, {*INTS(values + 1, 1), 0}};
  later[0].known.struct_size = later[1].known.struct_size = sizeof later[0];
  OK(roundel_allreduce_group(job, &later[0].known, 2, SUM, NULL));
  EXPECT(values[0] == 3 && values[1] == 6);
  later[1].added = 1;
  REFUSED(roundel_allreduce_group(job, &later[0].known, 2, SUM, NULL), "does not have");

  struct {
    roundel_placement known;
    int64_t added;
  } place = {{.struct_size = sizeof place}, 5};
  OK(roundel_context_placement(job, &place.known));
  EXPECT(place.known.size == 3 && place.known.struct_size == sizeof place && place.added == 0);
  place.known.struct_size = 0;
  REFUSED(roundel_context_placement(job, &place.known), "struct_size of placement is 0");
}

static void test_bad_arguments(void) {
  int32_t values[3] = {0};
  roundel_work* work = NULL;
  roundel_rows* rows = NULL;
  roundel_tensor bad = *INTS(values, 1);
  REFUSED(roundel_allreduce(job, NULL, NULL, SUM, NULL), "roundel_allreduce: input is null");
  REFUSED(roundel_allreduce(job, &bad, NULL, NULL, NULL), "how is null");
  REFUSED(roundel_allreduce(job, &bad, NULL, &ROUNDEL_REDUCE(256), NULL), "256 is not a");
  REFUSED(roundel_allreduce_async(job, &bad, NULL, SUM, NULL, NULL), "work is null");
  REFUSED(roundel_allreduce_group(job, NULL, 1, SUM, NULL), "tensors is null");
  REFUSED(roundel_allgather(job, &bad, NULL, NULL, NULL), "rows is null");
  REFUSED(roundel_broadcast_state(job, NULL, &bad, 1, 0), "names is null");
  bad.memory = ROUNDEL_MEMORY_DEVICE;
  REFUSED(roundel_broadcast(job, &bad, 0, NULL), "no GPU");
  bad.shape = NULL;
  REFUSED(roundel_broadcast(job, &bad, 0, NULL), "shape is null");

  OK(roundel_barrier_async(job, NULL, &work));
  REFUSED(roundel_work_wait(work, &rows), "no result");
  finish(work, NULL);
  OK(roundel_allreduce_async(job, INTS(values, rank + 1), NULL, SUM, "odd", &work));
  FAILS(roundel_work_destroy(work), ROUNDEL_ERROR_MISMATCH, "\"odd\"");
}

static void test_null_handles(void) {
  const roundel_tensor* t = INTS(&rank, 1);
  roundel_work* work = NULL;
  roundel_rows* rows = NULL;
  roundel_context* set = NULL;
  roundel_gradients* gradients = NULL;
  roundel_metrics* metrics = NULL;
  char* text = NULL;
  size_t size = 0;
  bool flag = false;
  EXPECT(roundel_rank(NULL) == -1 && roundel_size(NULL) == -1);
  const roundel_status statuses[] = {
      roundel_options_init(NULL, sizeof(roundel_options)),
      roundel_context_create(NULL, NULL),
      roundel_subset(NULL, &rank, 1, &set),
      roundel_check(NULL),
      roundel_close(NULL),
      roundel_abort(NULL, ""),
      roundel_context_destroy(NULL),
      roundel_context_placement(NULL, NULL),
      roundel_context_options(NULL, NULL),
      roundel_context_statistics(NULL, NULL),
      roundel_context_activity(NULL, NULL),
      roundel_binding_hint(NULL, NULL),
      roundel_host_name(NULL, 0, NULL),
      roundel_select_gpu(NULL),
      roundel_copy(NULL, t, t),
      roundel_log(NULL, ROUNDEL_LOG_INFO, ""),
      roundel_rows_tensor(NULL, NULL),
      roundel_rows_splits(NULL, NULL, &size),
      roundel_rows_indices(NULL, NULL, &size),
      roundel_rows_destroy(NULL),
      roundel_work_done(NULL, &flag),
      roundel_work_wait(NULL, &rows),
      roundel_work_wait_on_stream(NULL, NULL, &rows),
      roundel_work_destroy(NULL),
      roundel_allreduce(NULL, t, t, SUM, NULL),
      roundel_allreduce_async(NULL, t, t, SUM, NULL, &work),
      roundel_allreduce_group(NULL, t, 1, SUM, NULL),
      roundel_allreduce_group_async(NULL, t, 1, SUM, NULL, &work),
      roundel_allreduce_sparse(NULL, NULL, 0, t, ROUNDEL_SUM, NULL, &rows),
      roundel_allreduce_sparse_async(NULL, NULL, 0, t, ROUNDEL_SUM, NULL, &work),
      roundel_broadcast(NULL, t, 0, NULL),
      roundel_broadcast_async(NULL, t, 0, NULL, &work),
      roundel_broadcast_group(NULL, t, 1, 0, NULL),
      roundel_broadcast_group_async(NULL, t, 1, 0, NULL, &work),
      roundel_broadcast_bytes(NULL, "", 0, 0, NULL, &text, &size),
      roundel_allgather(NULL, t, t, NULL, &rows),
      roundel_allgather_async(NULL, t, t, NULL, &work),
      roundel_reduce_scatter(NULL, t, t, SUM, NULL, &rows),
      roundel_reduce_scatter_async(NULL, t, t, SUM, NULL, &work),
      roundel_alltoall(NULL, t, t, NULL, 0, NULL, &rows),
      roundel_alltoall_async(NULL, t, t, NULL, 0, NULL, &work),
      roundel_barrier(NULL, NULL),
      roundel_barrier_async(NULL, NULL, &work),
      roundel_join(NULL, NULL),
      roundel_gradient_options_init(NULL, sizeof(roundel_gradient_options)),
      roundel_gradients_create(NULL, NULL, 0, NULL, &gradients),
      roundel_gradients_destroy(NULL),
      roundel_gradients_count(NULL, &size),
      roundel_gradients_bucket_count(NULL, &size),
      roundel_gradients_index_of(NULL, "", &size),
      roundel_gradients_spec(NULL, 0, NULL),
      roundel_gradients_tensor(NULL, 0, NULL),
      roundel_gradients_ready(NULL, 0, NULL),
      roundel_gradients_wait(NULL, &flag),
      roundel_gradients_wait_on_stream(NULL, NULL, &flag),
      roundel_gradients_used(NULL, 0, &flag),
      roundel_gradients_zero(NULL, NULL),
      roundel_gradients_set_passes_per_step(NULL, 1),
      roundel_gradients_set_weight(NULL, 1),
      roundel_broadcast_state(NULL, NULL, NULL, 0, 0),
      roundel_check_replicas(NULL, NULL, NULL, 0),
      roundel_average_metrics(NULL, NULL, 0, &metrics),
      roundel_metrics_count(NULL, &size),
      roundel_metrics_at(NULL, 0, NULL),
      roundel_metrics_find(NULL, "", NULL),
      roundel_metrics_destroy(NULL),
      roundel_sampler_create(NULL, NULL),
      roundel_sampler_steps_per_epoch(NULL, NULL),
      roundel_sampler_shard(NULL, 0, NULL),
      roundel_sampler_destroy(NULL),
  };
  for (size_t at = 0; at < sizeof statuses / sizeof *statuses; ++at) {
    REFUSED(statuses[at], "is null");
  }
}

static void count_failure(const roundel_failure* failure, void* count) {
  EXPECT(strstr(failure->message, "the disk is full") != NULL);
  EXPECT(!failure->found_here && failure->lost_host_count == 0);
  ++*(int*)count;
}

static void test_failures(roundel_options options) {
  roundel_context* other = job;
  options.log_level = ROUNDEL_LOG_OFF;
  options.timeout_ms = -1;
  FAILS(roundel_context_create(&options, &other), ROUNDEL_ERROR_SETTING, "timeout is negative");
  EXPECT(other == NULL);
  options.timeout_ms = 100000;
  int failures = 0;
  options.on_failure = count_failure;
  options.on_failure_data = &failures;
  OK(roundel_context_create(&options, &other));
  OK(roundel_context_options(other, &options));
  EXPECT(options.heartbeats && options.on_failure == count_failure);
  OK(roundel_check(other));
  OK(roundel_barrier(job, NULL));
  if (rank == 1) OK(roundel_abort(other, "the disk is full"));
  FAILS(roundel_barrier(other, NULL), ROUNDEL_ERROR_COMMUNICATION, "the disk is full");
  FAILS(roundel_check(other), ROUNDEL_ERROR_COMMUNICATION, "the disk is full");
  OK(roundel_context_destroy(other));
  EXPECT(failures == (rank != 1));
}

static void test_profiler(void) {
  roundel_profiler* profiler = NULL;
  roundel_verdict verdict = {.struct_size = sizeof verdict};
  roundel_rank_figures figures = {.struct_size = sizeof figures};
  bool records = true;
  REFUSED(roundel_profiler_create(job, -1, &profiler), "negative");
  OK(roundel_profiler_create(job, 1, &profiler));
  REFUSED(roundel_profiler_figures(profiler, 0, &figures), "before roundel_profiler_gather");
  REFUSED(roundel_profiler_end_phase(profiler, 6), "roundel_step_phase");
  for (int step = 0; step < 12; ++step) {
    OK(roundel_profiler_end_phase(profiler, ROUNDEL_PHASE_PAUSE));
    OK(roundel_profiler_add(profiler, ROUNDEL_PHASE_COMPUTE, rank == 2 ? 9 : 2));
    OK(roundel_profiler_add(profiler, ROUNDEL_PHASE_EXCHANGE, rank == 2 ? 1 : 8));
    const roundel_statistics traffic = {.struct_size = sizeof traffic, .bytes = 1100};
    OK(step == 5 ? roundel_profiler_end_step_with(profiler, &traffic)
                 : roundel_profiler_end_step(profiler));
  }
  OK(roundel_profiler_gather(profiler, &verdict));
  EXPECT(verdict.limit == ROUNDEL_LIMIT_SLOW_RANK && strstr(verdict.text, "rank 2 (second)"));
  EXPECT(verdict.rank_count == 1 && verdict.ranks[0] == 2);
  OK(roundel_profiler_figures(profiler, 1, &figures));
  EXPECT(figures.steps == 11 && figures.wall == 10 && figures.wait > 6.99 && figures.wait < 7.01);
  EXPECT(figures.bytes == 100);
  REFUSED(roundel_profiler_figures(profiler, 3, &figures), "no rank 3");
  OK(roundel_profiler_destroy(profiler));

  const int64_t begin = roundel_clock_ns();
  OK(roundel_records_timeline(job, &records));
  EXPECT(!records);
  OK(roundel_add_span(job, "span", begin, roundel_clock_ns(), NULL));
  REFUSED(roundel_add_span(job, "span", begin, begin - 1, "track"), "ends before it begins");
}

static void test_rooted(bool async) {
  int32_t value = rank + 1;
  int32_t all[3] = {0};
  roundel_work* work = NULL;
  roundel_rows* rows = NULL;
  const roundel_tensor* one = INTS(&value, 1);
  const roundel_tensor* whole = rank == 1 ? INTS(all, 3) : NULL;
  OK(async ? roundel_reduce_async(job, one, 2, SUM, "r", &work)
           : roundel_reduce(job, one, 2, SUM, "r"));
  if (async) finish(work, NULL);
  OK(async ? roundel_gather_async(job, one, NULL, 0, "g", &work)
           : roundel_gather(job, one, NULL, 0, "g", &rows));
  if (async) finish(work, &rows);
  EXPECT(rows_are(rows, (int32_t[]){1, 2, 6}, rank == 0 ? 3 : 0, rank == 0));
  OK(roundel_gather(job, one, whole, 1, NULL, NULL));
  value = 0;
  OK(async ? roundel_scatter_async(job, whole, one, 1, "s", &work)
           : roundel_scatter(job, whole, one, 1, "s"));
  if (async) finish(work, NULL);
  EXPECT(value == (rank == 2 ? 6 : rank + 1));
  REFUSED(roundel_scatter(job, INTS(all, 2), one, rank, NULL), "must hold 3 outputs");
}

static void note_status(roundel_status status, void* data) {
  *(bool*)data = failed_with(status, ROUNDEL_ERROR_MISMATCH, "receives int32 [2]");
}

static void test_messages(void) {
  int32_t values[2] = {rank, -1};
  int source = -1;
  bool done = true;
  roundel_work* work = NULL;
  OK(roundel_recv_async(job, INTS(values + 1, 1), ROUNDEL_ANY_RANK, 4, &work));
  OK(roundel_work_wait_for(work, 1, false, &done));
  EXPECT(!done);
  REFUSED(roundel_work_source(work, &source), "has not ended");
  OK(roundel_barrier(job, NULL));
  OK(roundel_send(job, INTS(values, 1), (rank + 1) % 3, 4));
  OK(roundel_work_wait_for(work, INT64_MAX, true, &done));
  OK(roundel_work_source(work, &source));
  EXPECT(done && source == (rank + 2) % 3 && values[1] == source);
  finish(work, NULL);

  bool noted = false;
  OK(roundel_send_async(job, INTS(values, 1), rank, 5, &work));
  FAILS(roundel_recv(job, INTS(values, 2), rank, 5), ROUNDEL_ERROR_MISMATCH, "sends int32 [1]");
  OK(roundel_work_wait_for(work, INT64_MAX, false, &done));
  REFUSED(roundel_work_on_done(work, NULL, NULL), "callback is null");
  OK(roundel_work_on_done(work, note_status, &noted));
  EXPECT(noted);
  FAILS(roundel_work_destroy(work), ROUNDEL_ERROR_MISMATCH, "tag 5");
}

static void test_buffers_and_a_fortran_handle(const roundel_options* options) {
  roundel_context* other = NULL;
  roundel_buffer* buffer = NULL;
  roundel_placement place = {.struct_size = sizeof place};
  void* data = NULL;
  bool has_cuda = false;
  int nccl_version = -1;
  OK(roundel_build_info(&has_cuda, &nccl_version));
  EXPECT(nccl_version == 0 || (has_cuda && nccl_version > 20000));
  OK(roundel_context_create_on_fortran(MPI_Comm_c2f(MPI_COMM_WORLD), options, &other));
  OK(roundel_context_placement(other, &place));
  EXPECT(place.node == rank / 2 && place.mpi_threads);
  FAILS(roundel_start_timeline(other, NULL), ROUNDEL_ERROR_SETTING, "no path");
  OK(roundel_stop_timeline(other));
  REFUSED(roundel_buffer_create(other, SIZE_MAX, ROUNDEL_MEMORY_HOST, &buffer), "cannot allocate");
  REFUSED(roundel_buffer_create(other, 4, ROUNDEL_MEMORY_DEVICE, &buffer), "no GPU");
  OK(roundel_buffer_create(other, 400000, ROUNDEL_MEMORY_HOST, &buffer));
  OK(roundel_buffer_data(buffer, &data));
  int32_t* values = data;
  values[99999] = 1;
  OK(roundel_allreduce(other, INTS(values, 100000), NULL, SUM, NULL));
  OK(roundel_context_destroy(other));
  EXPECT(values[0] == 0 && values[99999] == 3);
  OK(roundel_buffer_destroy(buffer));
}

int main(void) {
  int level = 0;
  roundel_options options;
  MPI_Init_thread(NULL, NULL, MPI_THREAD_MULTIPLE, &level);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  EXPECT(*roundel_last_error() == '\0');
  OK(roundel_options_init(&options, sizeof options));
  options.log_level = ROUNDEL_LOG_WARNING;
  options.timeout_ms = 100000;
  options.host_name = rank < 2 ? "first" : "second";
  OK(roundel_context_create_on(MPI_COMM_WORLD, &options, &job));
  test_context();
  test_reductions();
  test_broadcasts();
  test_rows(false);
  test_rows(true);
  test_rooted(false);
  test_rooted(true);
  test_messages();
  test_buffers_and_a_fortran_handle(&options);
  test_sets_and_join();
  test_gradients();
  test_sharding();
  test_compression();
  test_helpers();
  test_profiler();
  test_structs_of_a_later_version();
  test_options_of_an_earlier_version(options);
  test_bad_arguments();
  test_null_handles();
  test_failures(options);
  OK(roundel_context_destroy(job));
  MPI_Finalize();
  return 0;
}
