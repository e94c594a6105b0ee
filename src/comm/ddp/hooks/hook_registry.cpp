#include "comm/ddp/hooks/hook_registry.hpp"

#include <fmt/core.h>

namespace roundel {

void HookRegistry::add_stateful_hook(Collectives& collectives, const GradientOptions& options,
                                     std::span<const Tensor> compressed_gradients) {
  if (options.compression != Compression::powersgd) return;
  stateful_ = make_powersgd_hook(collectives, compressed_gradients, options.powersgd_rank);
}

const HookPointer& HookRegistry::select(const protocol::Signature& signature) const {
  if (signature.kind == protocol::Kind::bucket_gather) return allgather_shards_;
  if (signature.reduction == Reduction::adasum) return adasum_;
  if (signature.compression == Compression::powersgd) return stateful_;
  const bool sharded = signature.kind == protocol::Kind::bucket_scatter;
  if (signature.compression == Compression::none) return sharded ? reduce_scatter_ : allreduce_;
  return sharded ? cast_reduce_scatter_ : cast_allreduce_;
}

void check_hook(const protocol::Signature& signature, bool declared) {
  const Reduction reduction = signature.reduction;
  if (reduction == Reduction::adasum && !is_float(signature.type)) {
    throw UsageError("Adasum needs floats, and it holds " + to_string(signature.type));
  }
  if (reduction == Reduction::adasum && signature.kind == protocol::Kind::reduce_scatter) {
    throw UsageError("Adasum needs whole tensors. Use an allreduce.");
  }
  if (signature.compression == Compression::none) return;
  const std::string compression = to_string(signature.compression);  // Throws for a bad value.
  if (signature.type != DataType::float32 && !signature.travels_in_own_16_bits()) {
    throw UsageError(fmt::format(
        "only float32 can be compressed, and it holds {}. A 16-bit float takes only the "
        "compression of its own type.",
        to_string(signature.type)));
  }
  const bool low_rank = signature.compression == Compression::powersgd;
  if (low_rank && !declared) {
    throw UsageError("PowerSGD keeps state from step to step. Set it in GradientOptions.");
  }
  if (reduction == Reduction::sum || reduction == Reduction::average) return;
  if (reduction == Reduction::weighted_average && !low_rank) return;
  throw UsageError(
      fmt::format("{} compression does not suit the reduction \"{}\". Use a sum or an average.",
                  compression, to_string(reduction)));
}

std::string check_hook_options(const GradientOptions& options) {
  const bool low_rank = options.compression == Compression::powersgd;
  if (low_rank && (options.powersgd_rank < 1 || options.powersgd_rank > max_powersgd_rank)) {
    throw UsageError(fmt::format("PowerSGD's rank must be from 1 to {}, not {}", max_powersgd_rank,
                                 options.powersgd_rank));
  }
  if (options.sharded && (low_rank || options.reduction == Reduction::adasum)) {
    throw UsageError("PowerSGD and Adasum need whole gradients, so these cannot be sharded");
  }
  return low_rank ? fmt::format("(powersgd_rank {})", options.powersgd_rank) : "";
}

ReduceOptions reduce_options_for(const GradientSpec& spec, const GradientOptions& options) {
  ReduceOptions how(options.reduction);
  if (spec.exact && how.reduction == Reduction::adasum) how.reduction = Reduction::sum;
  if (!spec.exact && spec.type == DataType::float32) how.compression = options.compression;
  return how;
}

}  // namespace roundel
