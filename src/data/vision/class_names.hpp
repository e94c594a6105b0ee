// Lists of class names: text files with one name a line, the first for label 0.
#pragma once

#include <string>
#include <vector>

#include "data/formats/encoding.hpp"

namespace roundel::data {

/// Adds what the user should hear to `notes`. Throws InputError.
std::vector<std::string> read_class_names(const std::string& path, const Encoding& encoding = {},
                                          std::vector<std::string>* notes = nullptr);
std::string class_list_text(const std::vector<std::string>& names);

/// The list that goes with a file of samples, or "": NAME.classes for NAME.rec, or else classes.txt
/// in its folder.
std::string class_list_beside(const std::string& path);

}  // namespace roundel::data
