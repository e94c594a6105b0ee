// EfficientNet-B0 (Tan and Le 2019), with timm's names, padding and initialisation. Like timm's by
// default, it has no stochastic depth.
#include <string>

#include "models/vision/image_models.hpp"
#include "roundel/train/ops.hpp"

namespace roundel::models {
namespace {

/// A run of inverted residual blocks, of which only the first has the stride.
struct BlockRun {
  int blocks;
  int kernel;
  int stride;
  int expansion;
  int channels;
};

constexpr std::array<BlockRun, 7> b0_runs{{{1, 3, 1, 1, 16},
                                           {2, 3, 2, 6, 24},
                                           {2, 5, 2, 6, 40},
                                           {3, 3, 2, 6, 80},
                                           {3, 5, 1, 6, 112},
                                           {4, 5, 2, 6, 192},
                                           {1, 3, 1, 6, 320}}};

nn::Convolution pointwise(int channels) {
  return {.channels = channels, .kernel = 1, .bias = false};
}

void add_norm_and_silu(nn::Graph& graph, const std::string& name) {
  graph.add(nn::BatchNorm{}, name);
  graph.apply(nn::ops::activation("silu"), {graph.tip()});
}

void add_gate(nn::Graph& graph, int reduced, const std::string& name) {
  const int channels = graph.tip().extent.channels;
  nn::ops::add_squeeze_excite(graph, reduced, name);
  for (const auto& [layer, fan_out] :
       {std::pair{name + ".conv_reduce", reduced}, {name + ".conv_expand", channels}}) {
    graph.start(layer + ".weight", he_normal(fan_out)).start(layer + ".bias", {});
  }
}

// A block that does not expand lacks the first convolution, and timm names the others differently.
void add_inverted_residual(nn::Graph& graph, const BlockRun& run, int stride,
                           const std::string& name) {
  const nn::Value input = graph.tip();
  const int wide = input.extent.channels * run.expansion;
  const bool expands = run.expansion > 1;
  if (expands) {
    add_norm_and_silu(add_he_convolution(graph, pointwise(wide), name + ".conv_pw"), name + ".bn1");
  }
  add_he_convolution(graph, {wide, run.kernel, stride, run.kernel / 2, false, /*groups=*/wide},
                     name + ".conv_dw");
  add_norm_and_silu(graph, name + (expands ? ".bn2" : ".bn1"));
  add_gate(graph, input.extent.channels / 4, name + ".se");
  add_he_convolution(graph, pointwise(run.channels), name + (expands ? ".conv_pwl" : ".conv_pw"))
      .add(nn::BatchNorm{}, name + (expands ? ".bn3" : ".bn2"));
  if (stride == 1 && input.extent.channels == run.channels) {
    graph.join(nn::Add{}, {graph.tip(), input});
  }
}

}  // namespace

nn::Graph build_efficientnet_b0(const ModelOptions& options) {
  nn::Graph graph(options.input);
  add_norm_and_silu(add_he_convolution(graph, {32, 3, 2, 1, false}, "conv_stem"), "bn1");
  for (std::size_t index = 0; index < b0_runs.size(); ++index) {
    const BlockRun& run = b0_runs[index];
    for (int block = 0; block < run.blocks; ++block) {
      add_inverted_residual(graph, run, block == 0 ? run.stride : 1,
                            "blocks." + std::to_string(index) + "." + std::to_string(block));
    }
  }
  add_norm_and_silu(add_he_convolution(graph, pointwise(1280), "conv_head"), "bn2");
  graph.add(nn::AdaptiveAveragePool{1});
  if (options.dropout > 0) graph.add(nn::Dropout{options.dropout});
  const float bound = 1 / std::sqrt(static_cast<float>(options.classes));
  return graph.add(nn::Linear{options.classes}, "classifier")
      .start("classifier.weight", {nn::Distribution::uniform, bound})
      .start("classifier.bias", {});
}

}  // namespace roundel::models
