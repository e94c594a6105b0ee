// The libtorch adapter's hooks on a parameter. They run on autograd's threads.
#pragma once

#include <torch/csrc/autograd/function.h>
#include <torch/csrc/autograd/function_hook.h>
#include <torch/csrc/autograd/variable.h>

#include <algorithm>
#include <functional>
#include <memory>
#include <utility>
#include <vector>

namespace roundel::libtorch::detail {

/// While it exists, calls two functions around the addition of each gradient to grad().
class AccumulatorHooks {
 public:
  using Callback = std::function<void()>;

  /// The parameter must require a gradient.
  AccumulatorHooks(const at::Tensor& parameter, Callback before, Callback after)
      : node_(torch::autograd::impl::grad_accumulator(parameter)) {
    node_->add_pre_hook(std::make_unique<PreHook>(std::move(before)));
    pre_hook_ = node_->pre_hooks().back().get();
    post_hook_ = node_->add_post_hook(std::make_unique<PostHook>(std::move(after)));
  }
  AccumulatorHooks(const AccumulatorHooks&) = delete;
  AccumulatorHooks& operator=(const AccumulatorHooks&) = delete;
  ~AccumulatorHooks() {
    node_->del_post_hook(post_hook_);
    auto& hooks = node_->pre_hooks();
    hooks.erase(std::remove_if(hooks.begin(), hooks.end(),
                               [&](const auto& hook) { return hook.get() == pre_hook_; }),
                hooks.end());
  }

  /// torch::load() and to() give a parameter a new accumulator, which has no hooks.
  bool attached_to(const at::Tensor& parameter) const {
    return torch::autograd::impl::try_get_grad_accumulator(parameter) == node_;
  }

 private:
  using Tensors = std::vector<at::Tensor>;

  struct PreHook final : torch::autograd::FunctionPreHook {
    explicit PreHook(Callback function) : callback(std::move(function)) {}
    Tensors operator()(const Tensors& gradients) override {
      if (gradients[0].defined()) callback();
      return gradients;
    }
    Callback callback;
  };

  struct PostHook final : torch::autograd::FunctionPostHook {
    explicit PostHook(Callback function) : callback(std::move(function)) {}
    Tensors operator()(const Tensors& outputs, const Tensors&) override {
      callback();
      return outputs;
    }
    Callback callback;
  };

  /// A parameter does not keep its accumulator alive, so this does.
  decltype(torch::autograd::impl::grad_accumulator(std::declval<at::Tensor>())) node_;
  const torch::autograd::FunctionPreHook* pre_hook_ = nullptr;
  std::uintptr_t post_hook_ = 0;
};

/// While it exists, calls a function before each gradient is added to grad(). Unlike
/// AccumulatorHooks it survives torch::load() and to().
class TensorHook {
 public:
  TensorHook(at::Tensor parameter, std::function<void()> before)
      : parameter_(std::move(parameter)) {
    const bool trainable = parameter_.requires_grad();
    parameter_.set_requires_grad(true);  // libtorch refuses to hook a frozen tensor.
    key_ =
        parameter_.register_hook([callback = std::move(before)](const at::Tensor&) { callback(); });
    parameter_.set_requires_grad(trainable);
  }
  TensorHook(const TensorHook&) = delete;
  TensorHook& operator=(const TensorHook&) = delete;
  ~TensorHook() { parameter_.remove_hook(key_); }

 private:
  at::Tensor parameter_;
  unsigned key_ = 0;
};

}  // namespace roundel::libtorch::detail
