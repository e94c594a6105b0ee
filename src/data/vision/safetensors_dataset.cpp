// Reads a safetensors file of `inputs` and `labels`. Samples are read as they are needed, so the
// ranks of a node share one copy in the page cache.
#include <fmt/core.h>

#include <algorithm>
#include <array>

#include "data/formats/safetensors.hpp"
#include "data/formats/shard_files.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::data {
namespace {

std::vector<std::int32_t> read_labels(const SafetensorsFile& file, std::int64_t samples) {
  const StoredTensor& tensor = file.tensor("labels");
  if (tensor.count != static_cast<std::uint64_t>(samples) || tensor.shape.empty() ||
      tensor.shape[0] != samples) {
    throw InputError(file.path(),
                     fmt::format("has {} inputs, so \"labels\" must have the shape [{}], not {}",
                                 samples, samples, describe(tensor.shape)));
  }
  std::vector<std::int32_t> labels;
  std::array<std::int64_t, 4096> block{};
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

class SafetensorsDataset final : public Dataset {
 public:
  explicit SafetensorsDataset(SafetensorsFile file)
      : Dataset(contents_of(file)),
        file_(std::move(file)),
        inputs_(file_.tensor("inputs")),
        watched_(std::vector{file_.path()}) {}

  void read(std::int64_t index, std::byte* target) const override {
    const std::int64_t count = extent().count();
    file_.read_floats(inputs_, index * count, count, reinterpret_cast<float*>(target));
  }

 private:
  static Contents contents_of(const SafetensorsFile& file) {
    const StoredTensor& inputs = file.tensor("inputs");
    const nn::SampleShape shape = sample_shape(file.path(), inputs.shape);
    float first = 0;
    file.read_floats(inputs, 0, 1, &first);  // Refuses a wrong type before training starts.
    return {file.path(), file.path(), shape, nn::SampleType::float32,
            read_labels(file, inputs.shape[0])};
  }

  SafetensorsFile file_;
  StoredTensor inputs_;
  ShardFiles watched_;  ///< Makes check_files_unchanged() cover the file.
};

}  // namespace

std::unique_ptr<Dataset> open_safetensors_dataset(const std::string& path) {
  return std::make_unique<SafetensorsDataset>(SafetensorsFile(path));
}

}  // namespace roundel::data
