// Finding the files of a data set among whatever else lies around. Failures are InputErrors, or
// SystemErrors if the system goes on failing; those never pass for a missing file.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "data/formats/retry.hpp"

namespace roundel::data {

bool path_exists(const std::string& path);
bool is_folder(const std::string& path);

std::string join_path(const std::string& folder, std::string_view name);
std::string_view name_in_folder(std::string_view path);
std::string folder_of(const std::string& path);

/// In any case. `ending` is in lower case.
bool has_ending(std::string_view name, std::string_view ending);
bool is_named_like_image(std::string_view name);

/// Whether an operating system or a tool left it there: .DS_Store, ._*, __MACOSX and the like.
bool is_litter(std::string_view name);

/// Names without litter, in byte order. Links count as what they point to, and broken ones as
/// files.
struct FolderListing {
  std::vector<std::string> files;
  std::vector<std::string> folders;
  std::vector<std::string> broken_links;  ///< These are among the files too.
};
FolderListing list_folder(const std::string& folder, FaultTest is_fault = is_read_fault);

/// Visits the paths of the files in a folder and then of those below it, until `visit` says false.
/// Returns whether it never did. The caller has seen the folder, so its absence is a SystemError.
bool walk_files(const std::string& folder, const std::function<bool(const std::string&)>& visit,
                std::vector<std::string>* broken_links = nullptr);

/// Expands {a,b} and {08..11} as a shell does. Other text, other braces included, stays.
std::vector<std::string> expand_braces(const std::string& pattern);

}  // namespace roundel::data
