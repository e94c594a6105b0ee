// Reads the labels that a WebDataset shard keeps in .json or .txt members.
#pragma once

#include "data/labels/class_names.hpp"

namespace roundel::data {

/// Takes a bare number or string, or an object with a field such as "label". Any longer list
/// comes back as "[...]".
std::optional<std::string> label_in_json(const std::string& bytes);
std::optional<std::string> label_in_text(const std::string& bytes);

/// Whole numbers are labels as they are, without names, and other texts are names. An empty text
/// gets the label 0. Throws InputError, naming `source`, for captions, lists and measurements.
NumberedClasses number_member_labels(const std::string& source,
                                     const std::vector<std::string>& texts);

}  // namespace roundel::data
