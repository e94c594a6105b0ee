#include "runtime/host_reduce.hpp"

#include <array>
#include <bit>
#include <cstdint>
#include <stdexcept>
#include <type_traits>

#include "base/float16.hpp"

#define ROUNDEL_INLINE [[gnu::always_inline]] inline

namespace roundel {
namespace {

struct ReduceArgs {
  std::size_t count;
  std::span<const std::byte* const> sources;
  std::span<std::byte* const> targets;
  bool partial_sources;
  bool partial_targets;
  int divisor;
};

template <Reduction Operation, class T>
ROUNDEL_INLINE T combine(T a, T b) {
  if constexpr (Operation == Reduction::min) {
    return b < a || b != b ? b : a;  // NOLINT(misc-redundant-expression): a NaN must spread.
  } else if constexpr (Operation == Reduction::max) {
    return b > a || b != b ? b : a;  // NOLINT(misc-redundant-expression)
  } else if constexpr (std::is_integral_v<T>) {
    // Unsigned arithmetic wraps where signed would be undefined.
    const auto x = static_cast<std::uint64_t>(a);  // NOLINT(bugprone-signed-char-misuse)
    const auto y = static_cast<std::uint64_t>(b);  // NOLINT(bugprone-signed-char-misuse)
    return static_cast<T>(Operation == Reduction::sum ? x + y : x * y);
  } else {
    return Operation == Reduction::sum ? a + b : a * b;
  }
}

template <class Source, Reduction Operation, class Partial, std::size_t Width>
ROUNDEL_INLINE void fold(const ReduceArgs& args, std::size_t first,
                         std::array<Partial, Width>& block) {
  const Source* source = reinterpret_cast<const Source*>(args.sources[0]) + first;
  // NOLINTNEXTLINE(bugprone-signed-char-misuse): int8 is a number here.
  for (std::size_t i = 0; i < Width; ++i) block[i] = static_cast<Partial>(source[i]);
  for (const std::byte* next : args.sources.subspan(1)) {
    source = reinterpret_cast<const Source*>(next) + first;
    for (std::size_t i = 0; i < Width; ++i) {
      block[i] = combine<Operation>(block[i], static_cast<Partial>(source[i]));
    }
  }
}

template <class Partial, std::size_t Width>
ROUNDEL_INLINE void divide(std::array<Partial, Width>& block, int divisor) {
  const auto by = static_cast<Partial>(divisor);
  if (std::is_floating_point_v<Partial> && std::has_single_bit(static_cast<unsigned>(divisor))) {
    const Partial exact_inverse = 1 / by;
    for (Partial& value : block) value *= exact_inverse;
  } else {
    for (Partial& value : block) value /= by;
  }
}

template <class Target, class Partial, std::size_t Width>
ROUNDEL_INLINE void store(const ReduceArgs& args, std::size_t first,
                          const std::array<Partial, Width>& block) {
  for (std::byte* next : args.targets) {
    Target* target = reinterpret_cast<Target*>(next) + first;
    for (std::size_t i = 0; i < Width; ++i) target[i] = static_cast<Target>(block[i]);
  }
}

template <class Element, class Partial, Reduction Operation, std::size_t Width>
ROUNDEL_INLINE void reduce_block(const ReduceArgs& args, std::size_t first) {
  constexpr bool widens = !std::is_same_v<Element, Partial>;
  std::array<Partial, Width> block;
  if (widens && args.partial_sources) {
    fold<Partial, Operation>(args, first, block);
  } else {
    fold<Element, Operation>(args, first, block);
  }
  if (Operation == Reduction::sum && args.divisor != 1) divide(block, args.divisor);
  if (widens && args.partial_targets) {
    store<Partial>(args, first, block);
  } else {
    store<Element>(args, first, block);
  }
}

/// Works in blocks that fit in registers, so that each source and target is passed over only once.
template <class Element, class Partial, Reduction Operation>
ROUNDEL_INLINE void reduce_all(const ReduceArgs args) {
  constexpr std::size_t width = 256 / sizeof(Partial);
  std::size_t first = 0;
  for (; first + width <= args.count; first += width) {
    reduce_block<Element, Partial, Operation, width>(args, first);
  }
  for (; first < args.count; ++first) reduce_block<Element, Partial, Operation, 1>(args, first);
}

#if defined(__x86_64__)
template <class Element, class Partial>
[[gnu::target("avx512f,avx512bw,avx512vl")]] void sum_avx512(const ReduceArgs& args) {
  reduce_all<Element, Partial, Reduction::sum>(args);
}

template <class Element, class Partial>
[[gnu::target("avx2")]] void sum_avx2(const ReduceArgs& args) {
  reduce_all<Element, Partial, Reduction::sum>(args);
}
#endif

template <class Element, class Partial>
void sum(const ReduceArgs& args) {
#if defined(__x86_64__)
  // Training sums floats, so only they are worth compiling for the wider vector units.
  if constexpr (std::is_floating_point_v<Partial>) {
    if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vl")) {
      return sum_avx512<Element, Partial>(args);
    }
    if (__builtin_cpu_supports("avx2")) return sum_avx2<Element, Partial>(args);
  }
#endif
  reduce_all<Element, Partial, Reduction::sum>(args);
}

template <class Element, class Partial, class AveragePartial>
void reduce_as(Reduction reduction, const ReduceArgs& args) {
  switch (reduction) {
    case Reduction::sum:
      return sum<Element, Partial>(args);
    case Reduction::average:
      return sum<Element, AveragePartial>(args);
    case Reduction::min:
      return reduce_all<Element, Partial, Reduction::min>(args);
    case Reduction::max:
      return reduce_all<Element, Partial, Reduction::max>(args);
    case Reduction::product:
      return reduce_all<Element, Partial, Reduction::product>(args);
    case Reduction::weighted_average:
    case Reduction::adasum:
      throw std::logic_error(to_string(reduction) + " is built from other reductions");
  }
}

}  // namespace

std::size_t size_of(const ReduceRule& rule, Form form) {
  const bool widens = is_float(rule.type) || rule.reduction == Reduction::average;
  return size_of(form == Form::partial && widens ? wide_type(rule.type) : rule.type);
}

void reduce(const ReduceRule& rule, std::size_t count, std::span<const std::byte* const> sources,
            Form source_form, std::span<std::byte* const> targets, Form target_form) {
  const Reduction reduction = rule.reduction;
  const bool divides = reduction == Reduction::average && target_form == Form::element;
  const ReduceArgs args{count,
                        sources,
                        targets,
                        source_form == Form::partial,
                        target_form == Form::partial,
                        divides ? rule.contributors : 1};
  visit_type(rule.type, [&]<class Element>(Element) {
    using Partial = std::conditional_t<std::is_integral_v<Element>, Element, Wide<Element>>;
    reduce_as<Element, Partial, Wide<Element>>(reduction, args);
  });
}

}  // namespace roundel
