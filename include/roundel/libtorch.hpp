// Data-parallel training for libtorch. Header-only, so libroundel does not depend on libtorch.
// See docs/library.md.
#pragma once

#include <limits>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "roundel/libtorch/agreement.hpp"
#include "roundel/libtorch/parameters.hpp"
#include "roundel/libtorch/state.hpp"
#include "roundel/libtorch/tensors.hpp"
#include "roundel/roundel.hpp"

namespace roundel::libtorch {

struct DistributedOptions {
  /// Weights start at 1, which makes this the plain average.
  Reduction reduction = Reduction::weighted_average;
  /// Gradients add up over this many backward passes, and only their sum is exchanged.
  int passes_per_step = 1;
  /// The rank whose parameters, buffers and optimizer state all start from.
  int root = 0;
  Compression compression = Compression::none;
  int powersgd_rank = GradientOptions().powersgd_rank;
};

/// Exchanges the gradients of an optimizer's parameters while backward() runs, and then steps it.
/// Ranks may run different graphs, or none: a gradient that a rank lacks counts as zeros, and a
/// parameter that no rank used is not updated.
///
/// The program may load, convert, freeze, unfreeze, add or replace parameters between steps. The
/// next step follows the change. If the ranks changed differently, it throws on all of them and
/// drops its gradients.
///
/// Every rank makes the same calls, from one thread at a time and never during backward(). The
/// context, module and optimizer must outlive it.
class DistributedOptimizer {
 public:
  DistributedOptimizer(Context& context, torch::nn::Module& module,
                       torch::optim::Optimizer& optimizer, const DistributedOptions& options = {})
      : context_(context),
        module_(module),
        optimizer_(optimizer),
        options_(options),
        table_(module, optimizer) {
    set_passes_per_step(options.passes_per_step);
    table_.check_membership();
    table_.clear_gradients();
    const Parameters trained = parameters_to_declare();
    check_types_and_devices(trained);
    broadcast(options.root);
    declare(trained);
    attach_hooks();
    table_.accept_changes();
  }
  DistributedOptimizer(const DistributedOptimizer&) = delete;
  DistributedOptimizer& operator=(const DistributedOptimizer&) = delete;
  ~DistributedOptimizer() {
    for (Parameter& parameter : table_) {
      if (parameter.value.grad().is_same(placeholder_)) parameter.value.mutable_grad().reset();
    }
  }

  /// This rank's share in the average, such as its number of samples; 0 if it has none. Call it
  /// before the backward() of a step's last pass. It holds until it is set again.
  void set_weight(double weight) {
    gradients_->set_weight(weight);
    weight_ = weight;
  }

  /// Changes the number of micro-batches in a step. Call it only between steps.
  void set_passes_per_step(int passes) {
    if (passes < 1) throw UsageError("a step needs at least 1 pass, not " + std::to_string(passes));
    bool in_step = passes_done_ > 0;
    for (const Parameter& parameter : table_) in_step |= parameter.seen_in_pass;
    if (in_step && !reduced_) {
      throw UsageError(
          "set_passes_per_step() was called in the middle of a step. Call it after step() returns "
          "true.");
    }
    options_.passes_per_step = passes;
  }

  /// Ends a backward pass. After a step's last pass it waits for the reduced gradients, leaves them
  /// in grad() to be clipped or inspected, and returns true. Between that pass and this call,
  /// grad() holds a placeholder, and changing it is an error.
  bool synchronize() {
    if (reduced_) return true;
    if (!in_last_pass()) {
      ++passes_done_;
      for (Parameter& parameter : table_) parameter.seen_in_pass = false;
      return false;
    }
    try {
      finish_exchange();
    } catch (...) {
      end_step();
      throw;
    }
    reduced_ = true;
    return true;
  }

