// Finds the flag that a user may have meant by one that does not exist.
#pragma once

#include <string>
#include <vector>

#include "train/config/table/setting.hpp"

namespace roundel::train {

struct Suggestion {
  std::string flag;
  bool is_close;  ///< Otherwise the flag is only the nearest.
};

/// `unknown` may have dashes before it, and "=VALUE" after it.
Suggestion suggest_flag(const std::string& unknown, const std::vector<Setting>& table);

}  // namespace roundel::train
