#include "comm/transport/hierarchy.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace roundel {
namespace {

/// Inside one node the staging buffers should stay in cache, but a network needs long messages.
constexpr std::size_t staging_bytes_in_node = std::size_t{256} << 10;
constexpr std::size_t staging_bytes_across_nodes = std::size_t{2} << 20;

/// Open MPI sends messages with these tags, so those of the rails lie above all others in use.
enum GroupTag { node_tag = 1, single_rank_tag, first_rail_tag = 2000 };

}  // namespace

CommHierarchy::CommHierarchy(const Communicator& global, const Topology& topology,
                             bool shared_memory, const Log& log)
    : global_(global), cross_rank_of_(global.size()) {
  const std::vector<std::string> failures =
      global.allgather_object(create_local(topology, shared_memory));

  std::vector<std::string> warnings;
  for (const std::vector<int>& node : topology.nodes) {
    const std::string& failure = failures[node.front()];
    if (shared_memory && failure.empty()) {
      local_groups_.push_back(node);
      continue;
    }
    for (const int rank : node) local_groups_.push_back({rank});
    if (shared_memory) warnings.push_back(topology.hosts[node.front()] + ": " + failure);
  }
  if (global.rank() == 0 && !warnings.empty()) {
    log.write(LogLevel::warning,
              fmt::format("no shared memory ({}). Ranks there exchange through MPI, which is "
                          "slower. In a container, enlarge /dev/shm (Docker: --shm-size).",
                          describe_list(warnings, 3, "; ")));
  }
  create_rails();
}

std::string CommHierarchy::create_local(const Topology& topology, bool shared_memory) {
  const std::size_t staging_bytes = topology.nodes.size() == 1 && shared_memory
                                        ? staging_bytes_in_node
                                        : staging_bytes_across_nodes;
  const std::vector<int>& node = topology.nodes[topology.node];
  std::string failure;
  if (shared_memory && node.size() > 1) {
    Communicator members = global_.create_group(node, node_tag);
    auto attempt = SharedMemory::create(members, LocalCommunicator::part_bytes(staging_bytes));
    if (attempt.memory) {
      local_.emplace(std::move(members), std::move(attempt.memory), staging_bytes);
      return {};
    }
    members.release();
    failure = attempt.failure;
  }
  local_.emplace(global_.create_group({global_.rank()}, single_rank_tag), nullptr,
                 staging_bytes_across_nodes);
  return failure;
}

// A rank on several rails creates them in ascending order, like all others, so none waits for ever.
void CommHierarchy::create_rails() {
  std::vector<int> group_sizes;
  for (int index = 0; index < cross_size(); ++index) {
    const std::vector<int>& ranks = local_groups_[index];
    group_sizes.insert(group_sizes.end(), ranks.size(), static_cast<int>(ranks.size()));
    for (const int rank : ranks) cross_rank_of_[rank] = index;
  }
  if (cross_size() == 1) return;
  std::sort(group_sizes.begin(), group_sizes.end());
  rail_count_ = group_sizes[group_sizes.size() / 2];
  for (int rail = local_->rank(); rail < rail_count_; rail += local_->size()) {
    const auto members = map_each(
        local_groups_, [&](const std::vector<int>& ranks) { return ranks[rail % ranks.size()]; });
    rails_.push_back(global_.create_group(members, first_rail_tag + rail));
  }
}

void CommHierarchy::release() noexcept {
  for (Communicator& rail : rails_) rail.release();
  local_->members().release();
}

void CommHierarchy::allreduce_and(std::span<std::uint64_t> words) {
  local_->begin_and(words);
  finish_and(words);
}

void CommHierarchy::finish_and(std::span<std::uint64_t> words) {
  local_->finish_and(words);
  if (cross_size() == 1) return;
  if (local_->rank() == 0) cross()->allreduce_and(words);
  local_->broadcast_from_first(words);
}

}  // namespace roundel
