// The layers on sequences, for every back end. Their activations are floats, in the rows that
// Packing lays out.
#pragma once

#include "nn/backend/kernels.hpp"

namespace roundel::nn {

/// For an Embedding, an Encoder, a Decoder or a Readout.
Plan plan_sequence_layer(Kernels& kernels, const PlanRequest& request);

}  // namespace roundel::nn
