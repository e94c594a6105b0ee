#include "data/vision/class_names.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "data/formats/paths.hpp"
#include "data/formats/text_file.hpp"
#include "data/loader/dataset.hpp"

namespace roundel::data {

std::vector<std::string> read_class_names(const std::string& path, const Encoding& encoding,
                                          std::vector<std::string>* notes) {
  std::vector<std::string> unheard;
  const UserText file =
      read_user_text(path, 64 << 20, {encoding}, notes != nullptr ? *notes : unheard);
  if (file.text.find('\0') != std::string::npos) {
    throw InputError(path,
                     "is not a list of class names. If it is UTF-16 without a byte order "
                     "mark, pass --encoding utf-16le or utf-16be");
  }
  std::string_view rest = file.text;
  rest = rest.substr(0, rest.find_last_not_of(" \t\r\n") + 1);
  std::vector<std::string> names;
  while (!rest.empty()) {
    if (names.size() == most_classes) {
      throw InputError(path, fmt::format("names over {} classes, the limit", most_classes));
    }
    // Whether an empty line stands for a class decides the label of every later name.
    if (names.emplace_back(trimmed(take_line(rest))).empty()) {
      throw InputError(path, fmt::format("line {} is empty; remove it, or name class {} there",
                                         names.size(), names.size() - 1));
    }
    if (!is_utf8(names.back())) {
      throw InputError(
          path, fmt::format("line {} {}", names.size(), file.describe_invalid(names.back())));
    }
  }
  if (names.empty()) throw InputError(path, "names no class; it needs one name a line");
  return names;
}

std::string class_list_text(const std::vector<std::string>& names) {
  std::string text;
  for (std::string name : names) {
    // A folder may have any name, but a line cannot be blank or hold a line end.
    std::replace_if(
        name.begin(), name.end(), [](char letter) { return letter == '\n' || letter == '\r'; },
        ' ');
    text += (trimmed(name).empty() ? "_" : name) + '\n';
  }
  return text;
}

std::string class_list_beside(const std::string& path) {
  const std::string_view name = name_in_folder(path);
  const std::string own = std::string(name.substr(0, name.rfind('.'))) + ".classes";
  for (const std::string& list : {folder_of(path) + own, folder_of(path) + "classes.txt"}) {
    if (path_exists(list)) return list;
  }
  return "";
}

}  // namespace roundel::data
