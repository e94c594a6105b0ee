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

enum GroupTag { node_tag = 1, single_rank_tag, cross_tag };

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
  create_cross();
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

void CommHierarchy::create_cross() {
  min_local_size_ = global_.size();
  for (int index = 0; index < cross_size(); ++index) {
    min_local_size_ = std::min(min_local_size_, static_cast<int>(local_groups_[index].size()));
    for (const int rank : local_groups_[index]) cross_rank_of_[rank] = index;
  }
  if (cross_size() == 1 || local_->rank() >= min_local_size_) return;
  const auto members =
      map_each(local_groups_, [&](const std::vector<int>& ranks) { return ranks[local_->rank()]; });
  cross_.emplace(global_.create_group(members, cross_tag));
}

void CommHierarchy::release() noexcept {
  if (cross_) cross_->release();
  local_->members().release();
}

void CommHierarchy::allreduce_and(std::span<std::uint64_t> words) {
  local_->begin_and(words);
  finish_and(words);
}

void CommHierarchy::finish_and(std::span<std::uint64_t> words) {
  local_->finish_and(words);
  if (cross_size() == 1) return;
  if (local_->rank() == 0) cross_->allreduce_and(words);
  local_->broadcast_from_first(words);
}

}  // namespace roundel
