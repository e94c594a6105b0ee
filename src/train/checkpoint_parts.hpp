// Under ZeRO stages 2 and 3, each rank writes its shards as one part of a checkpoint. The ranks
// also share out the checking of those parts.
#pragma once

#include <string>

#include "train/checkpoint/checkpoint_folder.hpp"
#include "train/config/settings.hpp"

namespace roundel::train {

/// Throws InputError unless every rank sees the folder that `out` names on rank 0. Every rank must
/// call this, and it leaves nothing behind.
void require_shared_folder(Context& context, const std::string& out, const std::string& needed_by);

/// Runs `find` on rank 0, while the other ranks stand by to check parts for it. Every rank must
/// call this, and rank 0 throws what `find` does.
void with_parts_check(Context& context, const std::function<void(const PartsCheck&)>& find);

/// Writes this rank's part into the folder that rank 0 names. Every rank must call this, and rank 0
/// gets the index. If any rank fails, rank 0 throws std::system_error, or std::runtime_error for
/// values that are not finite.
data::PartsIndex write_parts(const std::string& folder, const Settings& settings,
                             GradientExchange& exchange, const ModelState& state);

}  // namespace roundel::train
