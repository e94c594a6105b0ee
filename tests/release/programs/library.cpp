// Names everything in roundel/roundel.hpp of release 0.1.0, and checks the results. For two ranks.
#include <cstdio>
#include <cstdlib>
#include <roundel/roundel.hpp>

#define CHECK(...) check((__VA_ARGS__), #__VA_ARGS__)

using namespace roundel;
using namespace std::chrono_literals;

namespace {

using Floats = std::vector<float>;
using Counts = std::vector<std::int64_t>;

void check(bool holds, const char* text) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", text);
  std::_Exit(1);
}

template <class Expected, class Action>
bool throws(Action action) {
  static_assert(std::is_base_of_v<Error, Expected> && std::is_base_of_v<std::runtime_error, Error>);
  try {
    action();
  } catch (const Expected&) {
    return true;
  }
  return false;
}

template <class Enumeration>
bool count_from_zero(std::initializer_list<Enumeration> values) {
  int expected = 0;
  for (const Enumeration value : values) {
    if (static_cast<int>(value) != expected++) return false;
  }
  return true;
}

Floats floats_of(const Rows& rows) {
  const Span<const float> view = rows.view<const float>();
  return {view.begin(), view.end()};
}

void use_enumerations() {
  CHECK(count_from_zero({DataType::boolean, DataType::int8, DataType::uint8, DataType::int16,
                         DataType::uint16, DataType::int32, DataType::uint32, DataType::int64,
                         DataType::uint64, DataType::float16, DataType::bfloat16, DataType::float32,
                         DataType::float64}));
  CHECK(count_from_zero({Reduction::sum, Reduction::average, Reduction::min, Reduction::max,
                         Reduction::product, Reduction::weighted_average, Reduction::adasum}));
  CHECK(count_from_zero(
      {Compression::none, Compression::float16, Compression::bfloat16, Compression::powersgd}));
  CHECK(count_from_zero({Memory::host, Memory::device}));
  CHECK(count_from_zero({LogLevel::trace, LogLevel::debug, LogLevel::info, LogLevel::warning,
                         LogLevel::error, LogLevel::off}));
  CHECK(count_from_zero({DeviceChoice::cpu, DeviceChoice::automatic, DeviceChoice::cuda}));
  CHECK(count_from_zero({GpuPath::automatic, GpuPath::nccl, GpuPath::nccl_and_mpi, GpuPath::mpi}));
  CHECK(count_from_zero({Algorithm::direct, Algorithm::mpi}));
  CHECK(count_from_zero({StepPhase::data, StepPhase::compute, StepPhase::exchange,
                         StepPhase::update, StepPhase::other, StepPhase::pause}));
  CHECK(count_from_zero({Limit::none, Limit::unknown, Limit::slow_rank, Limit::loader, Limit::link,
                         Limit::small_batch, Limit::cores}));
  CHECK(to_string(DataType::float32) == "float32" && to_string(Reduction::sum) == "sum");
  CHECK(to_string(Compression::none) == "none" && to_string(Memory::host) == "host");
  CHECK(std::string(to_string(Limit::slow_rank)) == "slow_rank");
}

void use_tensors() {
  Floats values{1, 2, 3, 4, 5, 6};
  const Tensor matrix(values.data(), DataType::float32, {2, 3});
  CHECK(matrix.data() == values.data() && matrix.type() == data_type_of<float>());
  CHECK(matrix.count() == element_count(matrix.shape()) && to_string(Shape{2, 3}) == "[2, 3]");
  CHECK(matrix.bytes() == 6 * size_of(DataType::float32) && BasicTensor<void>().count() == 0);
  const Stream stream = &values;
  const ConstTensor marked = matrix.on_device(stream);
  CHECK(marked.memory() == Memory::device && marked.stream() == stream);
  const Span<float> span(values.data(), 2);
  CHECK(Tensor(span).count() == span.size() && span[1] == span.data()[1]);
}

Options options_of_the_job() {
  Options options;
  options.fusion_threshold = 1 << 20;
  options.stall_warning = 60s;
  options.timeout = 100s;
  options.dead_after = 90s;
  options.log_level = LogLevel::off;
  options.shared_memory = true;
  options.host_name = "here";
  options.device = DeviceChoice::cpu;
  options.gpu = -1;
  options.gpu_path = GpuPath::automatic;
  options.share_gpus = false;
  options.cuda_aware_mpi = true;
  options.heartbeats = true;
  options.on_failure = [](const Failure& failure) {
    CHECK(!failure.message.empty() && !failure.found_here && failure.lost_hosts.empty());
  };
  options.timeline = "";
  options.timeline_limit = 1 << 20;
  options.algorithm = Algorithm::direct;
  options.autotune = false;
  return options;
}

