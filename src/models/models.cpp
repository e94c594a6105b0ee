#include "models/models.hpp"

#include "models/vision/image_models.hpp"
#include "models/vision/resnet.hpp"
#include "models/vision/vit.hpp"

namespace roundel::models {
namespace {

void add_hidden(nn::Graph& graph, const std::string& name, int features, float dropout) {
  graph.add(nn::Linear{features}, name).add(nn::Relu{});
  if (dropout > 0) graph.add(nn::Dropout{dropout});
}

nn::Graph build_mlp(const ModelOptions& options) {
  nn::Graph graph(options.input);
  graph.add(nn::Flatten{});
  add_hidden(graph, "fc1", 256, options.dropout);
  add_hidden(graph, "fc2", 128, options.dropout);
  return graph.add(nn::Linear{options.classes}, "fc3");
}

nn::Graph build_cnn(const ModelOptions& options) {
  constexpr nn::MaxPool halve{.window = 2, .stride = 2};
  nn::Graph graph(options.input);
  graph.add(nn::Convolution{.channels = 20, .kernel = 3}, "conv1").add(nn::Relu{}).add(halve);
  graph.add(nn::Convolution{.channels = 50, .kernel = 5}, "conv2").add(nn::Relu{}).add(halve);
  graph.add(nn::Flatten{});
  add_hidden(graph, "fc1", 128, options.dropout);
  return graph.add(nn::Linear{options.classes}, "fc2");
}

nn::Graph build_seq2seq(const ModelOptions& options) {
  const auto embedding = [&](nn::Utterance utterance) {
    return nn::Embedding{utterance, options.classes, options.hidden_size};
  };
  nn::Graph graph(options.input);
  const nn::Value tokens = graph.tip();
  graph.add(embedding(nn::Utterance::question), "encoder_embedding");
  const nn::Value state = graph.add(nn::Encoder{options.hidden_size}, "encoder").tip();
  graph.from(tokens).add(embedding(nn::Utterance::answer), "decoder_embedding");
  graph.join(nn::Decoder{}, {graph.tip(), state}, "decoder");
  return graph.add(nn::Readout{options.classes}, "output");
}

template <bool Bottleneck, int... Depths>
nn::Graph resnet(const ModelOptions& options) {
  return build_resnet(options, {{Depths...}, Bottleneck});
}

template <int HiddenSize, int Heads>
nn::Graph vit(const ModelOptions& options) {
  return build_vit(options,
                   {.hidden_size = HiddenSize, .heads = Heads, .mlp_size = 4 * HiddenSize});
}

/// Transformers need AdamW and a warm-up. The rate is 0.0005 for each 512 samples of a batch.
constexpr Recipe vit_recipe{.global_batch = 256,
                            .epochs = 300,
                            .optimizer = nn::OptimizerKind::adamw,
                            .sgd_rate = 0.01,
                            .adam_rate = 2.5e-4,
                            .weight_decay = 0.05,
                            .schedule = nn::ScheduleKind::cosine,
                            .warmup_epochs = 5,
                            .most_in_a_pass = 32,
                            .fine_tuning_share = 0.1};

/// The recipe follows Goyal et al. 2017.
constexpr Recipe imagenet_recipe(double sgd_rate, double weight_decay, double dropout) {
  return {.global_batch = 256,
          .epochs = 90,
          .optimizer = nn::OptimizerKind::nesterov,
          .sgd_rate = sgd_rate,
          .adam_rate = 1e-3,
          .momentum = 0.9,
          .weight_decay = weight_decay,
          .schedule = nn::ScheduleKind::step,
          .warmup_epochs = 5,
          .dropout = dropout,
          .rate_grows = true,
          .most_in_a_pass = 32,
          .fine_tuning_share = 0.1};
}

}  // namespace

const std::vector<Model>& all_models() {
  constexpr Recipe dialogues{.global_batch = 128,
                             .epochs = 10,
                             .optimizer = nn::OptimizerKind::adam,
                             .sgd_rate = 0.5,
                             .adam_rate = 1e-3,
                             .momentum = 0.9,
                             .weight_decay = 0,
                             .schedule = nn::ScheduleKind::cosine,
                             .warmup_epochs = 0,
                             .clip_norm = 5};
  constexpr ModelOptions imagenet{.input = {3, 224, 224}, .classes = 1000};
  constexpr Recipe residual = imagenet_recipe(0.1, 1e-4, 0);
  static const std::vector<Model> models{
      {"mlp", build_mlp},
      {"cnn", build_cnn},
      {"resnet18", resnet<false, 2, 2, 2, 2>, imagenet, residual},
      {"resnet34", resnet<false, 3, 4, 6, 3>, imagenet, residual},
      {"resnet50", resnet<true, 3, 4, 6, 3>, imagenet, residual},
      {"resnet101", resnet<true, 3, 4, 23, 3>, imagenet, residual},
      // The decay and the dropout are those of EfficientNet's authors.
      {"efficientnet_b0", build_efficientnet_b0, imagenet, imagenet_recipe(0.1, 1e-5, 0.2)},
      {"inception3", build_inception3, {{3, 299, 299}, 1000}, imagenet_recipe(0.1, 1e-4, 0.5)},
      // VGG has no batch norm, so it needs its authors' lower learning rate and higher decay.
      {"vgg16", build_vgg16, imagenet, imagenet_recipe(0.01, 5e-4, 0.5)},
      {"vit_tiny_patch16_224", vit<192, 3>, imagenet, vit_recipe},
      {"vit_base_patch16_224", vit<768, 12>, imagenet, vit_recipe},
      {"seq2seq", build_seq2seq, {{1, 2, 12}, 8000, 0, 1000}, dialogues}};
  return models;
}

const Model* find_model(std::string_view name) {
  for (const Model& model : all_models()) {
    if (model.name == name) return &model;
  }
  return nullptr;
}

std::vector<nn::Parameter> parameter_shapes(std::string_view name) {
  const Model* model = find_model(name);
  if (model == nullptr) return {};
  return model->build(model->usual).parameters();
}

}  // namespace roundel::models
