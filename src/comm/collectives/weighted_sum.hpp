// Sums the ranks' buckets where they lie, each multiplied by its rank's share of the total weight.
// It rounds exactly as convert() followed by reduce() does, so a weighted average has the
// same bits whether or not it passes through the fusion buffer.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <type_traits>

#include "runtime/host_reduce.hpp"

namespace roundel {

/// Holds one factor for each source of a sum, or nothing if the sum is not weighted.
using Scales = std::span<const double>;

struct WeightedSum {
  std::size_t count;
  std::span<const std::byte* const> sources;
  Scales scales;
  std::span<std::byte* const> targets;

  template <class Element, class Target, std::size_t Width>
  [[gnu::always_inline]] void add_block(std::size_t first) const {
    using Partial = Wide<Element>;
    std::array<Partial, Width> sums;
    sums.fill(-Partial{0});  // Adding to -0 changes no term, not even -0.
    for (std::size_t index = 0; index < sources.size(); ++index) {
      const Element* source = reinterpret_cast<const Element*>(sources[index]) + first;
      const auto scale = static_cast<Partial>(scales[index]);
      if (scales[index] == 0) {  // Such a source is not read, as it may hold NaN.
        for (Partial& sum : sums) sum += Partial{0};
      } else {
        for (std::size_t i = 0; i < Width; ++i) sums[i] += static_cast<Partial>(source[i]) * scale;
      }
    }
    for (std::byte* next : targets) {
      Target* target = reinterpret_cast<Target*>(next) + first;
      for (std::size_t i = 0; i < Width; ++i) target[i] = static_cast<Target>(sums[i]);
    }
  }

  /// A block fits in registers, so every source and target is passed over once.
  template <class Element, class Target>
  [[gnu::always_inline]] void add_all() const {
    constexpr std::size_t width = 256 / sizeof(Wide<Element>);
    std::size_t first = 0;
    for (; first + width <= count; first += width) add_block<Element, Target, width>(first);
    for (; first < count; ++first) add_block<Element, Target, 1>(first);
  }

#if defined(__x86_64__)
  template <class Element, class Target>
  [[gnu::target("avx2")]] void add_all_with_avx2() const {
    add_all<Element, Target>();
  }
#endif

  template <class Element, class Target>
  void run() const {
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2")) return add_all_with_avx2<Element, Target>();
#endif
    add_all<Element, Target>();
  }
};

/// Works like reduce() on elements. If there are `scales`, the rule must be a sum of floats.
inline void reduce_scaled(const ReduceRule& rule, std::size_t count,
                          std::span<const std::byte* const> sources, Scales scales,
                          std::span<std::byte* const> targets, Form target_form) {
  if (scales.empty()) return reduce(rule, count, sources, Form::element, targets, target_form);
  const WeightedSum sum{count, sources, scales, targets};
  visit_type(rule.type, [&]<class Element>(Element) {
    if constexpr (!std::is_integral_v<Element>) {
      if (target_form == Form::partial) return sum.run<Element, Wide<Element>>();
      sum.run<Element, Element>();
    }
  });
}

}  // namespace roundel
