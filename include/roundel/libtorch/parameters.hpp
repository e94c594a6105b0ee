// The libtorch adapter's record of a module's and an optimizer's parameters, which tells it when
// the program has changed them. Nothing here communicates.
#pragma once

#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <cstdint>
#include <list>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "roundel/errors.hpp"
#include "roundel/libtorch/hooks.hpp"

namespace roundel::libtorch::detail {

/// Nobody clears the gradient of a parameter that is outside the optimizer, so it adds up from step
/// to step. That sum must not be applied if the parameter later joins the optimizer.
enum class Leftover : std::uint8_t {
  none,
  old,    ///< grad() holds only gradients of earlier steps.
  mixed,  ///< This step's gradient has been added to them.
};

struct Parameter {
  explicit Parameter(at::Tensor tensor) : value(std::move(tensor)) {}

  bool optimized() const { return group >= 0; }
  bool declared() const { return slot.defined(); }
  /// Whether the parameter still has the type, device and shape that it was declared with.
  bool matches_slot() const {
    return declared() && value.scalar_type() == slot.scalar_type() &&
           value.device() == slot.device() && value.sizes() == slot.sizes();
  }
  bool has_new_data() const {
    return is_new || value.data_ptr() != agreed_data || value.sizes() != agreed_shape;
  }
  bool needs_hooks() const {
    return declared() && value.requires_grad() && !(hooks && hooks->attached_to(value));
  }
  std::string quoted() const { return '"' + name + '"'; }
  [[noreturn]] void refuse_sparse_gradient() const {
    throw UsageError("the gradient of " + quoted() +
                     " is sparse. Make it dense, or leave it out of this optimizer and use "
                     "Context::allreduce_sparse.");
  }

  at::Tensor value;
  std::string name;
  bool in_module = false;
  int group = -1;  ///< The optimizer's parameter group that holds it, if one does.

  // As the parameter was when the ranks last agreed on it.
  bool is_new = true;
  bool was_in_module = false;
  bool was_trainable = false;
  const void* agreed_data = nullptr;
  std::vector<std::int64_t> agreed_shape;

  // These describe the parameter's part in the gradient exchange.
  at::Tensor slot;  ///< The gradient's place in the library's buckets.
  std::size_t index = 0;
  std::optional<AccumulatorHooks> hooks;
  bool seen_in_pass = false;
  bool sent = false;

  Leftover leftover = Leftover::none;
  std::optional<TensorHook> leftover_hook;
};

class ParameterTable {
 public:
  /// What has changed since the ranks last agreed.
  struct Changes {
    bool frozen = false;  ///< A declared parameter was frozen, or unfrozen again.
    bool parameters = false;
    bool optimizer_state = false;

    bool any() const { return frozen || parameters || optimizer_state; }
  };

  ParameterTable(const torch::nn::Module& module, const torch::optim::Optimizer& optimizer)
      : module_(module), optimizer_(optimizer) {
    update();
  }
  ParameterTable(const ParameterTable&) = delete;
  ParameterTable& operator=(const ParameterTable&) = delete;

  /// Iterates in the module's order, usually that of the forward pass. Tied weights come once.
  auto begin() { return parameters_.begin(); }
  auto end() { return parameters_.end(); }

  const Changes& changes() const { return changes_; }
  /// Runs at every step, so it only compares addresses and flags. A change stays reported until
  /// accept_changes().
  Changes find_changes() {
    list_tensors(scratch_);
    changes_.parameters |= scratch_ != tensors_;
    list_optimizer_state(scratch_);
    changes_.optimizer_state |= scratch_ != optimizer_state_;
    for (const Parameter& parameter : parameters_) {
      changes_.parameters |= parameter.has_new_data() || parameter.needs_hooks();
      if (parameter.optimized() && parameter.value.requires_grad() != parameter.was_trainable) {
        (parameter.declared() ? changes_.frozen : changes_.parameters) = true;
      }
    }
    return changes_;
  }

  /// Reads the lists of the module and the optimizer again. A tensor that is still in one of them
  /// keeps its Parameter, whose address the hooks hold.
  void update() {
    std::list<Parameter> previous = std::move(parameters_);
    parameters_.clear();
    std::unordered_map<const void*, std::list<Parameter>::iterator> known;
    for (auto entry = previous.begin(); entry != previous.end(); ++entry) {
      known.emplace(entry->value.unsafeGetTensorImpl(), entry);
      entry->name.clear();
      entry->in_module = false;
      entry->group = -1;
    }
    const auto enter = [&](const at::Tensor& value, const std::string& name) -> Parameter& {
      const auto [found, is_new] = known.try_emplace(value.unsafeGetTensorImpl());
      if (is_new) found->second = previous.emplace(previous.end(), value);
      if (found->second->name.empty()) {
        found->second->name = name;
        parameters_.splice(parameters_.end(), previous, found->second);
      }
      return *found->second;
    };

    for (const auto& item : module_.named_parameters()) {
      if (item.value().defined()) enter(item.value(), item.key()).in_module = true;
    }
    const auto& groups = optimizer_.param_groups();
    for (std::size_t group = 0; group < groups.size(); ++group) {
      for (std::size_t index = 0; index < groups[group].params().size(); ++index) {
        const at::Tensor& value = groups[group].params()[index];
        const std::string place =
            "param_groups()[" + std::to_string(group) + "].params()[" + std::to_string(index) + "]";
        if (value.defined()) enter(value, place).group = static_cast<int>(group);
      }
    }
    list_tensors(tensors_);
  }

