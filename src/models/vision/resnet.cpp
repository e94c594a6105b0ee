#include "models/vision/resnet.hpp"

#include <fmt/core.h>

#include <cstdio>
#include <map>

#include "models/vision/image_models.hpp"

namespace roundel::models {
namespace {

struct Unit {
  int channels;
  int kernel;
  int stride = 1;
};

class ResNetBuilder {
 public:
  ResNetBuilder(const ModelOptions& options, const ResNetConfig& config)
      : config_(config), graph_(options.input) {
    add_unit({config.stem_width, 7, 2}, "conv1", "bn1");
    graph_.add(nn::Relu{}).add(nn::MaxPool{3, 2, 1});
    for (int stage = 0; stage < std::ssize(config.depths); ++stage) {
      const int width =
          !config.widths.empty() ? config.widths[stage] : (config.bottleneck ? 256 : 64) << stage;
      for (int block = 0; block < config.depths[stage]; ++block) {
        const int stride = block == 0 && (stage > 0 || config.strides_first_stage) ? 2 : 1;
        add_block(fmt::format("layer{}.{}.", stage + 1, block), units_of(width, stride));
      }
    }
    add_pooled_head(graph_, options, name_of("fc"));
  }

  nn::Graph graph() && { return std::move(graph_); }

 private:
  std::string name_of(const std::string& layer) const {
    if (!config_.transformers_names) return layer;
    const std::string name = transformers_resnet_name(layer + ".weight");
    return name.substr(0, name.rfind('.'));
  }

  std::vector<Unit> units_of(int width, int stride) const {
    if (!config_.bottleneck) return {{width, 3, stride}, {width, 3}};
    const int first = config_.strides_first_convolution ? stride : 1;
    return {{width / 4, 1, first}, {width / 4, 3, stride / first}, {width, 1}};
  }

  void add_unit(const Unit& unit, const std::string& convolution, const std::string& norm) {
    add_he_convolution(graph_, {unit.channels, unit.kernel, unit.stride, unit.kernel / 2, false},
                       name_of(convolution))
        .add(nn::BatchNorm{}, name_of(norm));
  }

  void add_block(const std::string& prefix, const std::vector<Unit>& units) {
    nn::Value shortcut = graph_.tip();
    int stride = 1;
    for (std::size_t index = 0; index < units.size(); ++index) {
      if (index > 0) graph_.add(nn::Relu{});
      add_unit(units[index], fmt::format("{}conv{}", prefix, index + 1),
               fmt::format("{}bn{}", prefix, index + 1));
      stride *= units[index].stride;
    }
    // A zero scale makes the block start as the identity (Goyal et al. 2017).
    graph_.start(name_of(fmt::format("{}bn{}", prefix, units.size())) + ".weight", {});
    const nn::Value branch = graph_.tip();
    if (stride > 1 || shortcut.extent.channels != branch.extent.channels) {
      graph_.from(shortcut);
      add_unit({branch.extent.channels, 1, stride}, prefix + "downsample.0",
               prefix + "downsample.1");
      shortcut = graph_.tip();
    }
    graph_.join(nn::Add{}, {branch, shortcut}).add(nn::Relu{});
  }

  const ResNetConfig& config_;
  nn::Graph graph_;
};

}  // namespace

nn::Graph build_resnet(const ModelOptions& options, const ResNetConfig& config) {
  return ResNetBuilder(options, config).graph();
}

std::string transformers_resnet_name(const std::string& name) {
  static const std::map<std::string, std::string> outer{
      {"conv1", "resnet.embedder.embedder.convolution"},
      {"bn1", "resnet.embedder.embedder.normalization"},
      {"fc", "classifier.1"}};
  static const std::map<std::string, std::string> in_block{
      {"conv1", "layer.0.convolution"},         {"bn1", "layer.0.normalization"},
      {"conv2", "layer.1.convolution"},         {"bn2", "layer.1.normalization"},
      {"conv3", "layer.2.convolution"},         {"bn3", "layer.2.normalization"},
      {"downsample.0", "shortcut.convolution"}, {"downsample.1", "shortcut.normalization"}};
  const std::string layer = name.substr(0, name.rfind('.'));
  const std::string tensor = name.substr(layer.size());
  if (outer.contains(layer)) return outer.at(layer) + tensor;
  int stage = 0;
  int block = 0;
  int length = 0;
  if (std::sscanf(layer.c_str(), "layer%4d.%4d.%n", &stage, &block, &length) != 2 ||
      !in_block.contains(layer.substr(length))) {
    return name;
  }
  return fmt::format("resnet.encoder.stages.{}.layers.{}.{}{}", stage - 1, block,
                     in_block.at(layer.substr(length)), tensor);
}

}  // namespace roundel::models