void use_surroundings(const Options& options) {
  const CallDeadline deadline("for a look around", options);
  const Surroundings found = look_around(options);
  CHECK(found.host == "here" && !found.version.empty() && !found.mpi_version.empty());
  CHECK(!found.cores.empty() && found.gpus.empty() != found.why_no_gpu.empty());
  CHECK(found.settings.at("ROUNDEL_FUSION_THRESHOLD") == "1048576" && found.setting_faults.empty());
  const std::string& nccl_version = found.nccl_version;
  CHECK(nccl_version.find('\n') == std::string::npos);
  const Surroundings::Gpu gpu{"id", "name"};
  CHECK(gpu.uuid == "id" && gpu.model == "name" && mpirun_process() >= 0);
}

void use_placement(Context& context) {
  CHECK(context.size() == 2 && context.local_size() == 2 && context.nodes() == 1);
  CHECK(context.rank() == launcher_rank() && context.local_rank() == context.rank());
  CHECK(context.host_name(1) == "here" && context.core_share() > 0);
  CHECK(context.uses_shared_memory() && context.options().timeout == 100s);
  CHECK(context.gpu() == -1 && context.gpu_path() == GpuPath::automatic);
  CHECK(!context.records_timeline());
  context.select_gpu();
  context.log(LogLevel::debug, context.binding_hint());
  const auto now = std::chrono::steady_clock::now();
  context.add_span("span", now, now, Context::default_track);
}

void use_allreduce(Context& context) {
  const auto mine = static_cast<float>(context.rank() + 1);
  Floats a{mine}, b{mine}, output{0};
  context.allreduce(a, Reduction::sum);
  Work work = context.allreduce_async(b, Reduction::max, "b");
  work.wait();
  CHECK(a[0] == 3 && b[0] == 2 && work.done());
  Work().wait(nullptr);

  ReduceOptions how = Reduction::sum;
  how.prescale = 2;
  how.postscale = 4;
  how.compression = Compression::bfloat16;
  context.allreduce(a, output, how);
  CHECK(output[0] == 48);
  how = ReduceOptions::weighted_average(context.rank());
  CHECK(how.reduction == Reduction::weighted_average && how.weight == context.rank());
  context.allreduce_async(ConstTensor(&mine, {1}), output, how).wait();
  CHECK(output[0] == 2);

  context.allreduce_group({a, b}, Reduction::sum);
  context.allreduce_group_async({a, b}, Reduction::sum, "group").wait();
  CHECK(a[0] == 12 && b[0] == 8);

  const SparseRows sparse = context.allreduce_sparse({context.rank()}, a, Reduction::sum);
  CHECK(sparse.indices == Counts{0, 1} && floats_of(sparse.values) == Floats{12, 12});
  Future<SparseRows> future = context.allreduce_sparse_async({5}, a, Reduction::sum);
  CHECK(floats_of(future.get().values) == Floats{24});
  CHECK(throws<UsageError>([] { Future<Rows>().get(nullptr); }));
}

void use_other_collectives(Context& context) {
  const auto mine = static_cast<float>(context.rank());
  Floats a{mine}, b{mine}, c{mine}, d{mine}, pair{mine, mine};
  CHECK(floats_of(context.allgather_async(a).get()) == Floats{0, 1});
  const Rows rows = context.allgather(a, "gathered");
  CHECK(rows.splits == Counts{1, 1} && rows.storage && rows.tensor.shape() == Shape{2});
  CHECK(floats_of(context.reduce_scatter(pair, Reduction::sum)) == Floats{1});
  CHECK(floats_of(context.reduce_scatter_async(pair, Reduction::min).get()) == Floats{0});
  CHECK(floats_of(context.alltoall(pair)) == Floats{0, 1});
  Floats received(2);
  context.alltoall_async(pair, {1, 1}, "dealt", Tensor(received)).wait();
  CHECK(received == Floats{0, 1});

  context.broadcast(a, 1);
  context.broadcast_async(b, 1).wait();
  context.broadcast_group({c}, 1);
  context.broadcast_group_async({d}, 1).wait();
  CHECK(a[0] + b[0] + c[0] + d[0] == 4);
  CHECK(context.broadcast_bytes(std::to_string(context.rank()), 1) == "1");
  context.copy(received, pair);
  CHECK(pair == received);
  context.barrier();
  context.barrier_async("barrier").wait();
  CHECK(context.join() >= 0);

  const Statistics totals = context.statistics();
  CHECK(totals.operations > 0 && totals.transfers > 0 && totals.rounds > 0 && totals.bytes > 0);
  CHECK(totals.transfer_time > 0ns);
  const Activity activity = context.activity();
  CHECK(activity.launched == activity.completed);
  CHECK(activity.last_launched == activity.last_completed);
}

