// Finds the files that the cells of a label file name. It lists each folder once, which costs a
// network file system far less than a stat() for each row.
#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "data/formats/files.hpp"

namespace roundel::data {

class ImageFinder {
 public:
  /// With `relocates`, an absolute path that leads nowhere is looked for below the root, by the
  /// longest end of it that is there. Such paths come from another machine.
  explicit ImageFinder(bool relocates) : relocates_(relocates) {}

  /// Returns the files that `name` may mean, each absolute or relative to `root`. A backslash is a
  /// slash. If no file has the very name, it may lack its extension or differ in case.
  std::vector<std::string> find(const fs::path& root, std::string_view name);

  /// Returns the subfolders, or none if the folder does not exist. Throws OpenError.
  const std::vector<std::string>& subfolders(const fs::path& folder) {
    return contents_of(folder).listing.folders;
  }

 private:
  struct Contents {
    FolderListing listing;
    /// It gives the images by their folded names and stems, and is filled when first needed.
    std::unordered_multimap<std::string, const std::string*> by_folded_name;
    bool is_indexed = false;
  };

  Contents& contents_of(const fs::path& folder);
  std::vector<std::string> find_in_folder(const fs::path& root, const std::string& name);

  bool relocates_;
  std::unordered_map<std::string, Contents> folders_;
};

}  // namespace roundel::data
