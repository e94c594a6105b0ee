// How the ranks of a run combine their work, as the flags choose it.
#pragma once

#include <string>

#include "roundel/gradients.hpp"

namespace roundel::train {

struct ExchangeMethod {
  Compression compression = Compression::none;
  int powersgd_rank = GradientOptions().powersgd_rank;
  bool adasum = false;
  bool sharded = false;
  int local_steps = 0;  ///< Between averagings of the weights; 0 exchanges gradients instead.

  /// Throws InputError for flags that cannot be combined.
  void check() const;
  /// As flags; empty for the plain exchange.
  std::string describe() const;
};

}  // namespace roundel::train
