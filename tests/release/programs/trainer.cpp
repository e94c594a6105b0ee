// Names everything in roundel/train.hpp of release 0.1.0. `trainer inspect` checks what a program
// can read from a graph. With any other arguments it is `train`, with models and data of its own.
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <roundel/train.hpp>

#define CHECK(...) check((__VA_ARGS__), #__VA_ARGS__)

namespace {

namespace data = roundel::data;
namespace models = roundel::models;
namespace nn = roundel::nn;

void check(bool holds, const char* text) {
  if (holds) return;
  std::fprintf(stderr, "not true: %s\n", text);
  std::exit(1);
}

/// A number from -1 to 1 that is the same on every processor.
float noise(std::uint64_t key) {
  key = (key + 1) * 0x9E3779B97F4A7C15;
  key = (key ^ (key >> 29)) * 0xBF58476D1CE4E5B9;
  return static_cast<float>(key >> 48) / 32768 - 1;
}

/// Noisy images of six classes. No two of their three dimensions are equal.
class Patterns final : public data::Dataset {
 public:
  explicit Patterns(int count) : Dataset(contents_of(count)) {}

  void read(std::int64_t index, std::byte* target) const override {
    if (index >= size()) throw data::CorruptSample(source(), "has no such sample");
    for (std::int64_t at = 0; at < extent().count(); ++at) {
      const float value = noise(labels()[index] * 100 + at) + noise((size() + index) * 100 + at);
      std::memcpy(target + at * sizeof value, &value, sizeof value);
    }
  }
  void read_augmented(std::int64_t index, std::uint64_t key, std::byte* target) const override {
    Dataset::read_augmented(index, key, target);
  }
  bool is_costly_to_read() const override { return Dataset::is_costly_to_read(); }

 private:
  static Contents contents_of(int count) {
    Contents contents;
    contents.source = "patterns";
    contents.label_source = "pattern labels";
    contents.extent = {3, 6, 5};
    contents.type = nn::SampleType::float32;
    contents.class_names = {"a", "b", "c", "d", "e", "f"};
    for (int index = 0; index < count; ++index) contents.labels.push_back(index % 6);
    return contents;
  }
};

/// Questions of two words, each answered with the same words in the other order.
class Echoes final : public data::Dataset {
 public:
  Echoes()
      : Dataset(
            {"echoes", "echoes", {1, 2, 3}, nn::SampleType::token, std::vector<std::int32_t>(40)}) {
  }

  void read(std::int64_t index, std::byte* target) const override {
    const auto first = static_cast<std::int32_t>(nn::first_word + index % 5);
    const auto second = static_cast<std::int32_t>(nn::first_word + index % 3);
    const std::int32_t tokens[] = {first, second, nn::padding_token, second, first, nn::end_token};
    std::memcpy(target, tokens, sizeof tokens);
  }
};

/// Multiplies each channel by a weight. It relies on the order of the elements.
class ChannelScale final : public nn::OwnLayer {
 public:
  nn::Extent output(const nn::Extent& input) const override { return OwnLayer::output(input); }
  std::vector<nn::Parameter> parameters(const nn::Extent& input) const override {
    return {{"weight", {input.channels}, {nn::Distribution::uniform, 1.5F}, nn::Role::weight}};
  }
  bool runs_on_gpus() const override { return OwnLayer::runs_on_gpus(); }

  void forward(const nn::LayerCall& call) const override {
    CHECK(call.stream == nullptr && call.input_extent == call.output_extent);
    for (std::int64_t at = 0; at < call.samples * call.input_extent.count(); ++at) {
      call.output[at] = call.input[at] * call.parameters[0][at % call.input_extent.channels];
    }
  }

