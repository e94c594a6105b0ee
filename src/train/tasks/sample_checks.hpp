// Checks, before training starts, that a model can read a data set's samples.
#pragma once

#include "roundel/train/dataset.hpp"
#include "train/config/settings.hpp"

namespace roundel::train {

/// Checks the type of the samples, and every token against the tables that it will index. Each rank
/// reads only its share. Throws InputError, which names the first sample at fault.
void check_samples(const data::Dataset& dataset, const Settings& settings, int rank, int ranks);

}  // namespace roundel::train
