// VGG-16 (Simonyan and Zisserman 2014). Layers are named by their place in torchvision's lists.
#include <string>

#include "models/vision/image_models.hpp"

namespace roundel::models {

nn::Graph build_vgg16(const ModelOptions& options) {
  nn::Graph graph(options.input);
  for (const auto& [channels, depth] : {std::pair{64, 2}, {128, 2}, {256, 3}, {512, 3}, {512, 3}}) {
    for (int layer = 0; layer < depth; ++layer) {
      const std::string name = "features." + std::to_string(graph.nodes().size());
      add_he_convolution(graph, {channels, 3, 1, 1}, name).start(name + ".bias", {});
      graph.add(nn::Relu{});
    }
    graph.add(nn::MaxPool{2, 2});
  }
  graph.add(nn::AdaptiveAveragePool{7}).add(nn::Flatten{});
  for (const char* name : {"classifier.0", "classifier.3"}) {
    add_small_init_linear(graph, 4096, name).add(nn::Relu{});
    if (options.dropout > 0) graph.add(nn::Dropout{options.dropout});
  }
  return add_small_init_linear(graph, options.classes, "classifier.6");
}

}  // namespace roundel::models
