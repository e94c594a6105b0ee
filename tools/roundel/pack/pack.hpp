// `roundel pack`: writes a data set as RecordIO.
#pragma once

#include <iosfwd>
#include <optional>
#include <string>

namespace roundel::tool {

struct PackArguments {
  std::string source;
  /// The target is a folder for both splits, or a .rec file for the training data.
  std::string target;
  std::optional<int> resize;  ///< This limits an image's shorter side.
  int quality = 95;           ///< It applies to JPEG images that are resized.
  bool force = false;
  std::optional<std::string> encoding = {};  ///< It applies to class names and label files.
  // These apply to a label file, as in train.
  std::optional<std::string> image_dir = {};
  std::optional<std::string> image_column = {};
  std::optional<std::string> label_columns = {};
};

/// Throws data::InputError, data::SystemError, or std::system_error if it cannot write.
void run_pack(const PackArguments& arguments, std::ostream& results, std::ostream& warnings);

}  // namespace roundel::tool
