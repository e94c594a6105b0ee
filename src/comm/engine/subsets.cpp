// Makes process sets: contexts of their own for some of a context's ranks.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <set>
#include <span>

#include "base/text.hpp"
#include "comm/engine/engine.hpp"
#include "comm/engine/submission.hpp"
#include "roundel/context.hpp"

namespace roundel {
namespace {

std::string describe_members(const std::vector<int>& ranks) {
  return to_string(Shape(ranks.begin(), ranks.end()));
}

std::set<int> checked_members(const std::vector<int>& ranks, int size) {
  std::set<int> distinct(ranks.begin(), ranks.end());
  if (ranks.empty() || distinct.size() != ranks.size() || *distinct.begin() < 0 ||
      *distinct.rbegin() >= size) {
    throw UsageError(fmt::format("a subset needs different ranks from 0 to {}, but was given {}",
                                 size - 1, describe_members(ranks)));
  }
  return distinct;
}

/// Returns once all members have come with the same list. Messages do that, because they name a
/// rank that is late, and MPI's call to create a group would not.
void meet_members(Context& context, const std::vector<int>& ranks, const std::set<int>& members) {
  // The tree is wide, as members with different lists notice that only if they agree on a parent.
  constexpr std::size_t fan_out = 16;
  const std::vector<int> sorted(members.begin(), members.end());
  const std::size_t place = std::ranges::find(sorted, context.rank()) - sorted.begin();
  const std::size_t first_child = std::min(place * fan_out + 1, sorted.size());
  const auto children =
      std::span(sorted).subspan(first_child, std::min(+fan_out, sorted.size() - first_child));

  // This is the list's checksum, and then two ranks whose lists differ.
  const auto checksum =
      static_cast<std::int64_t>(std::hash<std::string>()(describe_members(ranks)));
  std::array<std::int64_t, 3> found{checksum, -1, -1};
  for (const int child : children) {
    std::array<std::int64_t, 3> theirs{};
    context.recv(theirs, child, detail::subset_tag);
    if (theirs[1] >= 0) found = {checksum, theirs[1], theirs[2]};
    if (theirs[0] != checksum) found = {checksum, context.rank(), child};
  }
  if (place > 0) {
    const int parent = sorted[(place - 1) / fan_out];
    context.send(found, parent, detail::subset_tag);
    context.recv(found, parent, detail::subset_tag);
  }
  for (const int child : children) context.send(found, child, detail::subset_tag);
  if (found[1] < 0) return;
  throw MismatchError(fmt::format("ranks {} and {} disagree on a subset; this rank was given {}",
                                  found[1], found[2], describe_members(ranks)));
}

/// Collective among the members. Frees `members`.
std::shared_ptr<detail::Engine> start_subset(const detail::ProcessGroup& parent,
                                             Communicator members) {
  Settings settings = parent.settings();
  settings.inherited = true;
  settings.options.device = parent.gpu_ordinal() >= 0 ? DeviceChoice::cuda : DeviceChoice::cpu;
  settings.options.gpu = parent.gpu_ordinal();
  settings.options.timeline.clear();  // The parent context owns the file.
  settings.options.gpu_path = parent.gpu_path();
  // CUDA-aware MPI must not run beside the parent's NCCL.
  settings.options.cuda_aware_mpi &= parent.gpu_path() == GpuPath::mpi;
  auto engine = detail::Engine::start(members.handle(), std::move(settings), parent.launch_order());
  members.release();
  if (engine->group().rank() == 0 && engine->group().gpu_path() != parent.gpu_path()) {
    parent.log().write(LogLevel::warning,
                       "NCCL did not start for a process set, so its tensors travel by MPI");
  }
  return engine;
}

void share_gpu(detail::ProcessGroup& group) {
  if (group.gpu_collectives() != nullptr) group.gpu_collectives()->share_gpu();
}

}  // namespace

std::optional<Context> Context::subset(const std::vector<int>& ranks) {
  const bool is_member = checked_members(ranks, size()).contains(rank());
  std::optional<Communicator> members;
  const auto split = [&](detail::ProcessGroup& group) {
    const std::string differences = group.ranks()
                                        .allgather_groups(describe_members(ranks))
                                        .describe_differences(group.topology().hosts);
    if (!differences.empty()) throw MismatchError("ranks disagree on a subset: " + differences);
    share_gpu(group);
    if (is_member) members.emplace(group.ranks().create_group(ranks, /*tag=*/0));
  };
  run_blocking(engine_, detail::make_declaration("", split));
  if (!members) return std::nullopt;
  return Context(start_subset(engine_->group(), std::move(*members)));
}

void Context::expect_subsets() { run_blocking(engine_, detail::make_declaration("", share_gpu)); }

Context Context::subset_by_members(const std::vector<int>& ranks) {
  const detail::ProcessGroup& group = engine_->group();
  const std::set<int> distinct = checked_members(ranks, size());
  if (!distinct.contains(rank())) {
    throw UsageError(fmt::format("rank {} is not a member of {}", rank(), describe_members(ranks)));
  }
  if (gpu() >= 0 && gpu_path() != GpuPath::mpi && !group.launch_order()) {
    throw UsageError("on NCCL, every rank must call expect_subsets() before subset_by_members()");
  }
  meet_members(*this, ranks, distinct);
  if (!group.allows_threads()) {
    return Context(start_subset(group, group.ranks().create_group_aside(ranks)));
  }
  // A member may yet freeze inside MPI. The heartbeats then fail this context, which ends the wait.
  const auto members = std::make_shared<std::optional<Communicator>>();
  Worker creator("roundel subset");
  creator.post([members, ranks, engine = engine_] {
    members->emplace(engine->group().ranks().create_group_aside(ranks));
  });
  while (!creator.wait_for(std::chrono::milliseconds(100))) check();
  return Context(start_subset(group, std::move(**members)));
}

}  // namespace roundel
