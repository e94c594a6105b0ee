#include "comm/transport/fabric.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "base/text.hpp"

namespace roundel {
namespace {

/// Inside one node the staging ring should stay in cache; a network wants long messages.
constexpr std::size_t staging_bytes_in_node = std::size_t{256} << 10;
constexpr std::size_t staging_bytes_across_nodes = std::size_t{2} << 20;

enum SubsetTag { node_tag = 1, lone_tag, lane_tag };

}  // namespace

Fabric::Fabric(const Communicator& job, const Topology& topology, bool shared_memory,
               const Log& log)
    : job_(job), neighbourhood_of_(job.size()) {
  const std::vector<std::string> failures =
      job.allgather(join_neighbourhood(topology, shared_memory));

  std::vector<std::vector<int>> neighbourhoods;
  std::vector<std::string> complaints;
  for (const std::vector<int>& node : topology.nodes) {
    const std::string& failure = failures[node.front()];
    if (shared_memory && failure.empty()) {
      neighbourhoods.push_back(node);
      continue;
    }
    for (const int rank : node) neighbourhoods.push_back({rank});
    if (shared_memory) complaints.push_back(topology.hosts[node.front()] + ": " + failure);
  }
  if (job.rank() == 0 && !complaints.empty()) {
    log.write(LogLevel::warning,
              fmt::format("no shared memory ({}). Ranks there exchange through MPI, which is "
                          "slower. In a container, enlarge /dev/shm (Docker: --shm-size).",
                          describe_list(complaints, 3, "; ")));
  }
  lay_lanes(neighbourhoods);
}

std::string Fabric::join_neighbourhood(const Topology& topology, bool shared_memory) {
  const std::size_t staging_bytes = topology.nodes.size() == 1 && shared_memory
                                        ? staging_bytes_in_node
                                        : staging_bytes_across_nodes;
  const std::vector<int>& node = topology.nodes[topology.node];
  std::string failure;
  if (shared_memory && node.size() > 1) {
    Communicator members = job_.subset(node, node_tag);
    auto attempt = SharedMemory::create(members, Neighbourhood::part_bytes(staging_bytes));
    if (attempt.memory) {
      neighbourhood_.emplace(std::move(members), std::move(attempt.memory), staging_bytes);
      return {};
    }
    members.release();
    failure = attempt.failure;
  }
  neighbourhood_.emplace(job_.subset({job_.rank()}, lone_tag), nullptr, staging_bytes_across_nodes);
  return failure;
}

void Fabric::lay_lanes(const std::vector<std::vector<int>>& neighbourhoods) {
  neighbourhoods_ = static_cast<int>(neighbourhoods.size());
  members_ = neighbourhoods;
  lanes_ = job_.size();
  for (int index = 0; index < neighbourhoods_; ++index) {
    lanes_ = std::min(lanes_, static_cast<int>(neighbourhoods[index].size()));
    for (const int rank : neighbourhoods[index]) neighbourhood_of_[rank] = index;
  }
  if (neighbourhoods_ == 1 || neighbourhood_->rank() >= lanes_) return;
  std::vector<int> members;
  members.reserve(neighbourhoods.size());
  for (const std::vector<int>& ranks : neighbourhoods) {
    members.push_back(ranks[neighbourhood_->rank()]);
  }
  lane_.emplace(job_.subset(members, lane_tag));
}

void Fabric::release() noexcept {
  if (lane_) lane_->release();
  neighbourhood_->members().release();
}

void Fabric::and_together(std::span<std::uint64_t> words) {
  neighbourhood_->and_together(words);
  if (neighbourhoods_ == 1) return;
  if (neighbourhood_->rank() == 0) lane_->and_together(words);
  neighbourhood_->copy_from_first(words);
}

}  // namespace roundel
