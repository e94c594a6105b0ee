#include "train/parallel/strategy.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <vector>

#include "roundel/train/input_error.hpp"

namespace roundel::train {
namespace {

std::vector<std::string> flags_of(const ExchangeMethod& method) {
  std::vector<std::string> flags;
  if (method.compression != Compression::none) {
    flags.push_back("--compress " + to_string(method.compression));
  }
  if (method.adasum) flags.emplace_back("--adasum");
  if (method.sharded) flags.emplace_back("--shard-optimizer");
  if (method.local_steps > 0) flags.push_back(fmt::format("--local-steps {}", method.local_steps));
  return flags;
}

}  // namespace

void ExchangeMethod::check() const {
  const std::vector<std::string> flags = flags_of(*this);
  const bool halved = compression == Compression::float16 || compression == Compression::bfloat16;
  if (flags.size() < 2 || (flags.size() == 2 && halved && sharded)) return;
  throw data::InputError(
      flags.back(),
      fmt::format("cannot be combined with {}: each replaces the exchange of gradients. Only "
                  "--shard-optimizer goes with --compress fp16 or bf16",
                  fmt::join(flags.begin(), flags.end() - 1, " and ")));
}

std::string ExchangeMethod::describe() const {
  std::vector<std::string> flags = flags_of(*this);
  if (compression == Compression::powersgd) {
    flags.push_back(fmt::format("--powersgd-rank {}", powersgd_rank));
  }
  return fmt::format("{}", fmt::join(flags, " "));
}

Spans ModelState::all() const {
  Spans tensors = parameters();
  for (const Spans& shards : moments) tensors.insert(tensors.end(), shards.begin(), shards.end());
  return tensors;
}

std::span<float> ModelState::download(const Spans& tensors, std::span<float> target) const {
  for (std::size_t index = 0; index < tensors.size() && !target.empty(); ++index) {
    store->download(index % parameters().size(), target.data(), tensors[index]);
    target = target.subspan(tensors[index].size());
  }
  return target;
}

void Strategy::attach(GradientExchange& exchange, ModelState state, std::int64_t /*steps_done*/) {
  exchange_ = &exchange;
  state_ = std::move(state);
}

void Strategy::gather_state(std::span<float> target) { state_.download(state_.all(), target); }

}  // namespace roundel::train
