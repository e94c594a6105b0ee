// Makes libtorch modules and optimizers equal on all ranks, and checks that modules still are.
// Every rank makes each call, from one thread at a time for a context.
#pragma once

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <sstream>
#include <string>
#include <vector>

#include "roundel/libtorch/tensors.hpp"
#include "roundel/state.hpp"

namespace roundel::libtorch {
namespace detail {

using TensorDictionary = torch::OrderedDict<std::string, at::Tensor>;

/// Views of a module's tensors, through copies of those that are not contiguous (channels last).
class DenseState {
 public:
  void add(const Context& context, const TensorDictionary& tensors) {
    for (const auto& item : tensors) {
      if (!item.value().defined()) continue;
      originals_.push_back(item.value().detach());
      dense_.push_back(originals_.back().contiguous());
      try {
        views_.push_back({item.key(), view(context, dense_.back())});
      } catch (const UsageError& error) {
        throw UsageError("\"" + item.key() + "\": " + error.what());
      }
    }
  }

  const std::vector<NamedTensor>& views() const { return views_; }

  void write_back() {
    for (std::size_t index = 0; index < dense_.size(); ++index) {
      if (!originals_[index].is_contiguous()) originals_[index].copy_(dense_[index]);
    }
  }

 private:
  std::vector<at::Tensor> originals_;
  std::vector<at::Tensor> dense_;
  std::vector<NamedTensor> views_;
};

inline std::vector<at::Tensor> parameters_of(const torch::optim::Optimizer& optimizer) {
  std::vector<at::Tensor> parameters;
  for (const auto& group : optimizer.param_groups()) {
    parameters.insert(parameters.end(), group.params().begin(), group.params().end());
  }
  return parameters;
}

inline void broadcast_tensors(Context& context, const TensorDictionary& parameters,
                              const TensorDictionary& buffers, int root) {
  DenseState state;
  state.add(context, parameters);
  state.add(context, buffers);
  broadcast_state(context, state.views(), root);
  state.write_back();
}

}  // namespace detail

/// Gives every rank the root's parameters and buffers.
inline void broadcast_module(Context& context, torch::nn::Module& module, int root = 0) {
  detail::broadcast_tensors(context, module.named_parameters(), module.named_buffers(), root);
}

/// Gives every rank the root's moments and step counts, by the optimizer's save() and load().
inline void broadcast_optimizer(Context& context, torch::optim::Optimizer& optimizer,
                                int root = 0) {
  const std::string name = "roundel::broadcast_optimizer";
  const bool is_root = context.rank() == root;
  std::uint64_t entries = optimizer.state().size();
  context.broadcast(Tensor(&entries, {}), root, name);
  if (!is_root) optimizer.state().clear();
  if (entries == 0 || context.size() == 1) return;

  std::ostringstream saved;
  if (is_root) {
    torch::serialize::OutputArchive archive;
    optimizer.save(archive);
    archive.save_to(saved);
  }
  const std::string bytes = context.broadcast_bytes(saved.str(), root, name);
  const std::vector<at::Tensor> parameters = detail::parameters_of(optimizer);
  if (!is_root && !parameters.empty()) {
    torch::serialize::InputArchive archive;
    archive.load_from(bytes.data(), bytes.size(), parameters.front().device());
    optimizer.load(archive);
  }
  bool complete = optimizer.state().size() == entries;
  context.allreduce(Tensor(&complete, {}), Reduction::min, name);
  if (!complete) {
    throw MismatchError(
        "the optimizer's state did not reach every rank. Check that its save() and load() carry "
        "all of it.");
  }
}

/// Throws MismatchError on every rank unless all have the same parameters. Buffers are left out, as
/// each rank updates those from its own samples.
inline void check_replicas(Context& context, const torch::nn::Module& module) {
  detail::DenseState state;
  state.add(context, module.named_parameters());
  roundel::check_replicas(context, state.views());
}

}  // namespace roundel::libtorch