  /// Throws UsageError if the optimizer and the module no longer belong together.
  void check_membership() const {
    std::size_t strangers = 0;
    bool some_left_module = false;
    const Parameter* untrained = nullptr;
    for (const Parameter& parameter : parameters_) {
      const bool new_and_trainable = parameter.is_new && parameter.value.requires_grad();
      if (new_and_trainable && !parameter.in_module) ++strangers;
      if (new_and_trainable && !parameter.optimized() && untrained == nullptr)
        untrained = &parameter;
      some_left_module |= parameter.was_in_module && !parameter.in_module;
    }
    if (strangers > 0) {
      throw UsageError(std::to_string(strangers) +
                       " of the optimizer's parameters are not in the module. Register them with "
                       "register_parameter().");
    }
    if (some_left_module && untrained != nullptr) {
      throw UsageError(untrained->quoted() +
                       " is new in the module, but the optimizer holds only the parameters that "
                       "were replaced, so it would never be trained. Add the new ones with "
                       "add_param_group(), or take the old ones out of param_groups().");
    }
  }

  /// Drops gradients that are left from earlier steps, and throws UsageError for any other that
  /// cannot be reduced.
  void check_local_gradients() {
    for (Parameter& parameter : parameters_) {
      if (!parameter.optimized()) continue;
      at::Tensor& gradient = parameter.value.mutable_grad();
      if (parameter.leftover == Leftover::old) gradient.reset();
      if (parameter.leftover == Leftover::mixed && gradient.defined()) {
        throw UsageError(parameter.quoted() +
                         " joined the optimizer after backward(), and its gradient includes those "
                         "of earlier steps. Call add_param_group() between steps.");
      }
      if (gradient.defined() && gradient.layout() != at::kStrided) {
        parameter.refuse_sparse_gradient();
      }
      const at::Tensor& own = parameter.sent ? parameter.slot : gradient;
      if (own.defined() && own.sizes() != parameter.value.sizes()) {
        throw UsageError(parameter.quoted() +
                         " does not have the shape of its gradient. Resize it between steps, and "
                         "then call broadcast().");
      }
    }
  }

  void accept_changes() {
    for (Parameter& parameter : parameters_) {
      parameter.is_new = false;
      parameter.was_in_module = parameter.in_module;
      parameter.was_trainable = parameter.value.requires_grad();
      parameter.agreed_data = parameter.value.data_ptr();
      parameter.agreed_shape = parameter.value.sizes().vec();
    }
    changes_ = {};
    accept_optimizer_state();
  }

  /// An optimizer makes its state during its first steps, which is no change by the program.
  void accept_optimizer_state() { list_optimizer_state(optimizer_state_); }

  /// Ends a step: clears the optimizer's gradients, and notes those that others keep.
  void clear_gradients() {
    for (Parameter& parameter : parameters_) {
      parameter.seen_in_pass = parameter.sent = false;
      at::Tensor& gradient = parameter.value.mutable_grad();
      if (parameter.optimized() || parameter.declared()) gradient = at::Tensor();
      parameter.leftover = gradient.defined() ? Leftover::old : Leftover::none;
      if (gradient.defined() && !parameter.leftover_hook) {
        parameter.leftover_hook.emplace(
            parameter.value, [this, &parameter] { before_adding_to_leftover(parameter); });
      }
    }
  }

 private:
  using Addresses = std::vector<const void*>;

  /// Module::parameters() builds every parameter's name, which is too slow for each step.
  struct ModuleAccess : torch::nn::Module {
    static void list(const torch::nn::Module& module, Addresses& addresses) {
      for (const auto& item : module.*&ModuleAccess::parameters_) {
        addresses.push_back(item.value().unsafeGetTensorImpl());
      }
      for (const auto& child : module.children()) list(*child, addresses);
    }
  };

  void list_tensors(Addresses& addresses) const {
    addresses.clear();
    ModuleAccess::list(module_, addresses);
    for (const auto& group : optimizer_.param_groups()) {
      addresses.push_back(nullptr);
      for (const at::Tensor& value : group.params())
        addresses.push_back(value.unsafeGetTensorImpl());
    }
  }

  /// torch::load() replaces the objects that hold the state, while a step changes them in place.
  void list_optimizer_state(Addresses& addresses) const {
    addresses.clear();
    for (const auto& entry : optimizer_.state()) addresses.push_back(entry.second.get());
  }

  /// Runs on an autograd thread.
  void before_adding_to_leftover(Parameter& parameter) const {
    if (parameter.leftover != Leftover::old) return;
    if (is_in_optimizer(parameter.value)) parameter.value.mutable_grad() = at::Tensor();
    parameter.leftover = parameter.value.grad().defined() ? Leftover::mixed : Leftover::none;
  }

  bool is_in_optimizer(const at::Tensor& value) const {
    for (const auto& group : optimizer_.param_groups()) {
      for (const at::Tensor& other : group.params()) {
        if (other.is_same(value)) return true;
      }
    }
    return false;
  }

  const torch::nn::Module& module_;
  const torch::optim::Optimizer& optimizer_;
  std::list<Parameter> parameters_;
  Changes changes_;
  Addresses tensors_;
  Addresses optimizer_state_;
  Addresses scratch_;
};

}  // namespace roundel::libtorch::detail
