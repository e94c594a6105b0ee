// The team that works on one row of a TransformerTask: the vector lanes of one thread.
#pragma once

#include <array>
#include <cmath>

namespace roundel::nn::cpu {

class LaneTeam {
 public:
  template <class Step>
  void each(int count, const Step& step) const {
#pragma omp simd
    for (int index = 0; index < count; ++index) step(index);
  }
  template <class Term>
  float sum(int count, const Term& term) const {
    return reduce(count, term, 0.0F, [](float one, float other) { return one + other; });
  }
  template <class Term>
  float max(int count, const Term& term) const {
    return reduce(count, term, -INFINITY,
                  [](float one, float other) { return other > one ? other : one; });
  }

 private:
  /// The number of partial results is fixed, so the width of the vector unit changes no bit.
  template <class Term, class Combine>
  static float reduce(int count, const Term& term, float start, const Combine& combine) {
    constexpr int lanes = 16;
    std::array<float, lanes> parts;
    parts.fill(start);
    int first = 0;
    for (; first + lanes <= count; first += lanes) {
#pragma omp simd
      for (int lane = 0; lane < lanes; ++lane)
        parts[lane] = combine(parts[lane], term(first + lane));
    }
#pragma omp simd
    for (int lane = 0; lane < count - first; ++lane) {
      parts[lane] = combine(parts[lane], term(first + lane));
    }
#pragma GCC unroll 4
    for (int half = lanes / 2; half > 0; half /= 2) {
#pragma omp simd
      for (int lane = 0; lane < half; ++lane)
        parts[lane] = combine(parts[lane], parts[half + lane]);
    }
    return parts[0];
  }
};

}  // namespace roundel::nn::cpu