  /// Ends a backward pass, unless synchronize() has returned true for it. After a step's last pass
  /// it updates the parameters, clears their gradients and returns true.
  bool step() {
    if (reduced_ && table_.find_changes().parameters) {
      throw UsageError(
          "the parameters changed between synchronize() and step(). Change them between steps, or "
          "call skip_step().");
    }
    if (!synchronize()) return false;
    optimizer_.step();
    skip_step();
    return true;
  }

  /// After synchronize(), whatever it returned: drops the step's gradients without an update.
  void skip_step() {
    bool pass_ended = passes_done_ > 0;
    for (const Parameter& parameter : table_) pass_ended &= !parameter.seen_in_pass;
    if (!reduced_ && !pass_ended) throw UsageError("skip_step() must follow synchronize()");
    if (reduced_) table_.accept_optimizer_state();
    end_step();
  }

  /// Gives every rank the root's parameters, buffers and optimizer state.
  void broadcast(int root) {
    detail::TensorDictionary tensors = module_.named_parameters();
    for (Parameter& parameter : table_) {
      // A parameter that has left the module may still be trained.
      if (parameter.declared() && !parameter.in_module)
        tensors.insert(parameter.name, parameter.value);
      // An accumulator expects the shape that it was made for, and the hooks keep it alive.
      if (parameter.declared() && !parameter.matches_slot()) parameter.hooks.reset();
    }
    detail::broadcast_tensors(context_, tensors, module_.named_buffers(), root);
    broadcast_optimizer(context_, optimizer_, root);
    table_.accept_optimizer_state();
  }

  /// A rank that has run out of batches calls this. When all have, each takes the state of the rank
  /// that trained longest, which is returned.
  int join() {
    const int last = context_.join();
    broadcast(last);
    return last;
  }

 private:
  using Parameter = detail::Parameter;
  using Parameters = std::vector<Parameter*>;

  /// Any clipping, scaling or zeroing changes this value. A version counter would not show them
  /// all, since clip_grad_norm_() writes through data().
  static constexpr float placeholder_value = std::numeric_limits<float>::max();
  /// No real gradient has this shape, so another DistributedOptimizer can tell it from one.
  static at::Tensor make_placeholder() {
    return at::full({1, 1, 1, 1, 1, 1, 1}, placeholder_value, at::kFloat);
  }

  bool in_last_pass() const { return passes_done_ + 1 == options_.passes_per_step; }

  void end_step() {
    table_.clear_gradients();
    passes_done_ = 0;
    reduced_ = false;
  }

  // The exchange of a step.

  /// This function and the next run on an autograd thread.
  void before_accumulating(const Parameter& parameter) const {
    if (reduced_) {
      throw UsageError("backward() ran after synchronize(). Call step() or skip_step() first.");
    }
    if (!parameter.seen_in_pass) return;
    throw UsageError("backward() reached " + parameter.quoted() +
                     " twice in one pass. Add the losses together, or set passes_per_step and call "
                     "step() after each. Freeze a model while another's loss flows through it.");
  }

  void after_accumulating(Parameter& parameter) {
    at::Tensor& gradient = parameter.value.mutable_grad();
    if (!gradient.defined() || parameter.sent || reduced_) return;
    if (gradient.layout() != at::kStrided) {
      gradient.reset();
      parameter.refuse_sparse_gradient();
    }
    if (gradient.sizes() == placeholder_.sizes() && parameter.value.dim() != placeholder_.dim()) {
      throw UsageError(parameter.quoted() + " belongs to two DistributedOptimizers. Destroy one.");
    }
    parameter.seen_in_pass = true;
    if (move_to_slot(parameter) && in_last_pass()) send(parameter);
  }

  /// Later passes of a step then add straight into the slot. Returns false if the gradient has no
  /// slot that it fits.
  static bool move_to_slot(Parameter& parameter) {
    at::Tensor& gradient = parameter.value.mutable_grad();
    if (!parameter.matches_slot() || gradient.layout() != at::kStrided ||
        gradient.sizes() != parameter.slot.sizes()) {
      return false;
    }
    if (!gradient.is_same(parameter.slot)) {
      parameter.slot.copy_(gradient.detach());
      gradient = parameter.slot;
    }
    return true;
  }

