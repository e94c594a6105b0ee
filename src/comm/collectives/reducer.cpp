#include "comm/collectives/reducer.hpp"

#include <array>
#include <limits>

namespace roundel {
namespace {

bool compresses(const ReducePlan& plan) { return plan.compression != Compression::none; }

/// Returns the rule for the packed elements. Packing or unpacking does the division of an average.
ReduceRule packed_rule(const ReducePlan& plan) {
  ReduceRule rule = plan.rule;
  if (rule.reduction == Reduction::average) rule.reduction = Reduction::sum;
  if (needs_widening(plan.rule)) rule.type = wide_type(rule.type);
  if (compresses(plan)) {
    rule.type = plan.compression == Compression::float16 ? DataType::float16 : DataType::bfloat16;
    rule.stays_narrow = true;
  }
  return rule;
}

/// A compressed average divides first, so that it overflows only if its result does.
struct Divisors {
  explicit Divisors(const ReducePlan& plan) {
    if (plan.rule.reduction != Reduction::average) return;
    (compresses(plan) ? packing : unpacking) = plan.rule.contributors;
  }

  int packing = 1;
  int unpacking = 1;
};

template <class T>
T identity_element(Reduction reduction) {
  using Limits = std::numeric_limits<std::conditional_t<std::is_integral_v<T>, T, float>>;
  const auto highest = Limits::has_infinity ? Limits::infinity() : Limits::max();
  const auto lowest = Limits::has_infinity ? -Limits::infinity() : Limits::min();
  if (reduction == Reduction::min) return static_cast<T>(highest);
  if (reduction == Reduction::max) return static_cast<T>(lowest);
  return static_cast<T>(reduction == Reduction::product ? 1.0F : 0.0F);
}

}  // namespace

void FusionBufferReducer::allreduce(std::span<const Conversion> tensors, const ReducePlan& plan) {
  Device& device = collectives_.device();
  const std::size_t width = size_of(plan.rule.type);
  if (is_direct(plan, tensors.size())) {
    segments_.clear();
    for (const Conversion& tensor : tensors) {
      device.copy(tensor.target, tensor.source, tensor.count * width, device.stream());
      segments_.add(tensor.target, tensor.count * width);
    }
    return collectives_.allreduce(segments_, plan.rule);
  }

  const std::span<std::byte> buffer = collectives_.fusion_buffer();
  const std::size_t packed_width = size_of(packed_rule(plan).type);
  const std::size_t capacity = buffer.size() / packed_width;
  for (const Conversion& tensor : tensors) {
    for (std::size_t done = 0; done < tensor.count;) {
      const std::size_t count = std::min(tensor.count - done, capacity - packed_);
      std::byte* place = buffer.data() + packed_ * packed_width;
      packing_.push_back({tensor.source + done * width, place, count, tensor.scale});
      unpacking_.push_back({place, tensor.target + done * width, count, plan.postscale});
      done += count;
      packed_ += count;
      if (packed_ == capacity) flush(plan);
    }
  }
  if (packed_ > 0) flush(plan);
}

bool FusionBufferReducer::is_direct(const ReducePlan& plan, std::size_t tensors) const {
  return plan.leaves_values_alone() && collectives_.reduces_directly(plan.rule, tensors);
}

void FusionBufferReducer::flush(const ReducePlan& plan) {
  const ReduceRule packed = packed_rule(plan);
  segments_.clear();
  segments_.add(collectives_.fusion_buffer().data(), packed_ * size_of(packed.type));
  convert(collectives_.device(), packing_, plan.rule.type, packed.type, Divisors(plan).packing);
  collectives_.allreduce(segments_, packed);
  convert(collectives_.device(), unpacking_, packed.type, plan.rule.type, Divisors(plan).unpacking);
  packing_.clear();
  unpacking_.clear();
  packed_ = 0;
}

void FusionBufferReducer::reduce_scatter(const Conversion& tensor, std::vector<Range> shards,
                                         int rank, const ReducePlan& plan) {
  const bool direct = is_direct(plan, 1);
  const ReduceRule rule = direct ? plan.rule : packed_rule(plan);
  const std::size_t width = size_of(rule.type);
  const std::size_t my_count = shards[rank].size();
  for (Range& range : shards) range = {range.begin * width, range.end * width};
  if (direct) {
    return collectives_.reduce_scatter(tensor.source, shards, tensor.target, rule);
  }

  Device& device = collectives_.device();
  const bool fits = tensor.count * width <= collectives_.fusion_buffer().size();
  const Allocation extra = fits ? nullptr : collectives_.scratch(tensor.count * width);
  std::byte* packed = fits ? collectives_.fusion_buffer().data() : extra.get();
  std::byte* mine = packed + shards[rank].begin;
  const Conversion packing{tensor.source, packed, tensor.count, tensor.scale};
  const Conversion unpacking{mine, tensor.target, my_count, plan.postscale};
  convert(device, {&packing, 1}, plan.rule.type, rule.type, Divisors(plan).packing);
  collectives_.reduce_scatter(packed, shards, mine, rule);
  convert(device, {&unpacking, 1}, rule.type, plan.rule.type, Divisors(plan).unpacking);
}

std::uint64_t identity_pattern(const ReduceRule& rule) {
  return visit_type(rule.type, [&]<class T>(T) {
    constexpr std::size_t pattern_bytes = sizeof(std::uint64_t);
    std::array<T, pattern_bytes / sizeof(T)> elements;
    elements.fill(identity_element<T>(rule.reduction));
    return bits_as<std::uint64_t>(elements);
  });
}

}  // namespace roundel