  void backward(const nn::LayerCall& call) const override {
    CHECK(call.training);
    const int channels = call.input_extent.channels;
    for (int channel = 0; channel < channels; ++channel) call.parameter_gradients[0][channel] = 0;
    for (std::int64_t at = 0; at < call.samples * call.input_extent.count(); ++at) {
      call.parameter_gradients[0][at % channels] += call.output_gradient[at] * call.input[at];
      if (call.input_gradient != nullptr) {
        call.input_gradient[at] = call.output_gradient[at] * call.parameters[0][at % channels];
      }
    }
  }
};

nn::Graph build_small(const models::ModelOptions& options) {
  return nn::Graph(options.input)
      .add(nn::Convolution{8, 3, 1, 1, false}, "stem")
      .add(nn::BatchNorm{}, "norm")
      .add(nn::Relu{})
      .add(nn::Convolution{7, 3, 1, 1}, "body")
      .add(nn::Relu{})
      .add(nn::MaxPool{2, 2})
      .add(nn::Flatten{})
      .add(nn::Dropout{options.dropout})
      .add(nn::Linear{options.classes}, "head");
}

nn::Graph build_branches(const models::ModelOptions& options) {
  nn::Graph graph(options.input);
  const nn::Value stem = graph.add(nn::Convolution{4, {3, 2}, 1, {1, 0}, true}, "stem").tip();
  graph.add(nn::Own{std::make_shared<ChannelScale>()}, "scale");
  const nn::Value sum = graph.join(nn::Add{}, {graph.tip(), stem}).tip();
  graph.from(stem).add(nn::AveragePool{3, 1, 1});
  graph.join(nn::Concatenate{}, {sum, graph.tip()});
  graph.add(nn::AdaptiveAveragePool{2}).add(nn::Flatten{}).add(nn::Linear{options.classes}, "head");
  return graph.start("head.weight", {nn::Distribution::normal, 0.1F});
}

nn::Graph build_echo(const models::ModelOptions& options) {
  nn::Graph graph(options.input);
  const nn::Value tokens = graph.tip();
  graph.add(nn::Embedding{nn::Utterance::question, options.classes, 3}, "source");
  const nn::Value state = graph.add(nn::Encoder{options.hidden_size + 2}, "encoder").tip();
  graph.from(tokens).add(nn::Embedding{nn::Utterance::answer, options.classes, 4}, "target");
  graph.join(nn::Decoder{}, {graph.tip(), state}, "decoder");
  return graph.add(nn::Readout{options.classes}, "output");
}

models::Recipe recipe() {
  models::Recipe made;
  made.global_batch = 8;
  made.epochs = 3;
  made.optimizer = nn::OptimizerKind::nesterov;
  made.sgd_rate = 0.05;
  made.adam_rate = 0.01;
  made.momentum = 0.9;
  made.weight_decay = 0.01;
  made.schedule = nn::ScheduleKind::cosine;
  made.warmup_epochs = 0.4;
  made.dropout = 0;
  made.rate_grows = false;
  made.most_in_a_pass = 64;
  made.clip_norm = std::nullopt;
  return made;
}

roundel::train::Additions additions() {
  models::Model small;
  small.name = "small";
  small.build = build_small;
  small.usual.input = {3, 6, 5};
  small.usual.classes = 6;
  small.recipe = recipe();

  roundel::train::Additions made;
  made.models = {small,
                 {"branches", build_branches, {{3, 6, 5}, 6}, recipe()},
                 {"echo", build_echo, {{1, 2, 3}, 9}, recipe()},
                 {"talker", build_echo, {{1, 2, 3}, 9, 0.0F, 2}, recipe()}};
  made.open_data = [](const std::string& path,
                      data::Split split) -> std::unique_ptr<data::Dataset> {
    if (path == "echoes") return std::make_unique<Echoes>();
    if (path != "patterns") return nullptr;
    return std::make_unique<Patterns>(split == data::Split::validation ? 12 : 40);
  };
  return made;
}

template <class Layer>
const Layer& layer_at(const nn::Graph& graph, std::size_t index) {
  const Layer* layer = std::get_if<Layer>(&graph.nodes().at(index).layer);
  CHECK(layer != nullptr);
  return *layer;
}

void inspect_chain() {
  const nn::Graph graph = build_small({{3, 6, 5}, 6, 0.25F});
  CHECK(graph.input() == nn::Extent{3, 6, 5} && graph.output() == nn::Extent{6});
  CHECK(graph.nodes().size() == 9 && graph.weight_count() == 1017);
  CHECK(!graph.has_sequences() && !graph.needs_floats());
  CHECK(graph.without_unused_border().output() == graph.output());

  const nn::Node& stem = graph.nodes().front();
  CHECK(stem.index == 0 && stem.readers == 1 && stem.parameter_count == 1);
  CHECK(stem.sources.size() == 1 && stem.sources[0].node == nn::Value::graph_input);
  CHECK(stem.sources[0].extent == stem.input && nn::describe(stem.output) == "8x6x5");
  CHECK(stem.output.channels == 8 && stem.output.height == 6 && stem.output.width == 5);
  CHECK(stem.output.area() == 30 && stem.output.count() == 240);
  CHECK(!nn::is_on_sequences(stem.layer) && std::get_if<nn::Linear>(&stem.layer) == nullptr);

  const auto& convolution = layer_at<nn::Convolution>(graph, 0);
  CHECK(convolution.channels == 8 && convolution.kernel.height == 3 && convolution.stride == 1);
  CHECK(convolution.padding.width == 1 && !convolution.bias);
  CHECK(layer_at<nn::BatchNorm>(graph, 1).epsilon == 1e-5F);
  CHECK(std::holds_alternative<nn::Relu>(graph.nodes()[2].layer));
  const auto& pool = layer_at<nn::MaxPool>(graph, 5);
  CHECK(pool.window == 2 && pool.stride == 2 && pool.padding == 0);
  CHECK(std::holds_alternative<nn::Flatten>(graph.nodes()[6].layer));
  CHECK(layer_at<nn::Dropout>(graph, 7).rate == 0.25F);
  CHECK(std::get<nn::Linear>(graph.nodes().back().layer).features == 6);

  const std::vector<nn::Parameter>& parameters = graph.parameters();
  CHECK(parameters[0].name == "stem.weight" && parameters[0].count() == 216);
  CHECK(parameters[0].shape == std::vector<std::int64_t>{8, 3, 3, 3});
  CHECK(parameters[1].role == nn::Role::norm && parameters[3].role == nn::Role::statistic);
  const nn::Distribution::Kind kind = parameters[1].start.kind;
  CHECK(kind == nn::Distribution::constant && parameters[1].start.scale == 1);

  // A sum that weighs each value by its position, and so depends on their order too.
  const std::vector<float> weights = graph.initial_weights(7);
  CHECK(weights.size() == graph.weight_count());
  double sum = 0;
  for (std::size_t at = 0; at < weights.size(); ++at) sum += weights[at] * noise(at);
  CHECK(std::abs(sum - 1.74369) < 1e-4);
}

void inspect_branches() {
  const nn::Graph graph = build_branches({{3, 6, 5}, 6});
  CHECK(graph.needs_floats() && graph.nodes()[0].readers == 3);
  const nn::Sides kernel = layer_at<nn::Convolution>(graph, 0).kernel;
  CHECK(kernel.height == 3 && kernel.width == 2);
  CHECK(layer_at<nn::Own>(graph, 1).layer->parameters({4, 6, 4}).size() == 1);
  CHECK(std::holds_alternative<nn::Add>(graph.nodes()[2].layer));
  const auto& pool = layer_at<nn::AveragePool>(graph, 3);
  CHECK(pool.window == 3 && pool.stride == 1 && pool.padding == 1);
  CHECK(std::holds_alternative<nn::Concatenate>(graph.nodes()[4].layer));
  CHECK(graph.nodes()[4].sources[1].node == 3 && graph.nodes()[4].output.channels == 8);
  CHECK(layer_at<nn::AdaptiveAveragePool>(graph, 5).side == 2);

  bool refused = false;
  try {
    const nn::Layer layer = nn::Linear{2};
    nn::Graph({3, 6, 5}).add(layer, "needs_a_vector");
  } catch (const nn::ShapeError&) {
    refused = true;
  }
  CHECK(refused);
}

void inspect_sequences() {
  const models::Model model = additions().models.back();
  const nn::Graph graph = model.build(model.usual);
  CHECK(model.reads_dialogues() && graph.has_sequences());
  CHECK(nn::is_on_sequences(graph.nodes()[0].layer) && graph.nodes().size() == 5);
  const auto& embedding = layer_at<nn::Embedding>(graph, 2);
  CHECK(embedding.utterance == nn::Utterance::answer);
  CHECK(embedding.words == 9 && embedding.features == 4);
  CHECK(graph.nodes()[2].output == nn::Extent{4, 3, 1});
  CHECK(layer_at<nn::Encoder>(graph, 1).features == 4);
  CHECK(std::holds_alternative<nn::Decoder>(graph.nodes()[3].layer));
  CHECK(layer_at<nn::Readout>(graph, 4).words == 9);
}

template <class Enumeration>
bool count_from_zero(std::initializer_list<Enumeration> values) {
  int expected = 0;
  for (const Enumeration value : values) {
    if (static_cast<int>(value) != expected++) return false;
  }
  return true;
}

void inspect_values() {
  const std::unique_ptr<data::Dataset> set =
      additions().open_data("patterns", data::Split::training);
  CHECK(set->label_source() == "pattern labels" && set->class_names().size() == 6);
  CHECK(nn::sample_bytes(set->extent(), set->type()) == 360);
  CHECK(data::most_sample_elements == 1 << 24 && data::most_classes == 1'000'000);
  CHECK(std::string(data::InputError("file", "cause").what()) == "file: cause");
  static_assert(std::is_base_of_v<data::InputError, data::CorruptSample>);
  static_assert(std::is_base_of_v<std::invalid_argument, nn::ShapeError>);

  using Kind = nn::OptimizerKind;
  const models::Recipe all{1, 2, Kind::adam, 3, 4, 5, 6, nn::ScheduleKind::step, 7, 8, true, 9, 10};
  CHECK(all.adam_rate == 4 && all.dropout == 8 && all.most_in_a_pass == 9 && all.clip_norm == 10);
  CHECK(count_from_zero({Kind::sgd, Kind::nesterov, Kind::adam, Kind::adamw}));
  CHECK(count_from_zero(
      {nn::ScheduleKind::constant, nn::ScheduleKind::step, nn::ScheduleKind::cosine}));
  CHECK(count_from_zero({nn::SampleType::pixel, nn::SampleType::float32, nn::SampleType::photo,
                         nn::SampleType::token}));
  CHECK(count_from_zero<nn::SpecialToken>(
      {nn::padding_token, nn::start_token, nn::end_token, nn::unknown_token, nn::first_word}));
  CHECK(count_from_zero({nn::Precision::fp32, nn::Precision::bf16, nn::Precision::fp16}));
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2 || std::string(argv[1]) != "inspect") {
    return roundel::train::run(argc, argv, additions());
  }
  inspect_chain();
  inspect_branches();
  inspect_sequences();
  inspect_values();
  return 0;
}
