#include "data/loader/dataset_view.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <span>

#include "data/formats/strings.hpp"
#include "nn/graph/random.hpp"

namespace roundel::data {
namespace {

std::span<const float> targets_of(const Dataset& dataset, std::int64_t index) {
  return std::span(dataset.shared_targets())
      .subspan(index * dataset.target_count(), dataset.target_count());
}

/// A sample with several labels counts for the rarest of them, so that rare classes reach both
/// parts. Samples with none, and those whose targets are measurements, form one group.
std::vector<std::int32_t> rarest_labels(const Dataset& dataset) {
  std::vector<std::int32_t> groups(dataset.size(), -1);
  const auto is_binary = [](float target) { return target == 0 || target == 1; };
  if (!std::ranges::all_of(dataset.shared_targets(), is_binary)) return groups;
  std::vector<std::int64_t> counts(dataset.target_count());
  for (std::size_t at = 0; at < dataset.shared_targets().size(); ++at) {
    counts[at % counts.size()] += dataset.shared_targets()[at] == 1 ? 1 : 0;
  }
  for (std::int64_t index = 0; index < dataset.size(); ++index) {
    const std::span<const float> targets = targets_of(dataset, index);
    std::int32_t& rarest = groups[index];
    for (std::int32_t label = 0; label < std::ssize(targets); ++label) {
      if (targets[label] == 1 && (rarest < 0 || counts[label] < counts[rarest])) rarest = label;
    }
  }
  return groups;
}

[[noreturn]] void refuse_lone_sample(const Dataset& dataset, std::int64_t index) {
  const std::int32_t label = dataset.shared_labels()[index];
  const std::vector<std::string>& names = dataset.class_names();
  throw InputError(
      "--val-split",
      fmt::format("the class {} has too few samples to split: its only one is {}. Add another, "
                  "remove the class, or pass --val-data instead",
                  label < std::ssize(names) ? quoted_excerpt(names[label]) : std::to_string(label),
                  dataset.position(index)));
}

/// Its targets are the inner set's own, which that may therefore augment.
class Subset final : public DatasetView {
 public:
  using DatasetView::DatasetView;

  void read_with_targets(std::int64_t index, std::optional<std::uint64_t> key, std::byte* sample,
                         float* targets) const override {
    inner().read_with_targets(inner_index(index), key, sample, targets);
  }
};

std::unique_ptr<Dataset> subset(const SharedDataset& dataset, std::vector<std::int64_t> indices,
                                const std::string& source) {
  std::ranges::sort(indices);
  DatasetView::Contents contents = DatasetView::contents_of(*dataset);
  contents.source = source;
  for (const std::int64_t index : indices) {
    contents.labels.push_back(dataset->shared_labels()[index]);
    const std::span<const float> targets = targets_of(*dataset, index);
    contents.targets.insert(contents.targets.end(), targets.begin(), targets.end());
  }
  return std::make_unique<Subset>(dataset, std::move(contents), std::move(indices));
}

}  // namespace

DatasetView::Contents DatasetView::contents_of(const Dataset& dataset) {
  return {dataset.source(),
          dataset.label_source(),
          dataset.extent(),
          dataset.type(),
          {},
          dataset.class_names(),
          dataset.target_count(),
          {},
          dataset.shared_labels(),
          dataset.shared_targets()};
}

HeldOutSplit hold_out(const SharedDataset& dataset, double share) {
  const bool has_targets = dataset->target_count() > 0;
  const SharedArray<std::int32_t> labels =
      has_targets ? rarest_labels(*dataset) : dataset->shared_labels();
  std::map<std::int32_t, std::vector<std::int64_t>> groups;
  for (std::int64_t index = 0; index < dataset->size(); ++index) {
    groups[labels[index]].push_back(index);
  }
  // Checkpoints depend on this key, since a resumed run must hold out the same samples.
  const std::uint64_t key = nn::random_key(0, nn::RandomUse::held_out);
  std::vector<std::int64_t> kept;
  std::vector<std::int64_t> held;
  for (auto& [label, members] : groups) {
    const std::int64_t size = std::ssize(members);
    if (size == 1 && !has_targets) refuse_lone_sample(*dataset, members[0]);
    std::ranges::stable_sort(members, {}, [&](auto index) { return random_bits(key, index); });
    const std::int64_t wanted = std::llround(share * static_cast<double>(size));
    const auto middle = members.begin() + std::min(std::max<std::int64_t>(wanted, 1), size - 1);
    held.insert(held.end(), members.begin(), middle);
    kept.insert(kept.end(), middle, members.end());
  }
  if (held.empty()) {
    throw InputError("--val-split", fmt::format("{} has too few samples to split: no two have the "
                                                "same labels",
                                                dataset->source()));
  }
  return {subset(dataset, std::move(kept), dataset->source()),
          subset(dataset, std::move(held), "the held-out share of " + dataset->source())};
}

}  // namespace roundel::data
