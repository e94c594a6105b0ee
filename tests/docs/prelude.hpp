// What the manual's C++ fragments take for granted. A page's fragments are compiled in the
// namespace of its name, each as the body of a function unless it has a `main`.
#pragma once

#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <roundel/roundel.hpp>
#include <vector>

#include "../../docs/examples/model.h"

struct Batch {
  std::size_t size() const;
};

extern roundel::Context context;
extern std::vector<Batch> batches;

namespace readme {
extern std::vector<float> weights, gradient;
}

namespace library {
using ::update;
extern roundel::Gradients gradients;
extern std::vector<roundel::GradientSpec> specs;
extern std::vector<float> w, b;
extern std::vector<roundel::Tensor> weights;
extern std::vector<roundel::NamedTensor> weights_and_optimizer_state;
extern std::int64_t samples, global_batch, epochs;
extern std::uint64_t seed;
using ::backward;
void backward(const Batch& batch, roundel::Gradients& gradients);
void backward_w(const decltype(roundel::Shard::indices)& indices, roundel::Span<float> gradient);
void backward_b(const decltype(roundel::Shard::indices)& indices, roundel::Span<float> gradient);
void backward_and_update(const Batch& batch);
void update(std::vector<float>& w, std::vector<float>& b, roundel::Gradients& gradients);
void update(std::vector<roundel::Tensor>& weights, roundel::Gradients& gradients);
void update(std::size_t gradient, std::size_t begin, std::size_t count);
}  // namespace library

#if __has_include(<torch/torch.h>)
#include <torch/optim/adam.h>

#include <roundel/libtorch.hpp>

namespace library {
extern std::shared_ptr<torch::nn::Module> model;
torch::Tensor mean_loss(const std::shared_ptr<torch::nn::Module>& model, const Batch& batch);
}  // namespace library
#endif