  /// Other ranks read and write the slot from now on, so the program must not reach it.
  void send(Parameter& parameter) {
    parameter.value.mutable_grad() = placeholder_;
    parameter.sent = true;
    gradients_->ready(parameter.index, current_stream(device_));
  }

  /// Every rank finishes the exchange that was declared, whatever it has changed, since the others
  /// may have started it. The flag that travels with it then tells all of them about any change.
  void finish_exchange() {
    bool tampered = *placeholder_.data_ptr<float>() != placeholder_value;
    bool has_local_gradients = false;
    for (Parameter& parameter : table_) {
      at::Tensor& gradient = parameter.value.mutable_grad();
      if (parameter.sent) {
        tampered |= !gradient.is_same(placeholder_);
      } else if (!gradient.defined() || !(parameter.optimized() || parameter.declared())) {
        continue;
      } else if (move_to_slot(parameter)) {
        send(parameter);  // It came from an earlier pass, or without a hook.
      } else {
        has_local_gradients = true;
        if (gradient.is_same(parameter.slot)) gradient = gradient.clone();  // wait() zeroes slots.
        continue;
      }
      gradient.reset();
    }
    if (tampered) placeholder_ = make_placeholder();

    const std::size_t flag = gradients_->specs().size() - 1;
    const Stream stream = current_stream(device_);
    if (table_.find_changes().any() || has_local_gradients || tampered)
      gradients_->ready(flag, stream);
    device_.is_cpu() ? gradients_->wait() : gradients_->wait(stream);
    if (gradients_->used(flag)) return follow_changes(tampered);
    for (Parameter& parameter : table_) {
      if (was_reduced(parameter)) parameter.value.mutable_grad() = parameter.slot;
    }
  }

  bool was_reduced(const Parameter& parameter) const {
    return parameter.declared() && gradients_->used(parameter.index);
  }

  // Following a change. On entry, grad() is defined only for gradients that are still local.

  void follow_changes(bool tampered) {
    table_.update();
    std::string error;
    try {
      check_step(tampered);
    } catch (const UsageError& found) {
      error = found.what();
    }
    detail::throw_on_all_ranks(context_, error);
    const detail::Agreement agreed = detail::agree_on_changes(context_, table_, optimizer_);

    complete_gradients(agreed.still_local);
    // A rank that has joined cannot declare gradients. Until it is back, new ones stay undeclared
    // and are reduced here.
    const Parameters trained = parameters_to_declare();
    if (agreed.all_take_part && !are_declared(trained)) declare(trained);
    attach_hooks();
    table_.accept_changes();
  }

  /// Throws UsageError if this rank's step cannot be completed.
  void check_step(bool tampered) {
    if (tampered) {
      throw UsageError(
          "gradients were clipped, scaled or cleared between backward() and synchronize(), while "
          "they were being exchanged. Write: if (optimizer.synchronize()) { clip(); "
          "optimizer.step(); }");
    }
    table_.check_membership();
    table_.check_local_gradients();
    check_types_and_devices(parameters_to_declare());
  }

  /// Reduces the gradients that had no slot, and adds what the slots received.
  void complete_gradients(const Parameters& still_local) {
    ReduceOptions how(options_.reduction);
    how.weight = weight_;
    std::vector<Work> exchanges;
    for (Parameter* parameter : still_local) {
      at::Tensor& gradient = parameter->value.mutable_grad();
      const at::Tensor dense = at::zeros(parameter->value.sizes(), parameter->value.options());
      gradient = gradient.defined() ? dense.copy_(gradient.detach()) : dense;
      exchanges.push_back(
          context_.allreduce_async(view(context_, dense), how, "gradient of " + parameter->name));
    }
    for (Work& exchange : exchanges) exchange.wait();
    for (Parameter& parameter : table_) {
      if (!parameter.optimized()) {
        parameter.slot.reset();
        parameter.hooks.reset();
      } else if (was_reduced(parameter)) {
        at::Tensor& gradient = parameter.value.mutable_grad();
        const at::Tensor reduced = parameter.slot.to(parameter.value.options());
        gradient = gradient.defined() ? gradient + reduced : reduced;
      }
    }
  }

