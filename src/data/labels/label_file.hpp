// Reads a label file: a CSV or TSV file in which each row names an image and gives its class, its
// classes or its numbers.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "data/formats/text_file.hpp"

namespace roundel::data {

struct LabelFile {
  std::string image_folder;
  std::vector<std::string> images;  ///< Each exists, and is absolute or relative to that folder.
  // These mean what they mean in a Catalogue.
  std::vector<std::int32_t> labels;
  std::vector<std::string> class_names;
  std::vector<float> targets;
  std::vector<std::string> notes;
};

/// Throws InputError, with the first row at fault and the number of such rows.
LabelFile read_label_file(const std::string& path, const ReadOptions& options);

}  // namespace roundel::data
