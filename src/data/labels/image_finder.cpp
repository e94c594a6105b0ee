#include "data/labels/image_finder.hpp"

#include <algorithm>

#include "data/formats/image_names.hpp"
#include "data/formats/text_file.hpp"

namespace roundel::data {
namespace {

/// Windows and macOS ignore case, and macOS decomposes accents.
std::string folded_name(std::string_view name) {
  const bool is_ascii = std::ranges::all_of(name, [](unsigned char byte) { return byte < 0x80; });
  return is_ascii ? lower_case(name) : lower_case(to_nfc(to_utf8(name)));
}

}  // namespace

ImageFinder::Contents& ImageFinder::contents_of(const fs::path& folder) {
  const std::string key = folder.empty() ? "./" : folder / "";
  if (const auto known = folders_.find(key); known != folders_.end()) return known->second;
  FolderListing listing = is_folder(key) ? list_folder(key) : FolderListing{};
  std::ranges::sort(listing.broken_links);
  std::erase_if(listing.files, [&](const std::string& name) {
    return std::ranges::binary_search(listing.broken_links, name);
  });
  return folders_[key] = {std::move(listing), {}};
}

std::vector<std::string> ImageFinder::find_in_folder(const fs::path& root,
                                                     const std::string& name) {
  const std::string folder = name.substr(0, name.rfind('/') + 1);
  const std::string file = name.substr(folder.size());
  Contents& contents = contents_of(root / folder);
  const std::vector<std::string>& files = contents.listing.files;
  if (std::ranges::binary_search(files, file)) return {name};
  std::vector<std::string> alike;
  const std::string stem = file + '.';
  for (auto at = std::ranges::lower_bound(files, stem); at != files.end() && at->starts_with(stem);
       ++at) {
    if (at->rfind('.') == file.size() && has_image_extension(*at)) alike.push_back(folder + *at);
  }
  if (!alike.empty()) return alike;
  if (!contents.is_indexed) {
    for (const std::string& other : files) {
      if (!has_image_extension(other)) continue;
      const std::string folded = folded_name(other);
      contents.by_folded_name.emplace(folded, &other);
      contents.by_folded_name.emplace(folded.substr(0, folded.rfind('.')), &other);
    }
    contents.is_indexed = true;
  }
  for (auto [at, end] = contents.by_folded_name.equal_range(folded_name(file)); at != end; ++at) {
    alike.push_back(folder + *at->second);
  }
  std::ranges::sort(alike);
  return alike;
}

std::vector<std::string> ImageFinder::find(const fs::path& root, std::string_view name) {
  std::string path(name);
  std::ranges::replace(path, '\\', '/');
  if (path.find('/') != std::string::npos) path = fs::path(path).lexically_normal();
  std::vector<std::string> found = find_in_folder(root, path);
  if (!relocates_ || (!path.starts_with('/') && path.find(":/") != 1)) return found;
  for (std::size_t slash = path.find('/'); found.empty() && slash != std::string::npos;
       slash = path.find('/', slash + 1)) {
    found = find_in_folder(root, path.substr(slash + 1));
  }
  return found;
}

}  // namespace roundel::data
