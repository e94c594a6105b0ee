// The trainer orders and deals its samples with the library's own arithmetic, so that a program
// that uses roundel::Sampler sees the same batches.
#pragma once

#include "roundel/order.hpp"

namespace roundel::data {

using roundel::Batching;
using Range = roundel::SampleRange;
using roundel::shuffle_epoch;

}  // namespace roundel::data
