// Inception V3 (Szegedy et al. 2015), without its auxiliary head.
#include <string>

#include "models/vision/image_models.hpp"

namespace roundel::models {
namespace {

/// A convolution, a norm and a ReLU.
struct Filter {
  std::string name;
  int channels;
  nn::Sides kernel;
  int stride = 1;
  bool padded = true;  ///< With a stride of 1, it keeps the image's size.
};

void add_filter(nn::Graph& graph, const std::string& prefix, const Filter& filter) {
  const bool padded = filter.padded && filter.stride == 1;
  const nn::Sides padding =
      padded ? nn::Sides(filter.kernel.height / 2, filter.kernel.width / 2) : 0;
  const std::string name = prefix + filter.name;
  add_he_convolution(graph, {filter.channels, filter.kernel, filter.stride, padding, false},
                     name + ".conv");
  graph.add(nn::BatchNorm{1e-3F}, name + ".bn").add(nn::Relu{});
}

/// Branches that read one input, and whose outputs are put end to end.
class Mixture {
 public:
  Mixture(nn::Graph& graph, const std::string& name)
      : graph_(graph), prefix_(name + "."), input_(graph.tip()) {}

  /// Each of `ends` reads the output of `chain`. Without any, that is the branch's output.
  Mixture& branch(const std::vector<Filter>& chain, const std::vector<Filter>& ends = {}) {
    graph_.from(input_);
    for (const Filter& filter : chain) add_filter(graph_, prefix_, filter);
    const nn::Value fork = graph_.tip();
    if (ends.empty()) outputs_.push_back(fork);
    for (const Filter& filter : ends) {
      add_filter(graph_.from(fork), prefix_, filter);
      outputs_.push_back(graph_.tip());
    }
    return *this;
  }

  void end_with_average(int channels) {
    add_filter(graph_.from(input_).add(nn::AveragePool{3, 1, 1}), prefix_,
               {"branch_pool", channels, 1});
    end();
  }

  void end_with_maximum() {
    graph_.from(input_).add(nn::MaxPool{3, 2});
    end();
  }

 private:
  void end() {
    outputs_.push_back(graph_.tip());
    graph_.join(nn::Concatenate{}, outputs_);
  }

  nn::Graph& graph_;
  std::string prefix_;
  nn::Value input_;
  std::vector<nn::Value> outputs_;
};

void add_stem(nn::Graph& graph) {
  add_filter(graph, "", {"Conv2d_1a_3x3", 32, 3, 2});
  add_filter(graph, "", {"Conv2d_2a_3x3", 32, 3, 1, false});
  add_filter(graph, "", {"Conv2d_2b_3x3", 64, 3});
  graph.add(nn::MaxPool{3, 2});
  add_filter(graph, "", {"Conv2d_3b_1x1", 80, 1});
  add_filter(graph, "", {"Conv2d_4a_3x3", 192, 3, 1, false});
  graph.add(nn::MaxPool{3, 2});
}

std::vector<Filter> double_3x3(int stride) {
  return {{"branch3x3dbl_1", 64, 1}, {"branch3x3dbl_2", 96, 3}, {"branch3x3dbl_3", 96, 3, stride}};
}

void add_fine_grid(nn::Graph& graph) {
  for (const auto& [name, pooled] :
       {std::pair{"Mixed_5b", 32}, {"Mixed_5c", 64}, {"Mixed_5d", 64}}) {
    Mixture(graph, name)
        .branch({{"branch1x1", 64, 1}})
        .branch({{"branch5x5_1", 48, 1}, {"branch5x5_2", 64, 5}})
        .branch(double_3x3(1))
        .end_with_average(pooled);
  }
  Mixture(graph, "Mixed_6a")
      .branch({{"branch3x3", 384, 3, 2}})
      .branch(double_3x3(2))
      .end_with_maximum();
}

void add_middle_grid(nn::Graph& graph) {
  constexpr nn::Sides across{1, 7};
  constexpr nn::Sides down{7, 1};
  for (const auto& [name, width] :
       {std::pair{"Mixed_6b", 128}, {"Mixed_6c", 160}, {"Mixed_6d", 160}, {"Mixed_6e", 192}}) {
    Mixture(graph, name)
        .branch({{"branch1x1", 192, 1}})
        .branch(
            {{"branch7x7_1", width, 1}, {"branch7x7_2", width, across}, {"branch7x7_3", 192, down}})
        .branch({{"branch7x7dbl_1", width, 1},
                 {"branch7x7dbl_2", width, down},
                 {"branch7x7dbl_3", width, across},
                 {"branch7x7dbl_4", width, down},
                 {"branch7x7dbl_5", 192, across}})
        .end_with_average(192);
  }
  Mixture(graph, "Mixed_7a")
      .branch({{"branch3x3_1", 192, 1}, {"branch3x3_2", 320, 3, 2}})
      .branch({{"branch7x7x3_1", 192, 1},
               {"branch7x7x3_2", 192, across},
               {"branch7x7x3_3", 192, down},
               {"branch7x7x3_4", 192, 3, 2}})
      .end_with_maximum();
}

void add_coarse_grid(nn::Graph& graph) {
  constexpr nn::Sides across{1, 3};
  constexpr nn::Sides down{3, 1};
  for (const char* name : {"Mixed_7b", "Mixed_7c"}) {
    Mixture(graph, name)
        .branch({{"branch1x1", 320, 1}})
        .branch({{"branch3x3_1", 384, 1}},
                {{"branch3x3_2a", 384, across}, {"branch3x3_2b", 384, down}})
        .branch({{"branch3x3dbl_1", 448, 1}, {"branch3x3dbl_2", 384, 3}},
                {{"branch3x3dbl_3a", 384, across}, {"branch3x3dbl_3b", 384, down}})
        .end_with_average(192);
  }
}

}  // namespace

nn::Graph build_inception3(const ModelOptions& options) {
  nn::Graph graph(options.input);
  add_stem(graph);
  add_fine_grid(graph);
  add_middle_grid(graph);
  add_coarse_grid(graph);
  return add_pooled_head(graph, options);
}

}  // namespace roundel::models
