// `roundel merge`: writes a LoRA adapter with its base, or a checkpoint, as a plain model's folder.
#pragma once

#include <iosfwd>
#include <string>

namespace roundel::tool {

struct MergeArguments {
  std::string model;
  std::string out;
};

/// Throws data::InputError.
void run_merge(const MergeArguments& arguments, std::ostream& messages);

}  // namespace roundel::tool