  // Declaring the gradients.

  /// A parameter stays declared when it is frozen, so that freezing at every step costs nothing.
  Parameters parameters_to_declare() {
    Parameters trained;
    for (Parameter& parameter : table_) {
      const bool expected = parameter.value.requires_grad() || parameter.declared();
      if (parameter.optimized() &&
          (parameter.value.grad().defined() || (parameter.in_module && expected))) {
        trained.push_back(&parameter);
      }
    }
    return trained;
  }

  bool are_declared(const Parameters& trained) const {
    for (const Parameter* parameter : trained) {
      if (!parameter->matches_slot()) return false;
    }
    return trained.size() + 1 == gradients_->specs().size();
  }

  void check_types_and_devices(const Parameters& trained) const {
    for (const Parameter* parameter : trained) {
      const c10::Device device = parameter->value.device();
      if (device != trained[0]->value.device()) {
        throw UsageError(parameter->quoted() + " is on " + device.str() + " but " +
                         trained[0]->quoted() + " is on " + trained[0]->value.device().str() +
                         ". Give each device's parameters their own optimizer.");
      }
      memory_of(context_, device);
      data_type_of(parameter->value.scalar_type());
    }
  }

  void declare(const Parameters& trained) {
    std::vector<GradientSpec> specs;
    for (const Parameter* parameter : trained) {
      const at::Tensor& value = parameter->value;
      specs.push_back({parameter->name, value.sizes().vec(), data_type_of(value.scalar_type())});
    }
    // This flag has no elements. A rank marks it ready to say that it has changed something, and
    // used() tells the others, with no further message.
    specs.push_back({"(a rank changed its parameters)", {0}, DataType::float32, /*exact=*/true});
    const c10::Device device = trained.empty() ? at::kCPU : trained[0]->value.device();
    GradientOptions how(options_.reduction);
    how.memory = memory_of(context_, device);
    how.allow_unused = true;
    how.compression = options_.compression;
    how.powersgd_rank = options_.powersgd_rank;
    gradients_ = std::make_shared<Gradients>(context_, std::move(specs), how);
    device_ = device;
    if (options_.reduction == Reduction::weighted_average) gradients_->set_weight(weight_);

    for (Parameter& parameter : table_) {
      parameter.slot.reset();
      parameter.hooks.reset();
    }
    for (std::size_t index = 0; index < trained.size(); ++index) {
      Parameter& parameter = *trained[index];
      parameter.index = index;
      // The program may hold on to a grad(), so each keeps the buckets alive.
      parameter.slot = at::from_blob(
          gradients_->tensor(index).data(), parameter.value.sizes(), [keep = gradients_](void*) {},
          parameter.value.options());
    }
  }

  void attach_hooks() {
    for (Parameter& parameter : table_) {
      if (!parameter.needs_hooks()) continue;
      parameter.hooks.emplace(
          parameter.value, [this, &parameter] { before_accumulating(parameter); },
          [this, &parameter] { after_accumulating(parameter); });
    }
  }

  Context& context_;
  torch::nn::Module& module_;
  torch::optim::Optimizer& optimizer_;
  DistributedOptions options_;
  detail::ParameterTable table_;
  c10::Device device_ = at::kCPU;
  /// This sees only the last pass of each step, so that skip_step() can drop the earlier ones.
  std::shared_ptr<Gradients> gradients_;
  /// What grad() holds while a gradient is being exchanged.
  at::Tensor placeholder_ = make_placeholder();
  double weight_ = 1;
  int passes_done_ = 0;
  bool reduced_ = false;
};

}  // namespace roundel::libtorch
