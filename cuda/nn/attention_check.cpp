#include "attention_check.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <stdexcept>

#include "attention_operands.hpp"
#include "base/random.hpp"
#include "nn/backend/backend.hpp"

namespace roundel::nn::gpu {
namespace {

/// With two samples, a wrong stride between samples shows.
constexpr int trial_samples = 2;

/// Shortens the samples to at most two of cuDNN's tiles. The last tile stays as full as it was.
PlanRequest shortened(const PlanRequest& request) {
  constexpr int tile = 128;
  PlanRequest trial = request;
  trial.capacity = trial_samples;
  for (Value& source : trial.nodes[0].sources) {
    int& length = source.type.shape[0];
    if (length > 2 * tile) length = tile + 1 + (length - 1) % tile;
  }
  return trial;
}

/// The output and the gradients of the queries, keys and values, each as dense rows.
using TrialResults = std::array<std::vector<float>, 4>;
constexpr std::array trial_result_names{"output", "query gradient", "key gradient",
                                        "value gradient"};

class AttentionTrial {
 public:
  explicit AttentionTrial(const PlanRequest& request)
      : backend_(request.backend),
        shape_(attention_shape_of(request.node())),
        rows_(trial_samples * shape_.length),
        plain_(request.plain_plan(request)),
        tokens_(std::max(request.node().sources[0].type.sequence, 0) + 1) {
    for (int row = 0; row <= rows_; row += shape_.length) tokens_.back().first_rows.push_back(row);
    tokens_.back().row_keys =
        reinterpret_cast<const std::int64_t*>(allocate(sizeof(std::int64_t) * rows_).address());
    operands_.samples = trial_samples;
    operands_.sample_indices = {tokens_.back().row_keys, trial_samples};
    operands_.training = true;
    operands_.tokens = tokens_.data();
    // The scores get a deviation of about 1 whatever the scale, so that the softmax is neither flat
    // nor saturated.
    const float spread = std::abs(shape_.scale) * std::sqrt(static_cast<float>(shape_.head_size));
    const float bound = std::sqrt(3 / std::clamp(spread, 1e-2F, 1e2F));
    for (const Value& source : request.node().sources) {
      operands_.inputs.push_back(random_rows(source.type.shape.back(), bound));
      operands_.input_gradients.push_back(allocate(operands_.inputs.back().size()));
    }
    operands_.output_gradients = {random_rows(static_cast<int>(shape_.query_width()), 1)};
    operands_.outputs = {allocate(operands_.output_gradient().size())};
    operands_.saved =
        allocate(std::max(plain_.saved_bytes, shape_.statistics_bytes(trial_samples)));
    operands_.scratch = allocate(plain_.scratch_bytes);
  }

  /// An operator may overwrite the output's gradient, so this must be the last run.
  void run_plain() {
    plain_.implementation->forward(operands_);
    plain_.implementation->backward(operands_);
  }

  /// Memory starts as NaNs, which show any value that the passes read first or leave unwritten.
  void run(AttentionPass& forward, AttentionPass& backward) {
    const Activations workspace =
        allocate(std::max(forward.workspace_bytes(), backward.workspace_bytes()));
    for (const Activations memory : operands_.input_gradients) poison(memory);
    for (const Activations memory : {operands_.output(), operands_.saved, workspace})
      poison(memory);
    forward.run(attention_tensors_of(shape_, operands_, false), workspace.address());
    poison(workspace);
    backward.run(attention_tensors_of(shape_, operands_, true), workspace.address());
  }

  TrialResults results() const {
    TrialResults found{download(operands_.output())};
    for (std::size_t port = 0; port < operands_.input_gradients.size(); ++port) {
      found[port + 1] = download(operands_.input_gradients[port]);
    }
    if (!shape_.packed) return found;
    const std::vector<float> joined = std::exchange(found[1], {});
    for (auto next = joined.begin(); next != joined.end();) {
      for (std::size_t part = 1; part < found.size(); ++part) {
        const auto end = next + (part == 1 ? shape_.query_width() : shape_.key_width());
        found[part].insert(found[part].end(), std::exchange(next, end), end);
      }
    }
    return found;
  }

 private:
  Activations allocate(std::size_t bytes) {
    return buffers_.emplace_back(backend_.memory().allocate<std::byte>(bytes)).span();
  }

  void poison(Activations memory) const {
    if (memory.empty()) return;
    DeviceMemory& owner = backend_.memory();
    owner.device().fill(memory.address(), memory.size(), 0xFF, owner.stream());
  }

  Activations random_rows(int width, float bound) {
    std::vector<float> values(static_cast<std::size_t>(rows_) * width);
    for (float& value : values) {
      value = bound * (static_cast<float>(random_bits(1, drawn_++) >> 40) * 0x1p-23F - 1);
    }
    float* uploaded = floats(allocate(sizeof(float) * values.size()));
    backend_.memory().upload<float>({uploaded, values.size()}, values.data());
    const Activations rounded = allocate(attention_element_bytes * values.size());
    backend_.transformer().run(rows_, LoadRows{width, uploaded, width, rounded.address()});
    return rounded;
  }

  std::vector<float> download(Activations tensor) const {
    std::vector<float> values(tensor.size() / attention_element_bytes);
    backend_.tensors().download(values.data(), tensor, std::ssize(values));
    return values;
  }

  Backend& backend_;
  AttentionShape shape_;
  int rows_;
  Plan plain_;
  std::vector<PackedTokens> tokens_;
  std::vector<Buffer<std::byte>> buffers_;
  Operands operands_;
  std::uint64_t drawn_ = 0;
};

/// The norm of the difference, as a share of the norm of `expected`.
double relative_distance(const std::vector<float>& found, const std::vector<float>& expected) {
  double difference = 0;
  double size = 0;
  for (std::size_t index = 0; index < expected.size(); ++index) {
    difference += std::pow(double{found[index]} - expected[index], 2);
    size += std::pow(double{expected[index]}, 2);
  }
  return difference == 0 ? 0 : std::sqrt(difference / size);
}

}  // namespace

std::string find_attention_fault(AttentionEngine& engine, const PlanRequest& request,
                                 Precision type, bool deterministic) {
  const PlanRequest small = shortened(request);
  std::array<std::unique_ptr<AttentionPass>, 2> passes;
  try {
    for (const bool backward : {false, true}) {
      passes[backward ? 1 : 0] =
          engine.plan(attention_shape_of(small.node()), trial_samples, backward);
    }
  } catch (const std::runtime_error& error) {
    return error.what();
  }

  AttentionTrial trial(small);
  std::vector<TrialResults> fused(deterministic ? 2 : 1);
  for (TrialResults& results : fused) {
    try {
      trial.run(*passes[0], *passes[1]);
    } catch (const std::runtime_error& error) {
      return error.what();
    }
    // The download is outside the try block, because an exception from a wait must end the run.
    results = trial.results();
  }
  trial.run_plain();
  const TrialResults plain = trial.results();

  // Both paths round a few times on the way, so four times the type's epsilon is allowed.
  const double tolerance = type == Precision::bf16 ? 0x1p-5 : 0x1p-8;
  for (std::size_t part = 0; part < plain.size(); ++part) {
    const double distance = relative_distance(fused.front()[part], plain[part]);
    if (std::isnan(distance) || distance > tolerance) {
      return fmt::format("its {} disagrees with the plain one by {:.1f}%, and {:.1f}% is allowed",
                         trial_result_names[part], 100 * distance, 100 * tolerance);
    }
  }
  return fused.front() == fused.back() ? "" : "two runs on the same input gave different results";
}

}  // namespace roundel::nn::gpu
