#include "comm/ddp/hooks/serial_methods.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace roundel::testing {
namespace {

long double dot(const Values& one, const Values& other) {
  return std::inner_product(one.begin(), one.end(), other.begin(), 0.0L);
}

void add_times(Values& sums, long double factor, const Values& terms) {
  for (std::size_t index = 0; index < sums.size(); ++index) sums[index] += factor * terms[index];
}

Values adasum_of_two(const Values& one, const Values& other) {
  Values result(one.size());
  for (const Values* part : {&one, &other}) {
    const long double square = dot(*part, *part);
    if (square > 0) add_times(result, 1 - dot(one, other) / (2 * square), *part);
  }
  return result;
}

void gram_schmidt(std::vector<Values>& vectors) {
  for (std::size_t k = 0; k < vectors.size(); ++k) {
    for (std::size_t earlier = 0; earlier < k; ++earlier) {
      add_times(vectors[k], -dot(vectors[k], vectors[earlier]), vectors[earlier]);
    }
    const long double length = std::sqrt(dot(vectors[k], vectors[k]));
    for (long double& value : vectors[k]) value /= length;
  }
}

}  // namespace

Values serial_adasum(std::vector<Values> of_ranks) {
  while (of_ranks.size() > 1) {
    std::vector<Values> above;
    for (std::size_t first = 0; first < of_ranks.size(); first += 2) {
      above.push_back(first + 1 < of_ranks.size()
                          ? adasum_of_two(of_ranks[first], of_ranks[first + 1])
                          : of_ranks[first]);
    }
    of_ranks = above;
  }
  return of_ranks[0];
}

SerialPowerSgd::SerialPowerSgd(const Values& first_right, std::size_t rank) : right_(rank) {
  for (std::size_t index = 0; index < first_right.size(); ++index) {
    right_[index / (first_right.size() / rank)].push_back(first_right[index]);
  }
}

Values SerialPowerSgd::step(const std::vector<Values>& gradients) {
  const std::size_t count = gradients[0].size();
  const std::size_t columns = right_[0].size();
  errors_.resize(gradients.size(), Values(count));
  std::vector<Values> left(right_.size(), Values(count / columns));
  for (std::size_t rank = 0; rank < gradients.size(); ++rank) {
    add_times(errors_[rank], 1, gradients[rank]);
    for (std::size_t k = 0; k < left.size(); ++k) {
      for (std::size_t at = 0; at < count; ++at) {
        left[k][at / columns] += errors_[rank][at] * right_[k][at % columns];
      }
    }
  }
  gram_schmidt(left);

  Values result(count);
  right_.assign(left.size(), Values(columns));
  for (Values& error : errors_) {
    Values sent(count);
    for (std::size_t k = 0; k < left.size(); ++k) {
      Values own(columns);
      for (std::size_t at = 0; at < count; ++at)
        own[at % columns] += left[k][at / columns] * error[at];
      for (std::size_t at = 0; at < count; ++at)
        sent[at] += left[k][at / columns] * own[at % columns];
      add_times(right_[k], 1, own);
    }
    add_times(error, -1, sent);
    add_times(result, 1, sent);
  }
  return result;
}

Expected roughly(Values values, long double share) {
  long double largest = 0;
  for (const long double value : values) largest = std::max(largest, std::abs(value));
  Expected expected(std::move(values));
  std::fill(expected.tolerances.begin(), expected.tolerances.end(), share * largest);
  return expected;
}

}  // namespace roundel::testing
