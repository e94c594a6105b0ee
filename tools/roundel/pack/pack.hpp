// `roundel pack`: writes a data set as RecordIO.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>

namespace roundel::tool {

struct PackArguments {
  std::string source;
  std::string target;         ///< A folder for both splits, or a .rec file for the training data.
  std::optional<int> resize;  ///< The longest that an image's shorter side may be.
  int quality = 95;           ///< Of JPEG images that are resized.
  bool force = false;
  std::optional<std::string> encoding = {};  ///< Of a list of class names.
};

/// Throws data::InputError, data::SystemError, or std::system_error if it cannot write.
void run_pack(const PackArguments& arguments, std::ostream& results, std::ostream& warnings);

}  // namespace roundel::tool
