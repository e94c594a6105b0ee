// A task that predicts a file's next byte from the two before it, and is scored in bits per byte.
// In Roundel's tree this would be src/train/tasks/next_byte/task.cpp.
#include "train/tasks/task.hpp"

#include <fmt/core.h>

#include <array>
#include <cstring>
#include <fstream>
#include <numbers>

namespace roundel::train {
namespace {

constexpr int byte_values = 256;
constexpr int context_bytes = 2;

/// Sample i is bytes i and i + 1, each one-hot, and its label is byte i + 2.
class ByteWindows final : public data::Dataset {
 public:
  ByteWindows(const std::string& path, std::vector<unsigned char> bytes)
      : Dataset({path,
                 path,
                 {context_bytes * byte_values},
                 nn::SampleType::float32,
                 {bytes.begin() + context_bytes, bytes.end()}}),
        bytes_(std::move(bytes)) {}

  void read(std::int64_t index, std::byte* target) const override {
    std::array<std::array<float, byte_values>, context_bytes> sample{};
    for (int place = 0; place < context_bytes; ++place) sample[place][bytes_[index + place]] = 1;
    std::memcpy(target, sample.data(), sizeof sample);
  }

 private:
  std::vector<unsigned char> bytes_;
};

std::unique_ptr<data::Dataset> open_file(const std::string& path) {
  std::ifstream file(path, std::ios::binary);
  std::vector<unsigned char> bytes;
  for (char byte = 0; file.get(byte);) bytes.push_back(byte);
  if (!file.eof()) throw data::InputError(path, "cannot be read");
  if (bytes.size() <= context_bytes) throw data::InputError(path, "is too short to learn from");
  return std::make_unique<ByteWindows>(path, std::move(bytes));
}

double bits_per_byte(const Score& score) { return score.loss() / std::numbers::ln2; }

// The defaults give the rest: the loss is the cross-entropy with the labels, and the checkpoint
// with the lowest validation loss is the best.
class NextByte final : public Task {
 public:
  TaskData open(const Flags& flags, const ModelDescription& /*stored*/) const override {
    if (!flags.data) throw data::InputError("--data", "is needed: any file");
    return {.training = open_file(*flags.data),
            .validation = flags.val_data ? open_file(*flags.val_data) : nullptr,
            .classes = byte_values};
  }

  std::string output_noun() const override { return "byte values"; }

  std::string describe_score(const Score& score, int /*outputs*/) const override {
    return fmt::format("{:.3f} bits per byte", bits_per_byte(score));
  }

  std::vector<Metric> metrics(const Score& score) const override {
    if (score.targets == 0) return {{"bits_per_byte", {}}};
    return {{"bits_per_byte", bits_per_byte(score)}};
  }
};

}  // namespace

const Task& next_byte_task() {
  static const NextByte task;
  return task;
}

}  // namespace roundel::train
