// ResNet (He et al. 2015), with a bottleneck's stride on its 3x3 convolution.
#include <string>

#include "models/vision/image_models.hpp"

namespace roundel::models {
namespace {

struct Unit {
  int channels;
  int kernel;
  int stride = 1;
};

void add_unit(nn::Graph& graph, const Unit& unit, const std::string& convolution,
              const std::string& norm) {
  add_he_convolution(graph, {unit.channels, unit.kernel, unit.stride, unit.kernel / 2, false},
                     convolution)
      .add(nn::BatchNorm{}, norm);
}

void add_block(nn::Graph& graph, const std::string& name, const std::vector<Unit>& units) {
  nn::Value shortcut = graph.tip();
  int stride = 1;
  std::string number;
  for (std::size_t index = 0; index < units.size(); ++index) {
    if (index > 0) graph.add(nn::Relu{});
    number = std::to_string(index + 1);
    add_unit(graph, units[index], std::string(name).append(".conv").append(number),
             std::string(name).append(".bn").append(number));
    stride *= units[index].stride;
  }
  // A zero scale makes the block start as the identity (Goyal et al. 2017).
  graph.start(name + ".bn" + number + ".weight", {});
  const nn::Value branch = graph.tip();
  if (stride > 1 || shortcut.extent.channels != branch.extent.channels) {
    add_unit(graph.from(shortcut), {branch.extent.channels, 1, stride}, name + ".downsample.0",
             name + ".downsample.1");
    shortcut = graph.tip();
  }
  graph.join(nn::Add{}, {branch, shortcut}).add(nn::Relu{});
}

}  // namespace

nn::Graph build_resnet(const ModelOptions& options, const std::array<int, 4>& depths,
                       bool bottleneck) {
  nn::Graph graph(options.input);
  add_unit(graph, {64, 7, 2}, "conv1", "bn1");
  graph.add(nn::Relu{}).add(nn::MaxPool{3, 2, 1});
  for (int layer = 0; layer < std::ssize(depths); ++layer) {
    const int width = 64 << layer;
    for (int block = 0; block < depths[layer]; ++block) {
      const int stride = layer > 0 && block == 0 ? 2 : 1;
      add_block(graph, "layer" + std::to_string(layer + 1) + "." + std::to_string(block),
                bottleneck ? std::vector<Unit>{{width, 1}, {width, 3, stride}, {4 * width, 1}}
                           : std::vector<Unit>{{width, 3, stride}, {width, 3}});
    }
  }
  return add_pooled_head(graph, options);
}

}  // namespace roundel::models
