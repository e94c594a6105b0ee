// Checks that all ranks have changed their model and optimizer in the same way. Every rank that has
// not joined makes each call, and if one of them throws, all do.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <iomanip>
#include <sstream>
#include <string>
#include <type_traits>
#include <vector>

#include "roundel/libtorch/parameters.hpp"
#include "roundel/libtorch/state.hpp"

namespace roundel::libtorch::detail {

/// Throws the first rank's `error` as a UsageError, unless it is empty on all ranks.
inline void throw_on_all_ranks(Context& context, const std::string& error) {
  const std::string name = "roundel::libtorch errors";
  std::int32_t first = error.empty() ? context.size() : context.rank();
  context.allreduce(Tensor(&first, {}), Reduction::min, name);
  if (first == context.size()) return;
  throw UsageError("on rank " + std::to_string(first) + ", " +
                   context.broadcast_bytes(error, first, name));
}

/// A line for each parameter, with all that the ranks must agree on but its values.
inline std::string describe(ParameterTable& table, const torch::optim::Optimizer& optimizer) {
  std::ostringstream text;
  text << std::setprecision(15);
  for (const Parameter& parameter : table) {
    const at::Tensor& value = parameter.value;
    text << parameter.quoted() << " (" << value.scalar_type() << ' ' << value.sizes() << " on "
         << value.device().type() << ", ";
    if (!parameter.optimized()) {
      text << "not in the optimizer)\n";
      continue;
    }
    text << (value.requires_grad() ? "trainable" : "frozen") << ", in group " << parameter.group;
    try {
      const double rate = optimizer.param_groups()[parameter.group].options().get_lr();
      text << " with learning rate " << rate;
    } catch (const c10::Error&) {
      text << " without a learning rate";  // A program's own options need not have get_lr().
    }
    text << (parameter.declared() ? ", gradient " + std::to_string(parameter.index) : "") << ")\n";
  }
  text << "no further parameter\n";
  return text.str();
}

/// Throws MismatchError, with the first line that differs, unless all ranks give the same text.
inline void compare_descriptions(Context& context, const std::string& mine) {
  const std::string name = "roundel::libtorch parameters";
  const std::uint64_t hash = std::hash<std::string>{}(mine);
  std::array extremes{hash, ~hash};
  context.allreduce(extremes, Reduction::min, name);
  if (extremes[0] == ~extremes[1]) return;

  const auto length = static_cast<std::int64_t>(mine.size());
  const Rows all = context.allgather(ConstTensor(mine.data(), DataType::uint8, {length}), name);
  const char* next = static_cast<const char*>(all.tensor.data());
  for (int rank = 0; rank < context.size(); next += all.splits[rank++]) {
    std::istringstream ours(mine);
    std::istringstream theirs(std::string(next, all.splits[rank]));
    for (std::string line, other; std::getline(ours, line) && std::getline(theirs, other);) {
      if (line == other) continue;
      std::ostringstream error;
      error << "the ranks changed the model or the optimizer differently: rank " << context.rank()
            << " has " << line << " where rank " << rank << " has " << other
            << ". Make the same change on every rank, before the same step.";
      throw MismatchError(error.str());
    }
  }
}

/// libtorch 1 keys an optimizer's state by the parameter's address as text, and libtorch 2 by the
/// address itself.
template <class States>
auto find_state(const States& states, const at::Tensor& parameter) {
  if constexpr (std::is_pointer_v<typename States::key_type>) {
    return states.find(parameter.unsafeGetTensorImpl());
  } else {
    std::ostringstream address;
    address << parameter.unsafeGetTensorImpl();
    return states.find(address.str());
  }
}

/// Adds the optimizer's moments and step counts. Only serialize() shows them for any optimizer, and
/// the saved bytes cannot be compared, as they differ from process to process.
inline void add_optimizer_state(TensorDictionary& tensors, ParameterTable& table,
                                const torch::optim::Optimizer& optimizer) {
  torch::serialize::OutputArchive output;
  std::vector<std::string> owners;
  for (const Parameter& parameter : table) {
    const auto found = find_state(optimizer.state(), parameter.value);
    if (found == optimizer.state().end()) continue;
    torch::serialize::OutputArchive state(output.compilation_unit());
    found->second->serialize(state);
    output.write("state" + std::to_string(owners.size()), state);
    owners.push_back(parameter.name);
  }
  std::stringstream saved;
  output.save_to(saved);
  torch::serialize::InputArchive input;
  input.load_from(saved, c10::Device(at::kCPU));
  for (std::size_t index = 0; index < owners.size(); ++index) {
    torch::serialize::InputArchive state;
    input.read("state" + std::to_string(index), state);
    for (const std::string& key : state.keys()) {
      c10::IValue value;
      state.read(key, value);
      if (value.isScalar()) value = at::scalar_tensor(value.toScalar(), at::kDouble);
      if (value.isTensor()) tensors.insert(key + " of " + owners[index], value.toTensor());
    }
  }
}

/// Throws MismatchError unless all ranks hold the same bits.
inline void compare_values(Context& context, const TensorDictionary& tensors) {
  DenseState state;
  state.add(context, tensors);
  try {
    roundel::check_replicas(context, state.views());
  } catch (const MismatchError& error) {
    const std::string text = error.what();
    throw MismatchError("after a change to the model or the optimizer, " +
                        text.substr(0, text.rfind('\n') + 1) +
                        "Load the same values on every rank, or call the DistributedOptimizer's "
                        "broadcast() after the change.");
  }
}

struct Agreement {
  /// False while a rank has joined.
  bool all_take_part = false;
  /// The parameters for which some rank holds a gradient that has not been exchanged.
  std::vector<Parameter*> still_local;
};

/// Compares what any rank has changed. Values are not read if layers were only frozen or unfrozen.
inline Agreement agree_on_changes(Context& context, ParameterTable& table,
                                  const torch::optim::Optimizer& optimizer) {
  compare_descriptions(context, describe(table, optimizer));

  // The allreduce turns each flag into the number of ranks that have set it.
  std::vector<std::int32_t> counts{1, table.changes().parameters, table.changes().optimizer_state};
  for (const Parameter& parameter : table) {
    counts.push_back(parameter.optimized() ? parameter.value.grad().defined()
                                           : parameter.has_new_data());
  }
  context.allreduce(counts, Reduction::sum, "roundel::libtorch changes");
  auto count = counts.begin();
  Agreement agreed;
  agreed.all_take_part = *count++ == context.size();
  const bool parameters_changed = *count++ > 0;
  const bool state_changed = *count++ > 0;

  TensorDictionary to_compare;
  for (Parameter& parameter : table) {
    const bool counted = *count++ > 0;
    if (counted && parameter.optimized()) agreed.still_local.push_back(&parameter);
    if (counted || (parameters_changed && parameter.optimized())) {
      to_compare.insert(parameter.name, parameter.value);
    }
  }
  if (state_changed) add_optimizer_state(to_compare, table, optimizer);
  compare_values(context, to_compare);
  return agreed;
}

}  // namespace roundel::libtorch::detail
