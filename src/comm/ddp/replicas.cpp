// Makes the replicas of a model equal, and checks that they still are.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <map>

#include "base/rank_set.hpp"
#include "base/text.hpp"
#include "comm/collectives/allgather_object.hpp"
#include "roundel/state.hpp"

namespace roundel {
namespace {

using TensorsByName = std::map<std::string, Tensor>;

/// A description of one tensor, which must be the same on all ranks.
struct TensorInfo {
  std::string name;
  std::string text;

  auto fields() { return std::tie(name, text); }
};

// The ranks run one build of the library, so they share std::hash.
std::uint64_t hash_bytes(std::string_view bytes) { return std::hash<std::string_view>{}(bytes); }

TensorsByName sort_by_name(const std::vector<NamedTensor>& state, const char* call) {
  TensorsByName sorted;
  for (const auto& [name, tensor] : state) {
    if (name.empty()) throw UsageError(fmt::format("{}: every tensor needs a name", call));
    if (!sorted.emplace(name, tensor).second) {
      throw UsageError(
          fmt::format("{}: two tensors are named \"{}\"", call, escape_controls(name)));
    }
    if (tensor.bytes() > 0 && tensor.data() == nullptr) {
      throw UsageError(fmt::format("{}: \"{}\" is null but its shape is {}", call,
                                   escape_controls(name), to_string(tensor.shape())));
    }
  }
  return sorted;
}

/// Hashes in blocks, so that a device tensor needs little host memory. Host tensors hash alike.
std::uint64_t checksum(Context& context, const Tensor& tensor) {
  constexpr std::size_t block_bytes = std::size_t{4} << 20;
  const std::size_t bytes = tensor.bytes();
  std::vector<std::uint64_t> hashes;
  std::string staging;
  for (std::size_t done = 0; done < bytes; done += block_bytes) {
    std::string_view block(static_cast<const char*>(tensor.data()) + done,
                           std::min(block_bytes, bytes - done));
    if (tensor.memory() == Memory::device) {
      staging.resize(block.size());
      context.copy(ConstTensor(block).on_device(tensor.stream()), staging);
      block = staging;
    }
    hashes.push_back(hash_bytes(block));
  }
  return hash_bytes(wire::encode(hashes));
}

/// Returns a line for each tensor that differs, or nothing. All ranks get the same text.
std::string compare_tensors(Context& context, const std::vector<TensorInfo>& mine,
                            const char* call) {
  const std::string operation = std::string("roundel::") + call;
  const std::uint64_t hash = hash_bytes(wire::encode(mine));
  std::array extremes{hash, ~hash};
  context.allreduce(extremes, Reduction::min, operation);
  if (extremes[0] == ~extremes[1]) return {};

  // Only one rank of each group of equal ones sends its list. A rank that has joined is in none.
  constexpr std::size_t max_lists = 16;
  RankGroups by_hash;
  const auto hashes = allgather_object(context, std::to_string(hash), operation + " hashes");
  std::vector<std::string> hosts;
  for (int rank = 0; rank < context.size(); ++rank) {
    hosts.push_back(context.host_name(rank));
    if (!hashes[rank].empty()) by_hash.add(hashes[rank], RankSet::of(rank));
  }
  std::vector<RankGroups::Group> groups = by_hash.by_lowest_rank();
  const std::size_t distinct = groups.size();
  groups.resize(std::min(distinct, +max_lists));
  const bool sends = std::ranges::any_of(
      groups, [&](const RankGroups::Group& group) { return group.ranks.at(0) == context.rank(); });
  const auto lists =
      allgather_object(context, sends ? mine : std::vector<TensorInfo>(), operation + " details");

  RankSet compared;
  std::map<std::string, RankGroups> texts;
  for (const RankGroups::Group& group : groups) {
    compared.merge(group.ranks);
    for (const TensorInfo& info : lists[group.ranks.at(0)]) {
      texts[info.name].add(info.text, group.ranks);
    }
  }
  std::vector<std::string> lines;
  for (auto& [name, text] : texts) {
    text.add("missing", compared.without(text.ranks()));
    const std::string differences = text.describe_differences(hosts);
    if (!differences.empty())
      lines.push_back(fmt::format("\"{}\" is {}", escape_controls(name), differences));
  }
  const std::string scope =
      distinct > max_lists ? fmt::format(", among the first {} of {} versions", max_lists, distinct)
                           : "";
  return fmt::format("{} of {} tensors{}:\n  {}\n", lines.size(), texts.size(), scope,
                     describe_list(lines, 8, "\n  "));
}

}  // namespace

void broadcast_state(Context& context, const std::vector<NamedTensor>& state, int root) {
  if (root < 0 || root >= context.size()) {
    throw UsageError(fmt::format("broadcast_state: the root is {}, but the ranks are 0 to {}", root,
                                 context.size() - 1));
  }
  std::vector<TensorInfo> infos;
  std::map<std::string, std::vector<Tensor>> groups;
  for (const auto& [name, tensor] : sort_by_name(state, "broadcast_state")) {
    const std::string kind = to_string(tensor.memory()) + " " + to_string(tensor.type());
    infos.push_back({name, kind + " " + to_string(tensor.shape())});
    groups[kind].push_back(tensor);
  }
  const std::string differences = compare_tensors(context, infos, "broadcast_state");
  if (!differences.empty()) {
    throw MismatchError("broadcast_state: ranks disagree on " + differences +
                        "Check that every rank builds the same model.");
  }
  for (const auto& [kind, tensors] : groups) {
    context.broadcast_group(tensors, root, "roundel::broadcast_state " + kind);
  }
}

void check_replicas(Context& context, const std::vector<NamedTensor>& state) {
  std::vector<TensorInfo> infos;
  for (const auto& [name, tensor] : sort_by_name(state, "check_replicas")) {
    infos.push_back({name, fmt::format("{} {} #{:016x}", to_string(tensor.type()),
                                       to_string(tensor.shape()), checksum(context, tensor))});
  }
  const std::string differences = compare_tensors(context, infos, "check_replicas");
  if (differences.empty()) return;
  throw MismatchError("the replicas differ in " + differences +
                      "Check that they start from broadcast_state() and that every rank applies "
                      "the same update.");
}

}  // namespace roundel
