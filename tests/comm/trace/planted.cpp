// `train` with a model and data whose time is sleep, so that it is known and steady.
//   ROUNDEL_TEST_LAYER_MS   of the layer "nap" in each direction, by rank: "10,90,10"
//   ROUNDEL_TEST_SAMPLE_MS  for reading a sample of --data naps
// The last number of a list serves the remaining ranks. Each rank notes when its naps begin and end
// in the file napsRANK, in seconds.
#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <roundel/launch.hpp>
#include <roundel/train.hpp>
#include <sstream>
#include <thread>

namespace {

namespace nn = roundel::nn;
namespace data = roundel::data;

std::chrono::milliseconds time_of_this_rank(const char* variable) {
  const char* list = std::getenv(variable);
  std::istringstream numbers(list != nullptr ? list : "0");
  std::string number;
  std::string next;
  for (int rank = 0; rank <= roundel::launcher_rank() && std::getline(numbers, next, ','); ++rank) {
    number = next;
  }
  return std::chrono::milliseconds(std::stoi(number));
}

std::vector<std::int32_t> two_classes(int count) {
  std::vector<std::int32_t> labels(count, 1);
  labels.front() = 0;
  return labels;
}

class Naps final : public data::Dataset {
 public:
  explicit Naps(data::Split split)
      : Dataset({"naps",
                 "naps",
                 {4},
                 nn::SampleType::float32,
                 two_classes(split == data::Split::training ? 600 : 3)}) {}

  void read(std::int64_t /*index*/, std::byte* target) const override {
    std::memset(target, 0, 4 * sizeof(float));
  }
  /// Only training reads this way, so start-up and validation stay quick.
  void read_augmented(std::int64_t index, std::uint64_t /*key*/, std::byte* target) const override {
    std::this_thread::sleep_for(time_);
    read(index, target);
  }

 private:
  std::chrono::milliseconds time_ = time_of_this_rank("ROUNDEL_TEST_SAMPLE_MS");
};

class Nap final : public nn::CustomOp {
 public:
  void forward(const nn::LayerCall& call) const override { pass_on(call, call.input, call.output); }
  void backward(const nn::LayerCall& call) const override {
    pass_on(call, call.output_gradient, call.input_gradient);
  }

 private:
  void pass_on(const nn::LayerCall& call, const float* from, float* to) const {
    note_time();
    std::this_thread::sleep_for(time_);
    std::copy_n(from, call.samples * call.input_extent.count(), to);
    note_time();
  }

  static void note_time() {
    static std::ofstream file("naps" + std::to_string(roundel::launcher_rank()));
    const std::chrono::duration<double> now = std::chrono::steady_clock::now().time_since_epoch();
    file << std::fixed << now.count() << '\n';
  }

  std::chrono::milliseconds time_ = time_of_this_rank("ROUNDEL_TEST_LAYER_MS");
};

nn::Graph napping(const roundel::models::ModelOptions& options, int width, bool norm) {
  nn::Graph graph(options.input);
  graph.add(nn::Linear{width}, "first");
  graph.add(nn::Custom{std::make_shared<Nap>()}, "nap");
  if (norm) graph.add(nn::BatchNorm{}, "norm");
  return graph.add(nn::Linear{width}, "second").add(nn::Linear{options.classes}, "head");
}

}  // namespace

int main(int argc, char** argv) {
  using roundel::models::ModelOptions;
  return roundel::train::run(
      argc, argv,
      {{{"narrow", [](const ModelOptions& options) { return napping(options, 8, false); }},
        {"normed", [](const ModelOptions& options) { return napping(options, 8, true); }},
        {"wide", [](const ModelOptions& options) { return napping(options, 256, false); }},
        {"plain",
         [](const ModelOptions& options) {
           return nn::Graph(options.input).add(nn::Linear{options.classes}, "head");
         }}},
       [](const std::string& path, data::Split split) {
         return path == "naps" ? std::make_unique<Naps>(split) : nullptr;
       }});
}