void use_gradients(Context& context) {
  GradientOptions options(Reduction::weighted_average);
  CHECK(options.reduction == Reduction::weighted_average);
  options.memory = Memory::host;
  options.passes_per_step = 2;
  options.allow_unused = true;
  options.compression = Compression::none;
  options.powersgd_rank = 2;
  options.sharded = false;
  Gradients gradients(context, {{"w", {2, 2}}, {"n", {1}, DataType::float32, true}}, options);
  const GradientSpec& spec = gradients.specs().at(gradients.index_of("n"));
  CHECK(spec.name == "n" && spec.shape == Shape{1} && spec.type == DataType::float32 && spec.exact);
  const std::vector<BucketInfo> buckets = gradients.buckets();
  CHECK(buckets.size() == gradients.bucket_count());
  CHECK(buckets[0].bytes > 0 && !buckets[0].gradients.empty());
  CHECK(gradients.tensor("w").data() == gradients.tensor(0).data());
  CHECK(gradients.compression_state().count() == 0);

  gradients.set_weight(1);
  gradients.view<float>("w")[3] = static_cast<float>(context.rank());
  gradients.ready("w");
  CHECK(!gradients.wait());
  gradients.ready(0, nullptr);
  CHECK(gradients.wait(nullptr) && gradients.view<const float>(0)[3] == 0.5F);
  CHECK(gradients.used("w") && !gradients.used(1));
  gradients.zero();
  gradients.set_passes_per_step(1);

  GradientOptions sharding;
  sharding.sharded = true;
  Gradients sharded(context, {{"v", {1024}}}, sharding);
  Floats weights(1024);
  for (const GradientShard& shard : sharded.shards()) {
    CHECK(shard.gradient == 0);
    for (std::size_t at = 0; at < shard.count; ++at) weights[shard.begin + at] = 1;
  }
  sharded.gather({weights});
  sharded.gather({weights}, nullptr);
  CHECK(weights == Floats(1024, 1));
}

void use_training_helpers(Context& context) {
  Floats weights{static_cast<float>(context.rank())};
  const NamedTensor named{"weights", weights};
  CHECK(named.name == "weights" && named.tensor.count() == 1);
  CHECK(throws<MismatchError>([&] { check_replicas(context, {named}); }));
  LocalSgd local(context, {weights}, 2, 1);
  CHECK(local.step() && local.steps_done() == 2 && weights[0] == 0.5F);
  local.average();
  weights[0] = static_cast<float>(context.rank());
  broadcast_state(context, {named}, 1);
  CHECK(weights[0] == 1);

  const Metrics mine{{"loss", {4.0 * context.rank(), 1.0 + 2 * context.rank()}}};
  const Metric mean = average_metrics(context, mine).at("loss");
  CHECK(mean.value == 3 && mean.weight == 4);
}

void use_sampler() {
  const Batching batching{10, 4};
  CHECK(batching.samples == 10 && batching.global_batch == 4 && batching.epoch_of(3) == 1);
  const SampleRange range = batching.batch_of(1).part(1, 2);
  CHECK(range.begin == 6 && range.size == 2);
  SamplerOptions options;
  options.seed = 7;
  options.shuffle = true;
  Sampler sampler(batching, 1, 2, options);
  CHECK(sampler.steps_per_epoch() == 3 && batching.steps_per_epoch() == 3);
  Counts order(10);
  shuffle_epoch(order, 7, 0);
  const Shard shard = sampler.shard(1);
  CHECK(shard.indices == Counts{order[6], order[7]} && shard.epoch == 0 && shard.global_size == 4);
}

void use_profiler(Context& context) {
  StepProfiler profiler(context, StepProfiler::default_warm_up_steps);
  profiler.end_phase(StepPhase::pause);
  profiler.add(StepPhase::compute, 2);
  profiler.end_step();
  profiler.add(StepPhase::compute, 2);
  profiler.end_step(Statistics{});
  const Profile profile = profiler.gather();
  const JobFigures& job = profile.figures;
  CHECK(job.hosts.size() == 2 && job.nodes == 1 && !job.on_gpus);
  CHECK(job.binding_hint == context.binding_hint());
  const RankFigures& rank = job.ranks.at(1);
  CHECK(rank.steps == 2 && rank.wall >= 0 && rank.bytes == 0 && rank.transfer == 0);
  CHECK(rank.core_share > 0 && rank.busy_cores >= 0 && rank.steady.total() > 1);
  const PhaseTimes& mean = rank.mean;
  CHECK(mean.compute == 2 && mean.data + mean.exchange + mean.wait + mean.update == 0);
  const Verdict verdict = judge(job);
  CHECK(verdict.limit == profile.verdict.limit && !verdict.text.empty());
  CHECK(verdict.ranks == profile.verdict.ranks);
}

void use_failures(Context& context) {
  std::optional<Context> set = context.subset({1});
  CHECK(set.has_value() == (context.rank() == 1));
  if (set) {
    set->abort("on purpose");
    CHECK(throws<CommunicationError>([&] { set->barrier(); }));
  }
  context.check();
  Options bad = options_of_the_job();
  bad.timeout = -1s;
  CHECK(throws<SettingError>([&] { const Context refused(bad); }));
}

}  // namespace

int main() {
  const Options options = options_of_the_job();
  start_mpi(options);
  use_enumerations();
  use_tensors();
  use_sampler();
  use_surroundings(options);
  {
    Context context(MPI_COMM_WORLD, options);
    use_placement(context);
    use_allreduce(context);
    use_other_collectives(context);
    use_gradients(context);
    use_training_helpers(context);
    use_profiler(context);
    use_failures(context);
    context.close();
  }
  return MPI_Finalize();
}
