// A user's program, whose models and data sets differ from the built-in ones where the trainer
// might make assumptions. saved_models_test.py runs it.
#include <algorithm>
#include <array>
#include <cstring>

#include "roundel/train.hpp"

namespace {

namespace nn = roundel::nn;
namespace data = roundel::data;
using roundel::models::ModelOptions;

constexpr int sample_count = 8;
constexpr int odd_sample = 5;

/// Its last parameter is a matrix, not a vector with an entry for each class.
nn::Graph build_without_bias(const ModelOptions& options) {
  return nn::Graph(options.input)
      .add(nn::Convolution{4, 1}, "body")
      .add(nn::Convolution{options.classes, 1, 1, 0, /*bias=*/false}, "head")
      .add(nn::AdaptiveAveragePool{1});
}

/// Its questions have 10 words and its answers' embedding 20, whatever the output has.
nn::Graph build_translator(const ModelOptions& options) {
  nn::Graph graph(options.input);
  const nn::Value tokens = graph.tip();
  graph.add(nn::Embedding{nn::Utterance::question, 10, 4}, "source");
  const nn::Value state = graph.add(nn::Encoder{4}, "encoder").tip();
  graph.from(tokens).add(nn::Embedding{nn::Utterance::answer, 20, 4}, "target");
  graph.join(nn::Decoder{}, {graph.tip(), state}, "decoder");
  return graph.add(nn::Readout{options.classes}, "output");
}

/// "tokens:A,B,C,D" gives one sample the question A B and the answer C D.
class Tokens final : public data::Dataset {
 public:
  explicit Tokens(const std::string& path)
      : Dataset({path,
                 path,
                 {1, 2, 2},
                 nn::SampleType::token,
                 std::vector<std::int32_t>(sample_count)}) {
    std::size_t separator = path.find(':');
    for (std::int32_t& token : odd_) {
      token = std::stoi(path.substr(separator + 1));
      separator = path.find(',', separator + 1);
    }
  }

  void read(std::int64_t index, std::byte* target) const override {
    constexpr std::array<std::int32_t, 4> plain{4, 5, 4, 5};
    std::memcpy(target, index == odd_sample ? odd_.data() : plain.data(), sizeof plain);
  }

 private:
  std::array<std::int32_t, 4> odd_{};
};

/// "letters:ba" has the classes b and a, in that order. A sample is hot in its letter's channel.
/// The letter "-" gives one sample a negative label.
class Letters final : public data::Dataset {
 public:
  Letters(const std::string& path, const std::string& letters)
      : Dataset(contents_of(path, letters)) {}

  void read(std::int64_t index, std::byte* target) const override {
    std::array<float, 3> sample{};
    sample.at(class_names()[labels()[index]][0] - 'a') = 1;
    std::memcpy(target, sample.data(), sizeof sample);
  }

 private:
  static Contents contents_of(const std::string& path, const std::string& letters) {
    Contents contents{path, path, {3, 1, 1}, nn::SampleType::float32, {}};
    for (const char letter : letters) contents.class_names.emplace_back(1, letter);
    for (int index = 0; index < sample_count; ++index) {
      contents.labels.push_back(index % static_cast<int>(letters.size()));
    }
    if (letters == "-") contents.labels[odd_sample] = -1;
    return contents;
  }
};

std::unique_ptr<data::Dataset> open_data(const std::string& path, data::Split /*split*/) {
  if (path.starts_with("tokens:")) return std::make_unique<Tokens>(path);
  if (path.starts_with("letters:")) {
    return std::make_unique<Letters>(path, path.substr(path.find(':') + 1));
  }
  return nullptr;
}

}  // namespace

int main(int argc, char** argv) {
  return roundel::train::run(argc, argv,
                             {{{"unbiased", build_without_bias},
                               {"translator", build_translator},
                               {"talker", build_translator, {{1, 2, 4}, 50, 0, 4}}},
                              open_data});
}
