// Reads a safetensors file of `inputs` and `labels`. Samples are read as they are needed, so the
// ranks of a node share one copy in the page cache.
#include <fmt/core.h>

#include <algorithm>

#include "data/formats/safetensors.hpp"
#include "data/formats/shard_files.hpp"
#include "data/index/index_session.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::data {
namespace {

bool is_floating(const StoredTensor& tensor) { return tensor.type.find('F') != std::string::npos; }

std::vector<std::int32_t> read_labels(const SafetensorsFile& file, std::int64_t samples) {
  const StoredTensor& tensor = file.tensor("labels");
  if (is_floating(tensor) || (tensor.shape.size() == 2 && tensor.shape[1] > 1)) {
    throw InputError(
        file.path(),
        fmt::format("its \"labels\" are {} of the shape {}, but classes must be "
                    "I64 or other integers, of the shape [{}]. For several labels a sample pass "
                    "--loss bce, and for numbers --loss mse",
                    tensor.type, describe(tensor.shape), samples));
  }
  if (tensor.count != static_cast<std::uint64_t>(samples) || tensor.shape.empty() ||
      tensor.shape[0] != samples) {
    throw InputError(file.path(),
                     fmt::format("has {} inputs, so \"labels\" must have the shape [{}], not {}",
                                 samples, samples, describe(tensor.shape)));
  }
  std::vector<std::int32_t> labels;
  std::vector<std::int64_t> block(std::min<std::size_t>(tensor.count, 1 << 17));
  while (labels.size() < tensor.count) {
    const std::size_t count = std::min<std::size_t>(block.size(), tensor.count - labels.size());
    file.read_integers(tensor, labels.size(), count, block.data());
    for (std::size_t index = 0; index < count; ++index) {
      if (block[index] < 0 || block[index] >= max_classes) {
        throw InputError(file.path(),
                         fmt::format("sample {} has the label {}; labels run from 0 to at most {}",
                                     labels.size(), block[index], max_classes - 1));
      }
      labels.push_back(static_cast<std::int32_t>(block[index]));
    }
  }
  return labels;
}

/// Whole numbers are targets too if a sample has several, as in a table of zeros and ones.
bool holds_targets(const StoredTensor& labels, LabelKind kind) {
  return kind == LabelKind::numbers ||
         (kind == LabelKind::several_classes &&
          (is_floating(labels) || (labels.shape.size() == 2 && labels.shape[1] > 1)));
}

std::vector<float> read_targets(const SafetensorsFile& file, std::int64_t samples) {
  const StoredTensor& tensor = file.tensor("labels");
  if (tensor.shape.empty() || tensor.shape.size() > 2 || tensor.shape[0] != samples ||
      tensor.count == 0 || tensor.count / samples > max_classes) {
    throw InputError(
        file.path(),
        fmt::format("has {0} inputs, so \"labels\" must have the shape [{0}, outputs], not {1}",
                    samples, describe(tensor.shape)));
  }
  std::vector<float> targets(tensor.count);
  if (is_floating(tensor)) {
    file.read_floats(tensor, 0, targets.size(), targets.data());
    return targets;
  }
  std::vector<std::int64_t> whole(tensor.count);
  file.read_integers(tensor, 0, whole.size(), whole.data());
  std::ranges::transform(whole, targets.begin(),
                         [](auto value) { return static_cast<float>(value); });
  return targets;
}

void index_safetensors(const std::string& path, LabelKind kind, IndexWriter& writer) {
  const SafetensorsFile file(path);
  const StoredTensor& inputs = file.tensor("inputs");
  writer.add_value("shape", sample_shape(path, inputs.shape));
  float first = 0;
  file.read_floats(inputs, 0, 1, &first);  // Refuses a wrong type before training starts.
  const std::int64_t samples = inputs.shape[0];
  const bool has_targets = holds_targets(file.tensor("labels"), kind);
  writer.add("targets", has_targets ? read_targets(file, samples) : std::vector<float>());
  writer.add("labels",
             has_targets ? std::vector<std::int32_t>(samples) : read_labels(file, samples));
  writer.add("shards", ShardFiles(std::vector{path}).states());
}

class SafetensorsDataset final : public Dataset {
 public:
  SafetensorsDataset(const std::string& path, const Index& index)
      : Dataset(contents_of(path, index)),
        file_(path),
        inputs_(file_.tensor("inputs")),
        watched_(std::vector{path}, index.array<ShardState>("shards")) {}

  void read(std::int64_t index, std::byte* target) const override {
    const std::int64_t count = extent().count();
    file_.read_floats(inputs_, index * count, count, reinterpret_cast<float*>(target));
  }

 private:
  static Contents contents_of(const std::string& path, const Index& index) {
    Contents contents{
        path, path, index.value<nn::SampleShape>("shape"), nn::SampleType::float32, {}};
    contents.shared_labels = index.array<std::int32_t>("labels");
    contents.shared_targets = index.array<float>("targets");
    contents.target_count =
        static_cast<int>(contents.shared_targets.size() / contents.shared_labels.size());
    return contents;
  }

  SafetensorsFile file_;
  StoredTensor inputs_;
  ShardFiles watched_;  ///< Makes check_files_unchanged() cover the file.
};

}  // namespace

std::unique_ptr<Dataset> open_safetensors_dataset(const std::string& path, LabelKind kind) {
  const auto build = [&](IndexWriter& writer) { index_safetensors(path, kind, writer); };
  return std::make_unique<SafetensorsDataset>(
      path, open_index({path, {path}, "safetensors " + recipe_of({.labels = kind})}, build));
}

}  // namespace roundel::data
