// Reads and writes settings as TOML. A key is a flag without its dashes, and the row of the table
// says which type its value has.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "train/config/table/flags.hpp"

namespace roundel::train {

inline constexpr std::uint64_t max_config_bytes = 1 << 20;

struct ConfigEntry {
  const Setting* row;
  std::string value;  ///< As it would follow the flag. A switch has "true" or "false".
  std::string place;  ///< The file and the line.

  /// Throws InputError, naming the place.
  void store_in(Flags& flags) const;
};

/// Returns the settings in the order of their lines. `text` holds the contents of `path`. Throws
/// InputError, naming the line.
std::vector<ConfigEntry> parse_config_file(const std::string& path, const std::string& text,
                                           const std::vector<Setting>& table);

/// Returns "key = value". `value` is UTF-8, in the form that Setting::format gives.
std::string config_line(const Setting& row, const std::string& value);

}  // namespace roundel::train
