// Starts a context as a training job would, and measures the bandwidth of its transports.
#include <unistd.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cstdlib>
#include <functional>

#include "base/text.hpp"
#include "roundel/doctor/doctor.hpp"
#include "roundel/roundel.hpp"

namespace roundel::tool {
namespace {

constexpr std::int64_t probe_floats = 2 << 20;
constexpr int probe_bytes = probe_floats * sizeof(float);

/// Takes the median of a few runs, after a warm-up run that makes the connections.
double measure_bandwidth(const std::function<void()>& exchange) {
  exchange();
  std::array<double, 5> seconds{};
  for (double& taken : seconds) {
    const auto start = std::chrono::steady_clock::now();
    exchange();
    taken = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
  }
  std::ranges::sort(seconds);
  return probe_bytes / seconds[seconds.size() / 2];
}

double allreduce_bandwidth(Context& context, Memory memory) {
  GradientOptions how(Reduction::sum);
  how.memory = memory;
  Gradients gradients(context, {{"doctor", {probe_floats}}}, how);
  const auto exchange = [&] {
    gradients.ready(0);
    gradients.wait();
  };
  std::vector<float> values(probe_floats, 1);
  context.copy(values, gradients.tensor(0));
  exchange();
  context.copy(gradients.tensor(0), values);
  if (std::ranges::count(values, static_cast<float>(context.size())) != probe_floats) {
    throw std::runtime_error("an allreduce gave a wrong sum");
  }
  gradients.zero();
  return context.size() > 1 ? measure_bandwidth(exchange) : 0;
}

/// All nodes are measured at once.
double intra_node_bandwidth(const Context& job, int node) {
  Options options = job.options();
  options.device = DeviceChoice::cpu;
  options.log_level = LogLevel::error;
  MPI_Comm members = MPI_COMM_NULL;
  {
    const CallDeadline deadline("for the ranks to split into nodes", options);
    MPI_Comm_split(MPI_COMM_WORLD, node, job.rank(), &members);
  }
  Context context(members, options);
  MPI_Comm_free(&members);
  return allreduce_bandwidth(context, Memory::host);
}

/// Measures each host with the next, in a ring: a slow host then shows in two links, and the time
/// taken does not grow with the job. Links that share no host are measured at once.
std::vector<Link> measure_links(Context& context, const Hosts& hosts) {
  const std::size_t count = hosts.size() > 2 ? hosts.size() : hosts.size() - 1;
  std::vector<double> bandwidths(count);
  for (std::size_t turn = 0; turn < 3; ++turn) {
    context.barrier();
    for (std::size_t link = 0; link < count; ++link) {
      const bool closes_the_ring = link + 1 == hosts.size();
      if (turn != (closes_the_ring ? 2 : link % 2)) continue;
      const int from = hosts[link].second[0];
      const int to = hosts[(link + 1) % hosts.size()].second[0];
      if (context.rank() != from && context.rank() != to) continue;
      const int peer = from + to - context.rank();
      const CallDeadline deadline("for a message from " + escape_controls(context.host_name(peer)),
                                  context.options());
      std::vector<std::byte> outgoing(probe_bytes);
      std::vector<std::byte> incoming(probe_bytes);
      bandwidths[link] = measure_bandwidth([&] {
        MPI_Sendrecv(outgoing.data(), probe_bytes, MPI_BYTE, peer, 0, incoming.data(), probe_bytes,
                     MPI_BYTE, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
      });
    }
  }
  context.allreduce(bandwidths, Reduction::max);
  std::vector<Link> links;
  links.reserve(count);
  for (std::size_t link = 0; link < count; ++link) {
    links.push_back({hosts[link].first, hosts[(link + 1) % hosts.size()].first, bandwidths[link]});
  }
  return links;
}

void unset_settings() {
  std::vector<std::string> names;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string text = *entry;
    if (text.starts_with("ROUNDEL_") || text.starts_with("HOROVOD_")) {
      names.push_back(text.substr(0, text.find('=')));
    }
  }
  std::erase(names, "ROUNDEL_HOST_NAME");
  for (const std::string& name : names) ::unsetenv(name.c_str());
}

Context start_context(bool with_gpus, Options options, std::string& gpu_problem) {
  if (with_gpus) {
    try {
      options.device = DeviceChoice::cuda;
      return Context(MPI_COMM_WORLD, options);
    } catch (const SettingError& error) {
      gpu_problem = error.what();
    }
  }
  options.device = DeviceChoice::cpu;
  return Context(MPI_COMM_WORLD, options);
}

}  // namespace

Trial measure_job(const MeasurementPlan& plan, Options options) {
  if (plan.with_default_settings) unset_settings();
  Trial measured;
  options.log_level = LogLevel::warning;
  Context context = start_context(plan.with_gpus, options, measured.gpu_problem);
  measured.binding_hint = context.binding_hint();

  std::vector<std::string> names;
  names.reserve(context.size());
  for (int rank = 0; rank < context.size(); ++rank) names.push_back(context.host_name(rank));
  const auto first_on_host = std::ranges::find(names, names[context.rank()]) - names.begin();
  const Trial::Rank own{context.core_share(), context.uses_shared_memory(), context.gpu(),
                        intra_node_bandwidth(context, static_cast<int>(first_on_host))};
  constexpr std::int64_t bytes = sizeof own;
  measured.ranks.resize(context.size());
  context.allgather(ConstTensor(&own, DataType::uint8, {1, bytes}), "ranks",
                    Tensor(measured.ranks.data(), DataType::uint8, {context.size(), bytes}));
  if (const Hosts hosts = group_ranks(names); hosts.size() > 1) {
    measured.links = measure_links(context, hosts);
  }
  measured.host_bytes_per_second = allreduce_bandwidth(context, Memory::host);
  if (context.gpu() >= 0) {
    const std::array paths{"", "nccl", "nccl+mpi", "mpi"};
    measured.gpu_path = paths.at(static_cast<std::size_t>(context.gpu_path()));
    measured.gpu_bytes_per_second = allreduce_bandwidth(context, Memory::device);
  }
  context.close();
  return measured;
}

}  // namespace roundel::tool
