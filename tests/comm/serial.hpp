// The plain computations that the collectives are compared with.
#pragma once

#include <cstdint>
#include <random>
#include <string>
#include <vector>

#include "roundel/tensor.hpp"

namespace roundel::testing {

/// A long double holds every element of every type exactly.
using Values = std::vector<long double>;

std::vector<DataType> all_types();
bool is_floating(DataType type);
std::vector<Reduction> reductions_of(DataType type);

/// Rounds floats and wraps integers.
std::string to_bytes(const Values& values, DataType type);
Values from_bytes(const std::string& bytes, DataType type);

/// Integers cover their range. Floats use every bit of a bfloat16, so that a sum kept in 16 bits
/// would be wrong, and stay small enough for a product of 8 to fit a float16.
Values random_values(std::mt19937_64& random, std::size_t count, DataType type);

struct Expected {
  /// Values that are only moved, and so must be exact.
  Expected(Values exact = {}) : values(std::move(exact)), tolerances(values.size()) {}

  Expected slice(std::size_t first, std::size_t count) const;

  Values values;
  Values tolerances;
};

/// Reduces `parts` element by element. `weights` replaces `how.weight`, and an average divides by
/// `contributors` if that is given. Floats may be off by one rounding to their type.
Expected reduce_serially(const std::vector<Values>& parts, DataType type, const ReduceOptions& how,
                         const std::vector<double>& weights = {}, int contributors = 0);

/// Describes the first difference, or is empty.
std::string difference(const Values& actual, const Expected& expected);

}  // namespace roundel::testing
