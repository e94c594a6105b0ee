#include "data/formats/paths.hpp"

#include <dirent.h>
#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <cerrno>
#include <memory>
#include <optional>
#include <system_error>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {
namespace {

constexpr std::size_t most_expansions = 100'000;

using FolderIdentities = std::vector<std::pair<dev_t, ino_t>>;

bool walk_below(const std::string& folder, const std::function<bool(const std::string&)>& visit,
                std::vector<std::string>* broken_links, FolderIdentities above) {
  FileStatus status{};
  const auto inspect = [&] { return ::stat(folder.c_str(), &status) == 0 ? 0 : errno; };
  if (const int code = retry(folder, inspect, is_read_fault_or_missing); code != 0) {
    throw InputError(folder, std::generic_category().message(code));
  }
  const std::pair identity(status.st_dev, status.st_ino);
  if (std::find(above.begin(), above.end(), identity) != above.end()) {
    throw InputError(folder, "is a link to a folder that holds it; remove the link");
  }
  above.push_back(identity);
  const FolderListing listing = list_folder(folder, is_read_fault_or_missing);
  if (broken_links != nullptr) {
    for (const std::string& name : listing.broken_links) {
      broken_links->push_back(join_path(folder, name));
    }
  }
  for (const std::string& name : listing.files) {
    if (!visit(join_path(folder, name))) return false;
  }
  for (const std::string& name : listing.folders) {
    if (!walk_below(join_path(folder, name), visit, broken_links, above)) return false;
  }
  return true;
}

/// Returns 0 or an errno.
int try_to_list(const std::string& folder, FolderListing& listing) {
  listing = {};
  const std::unique_ptr<DIR, int (*)(DIR*)> stream(::opendir(folder.c_str()), ::closedir);
  if (!stream) return errno;
  while (true) {
    errno = 0;
    const dirent* entry = ::readdir(stream.get());
    if (entry == nullptr) return errno;
    if (is_litter(entry->d_name)) continue;
    // The entry's own type saves a million calls to stat in a set of ImageNet's size.
    bool holds_files = entry->d_type == DT_DIR;
    if (entry->d_type == DT_LNK || entry->d_type == DT_UNKNOWN) {
      const std::string path = join_path(folder, entry->d_name);
      const std::optional<FileStatus> status = file_status(path);
      if (!status) {
        FileStatus link{};
        if (::lstat(path.c_str(), &link) != 0) return errno;
        if (!S_ISLNK(link.st_mode)) return ESTALE;  // The folder was away for a moment.
        listing.broken_links.emplace_back(entry->d_name);
      }
      holds_files = status && S_ISDIR(status->st_mode);
    }
    (holds_files ? listing.folders : listing.files).emplace_back(entry->d_name);
  }
}

/// What the text between two braces stands for, cut off just over the limit.
std::vector<std::string> alternatives_of(std::string_view text) {
  std::vector<std::string> words;
  if (text.find(',') != std::string_view::npos) {
    for (std::size_t start = 0; start <= text.size(); start += words.back().size() + 1) {
      words.emplace_back(text.substr(start, text.find(',', start) - start));
    }
    return words;
  }
  if (const std::size_t dots = text.find(".."); dots != std::string_view::npos) {
    const auto first = to_number<std::uint64_t>(text.substr(0, dots));
    const auto last = to_number<std::uint64_t>(text.substr(dots + 2));
    if (first && last) {
      const std::size_t width = text.starts_with('0') ? dots : 1;
      for (auto number = *first; number <= *last && words.size() <= most_expansions; ++number) {
        words.push_back(fmt::format("{:0{}}", number, width));
      }
    }
  }
  if (words.empty()) words.push_back("{" + std::string(text) + "}");
  return words;
}

}  // namespace

bool path_exists(const std::string& path) { return link_status(path).has_value(); }

bool is_folder(const std::string& path) {
  const std::optional<FileStatus> status = file_status(path);
  return status && S_ISDIR(status->st_mode);
}

std::string join_path(const std::string& folder, std::string_view name) {
  return folder + (folder.empty() || folder.ends_with('/') ? "" : "/") + std::string(name);
}

std::string_view name_in_folder(std::string_view path) { return path.substr(path.rfind('/') + 1); }

std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

bool has_ending(std::string_view name, std::string_view ending) {
  return name.size() >= ending.size() &&
         lower_case(name.substr(name.size() - ending.size())) == ending;
}

bool is_named_like_image(std::string_view name) {
  constexpr std::string_view endings[] = {".jpg", ".jpeg", ".png", ".jpe", ".jfif"};
  return std::any_of(std::begin(endings), std::end(endings),
                     [&](std::string_view ending) { return has_ending(name, ending); });
}

bool is_litter(std::string_view name) {
  constexpr std::string_view names[] = {"__MACOSX",   "__pycache__", "@eaDir",
                                        "lost+found", "Thumbs.db",   "desktop.ini"};
  return name.starts_with('.') ||
         std::find(std::begin(names), std::end(names), name) != std::end(names);
}

FolderListing list_folder(const std::string& folder, FaultTest is_fault) {
  FolderListing listing;
  const auto list = [&] { return try_to_list(folder, listing); };
  if (const int code = retry(folder, list, is_fault); code != 0) {
    throw OpenError(folder, std::generic_category().message(code));
  }
  std::sort(listing.files.begin(), listing.files.end());
  std::sort(listing.folders.begin(), listing.folders.end());
  return listing;
}

bool walk_files(const std::string& folder, const std::function<bool(const std::string&)>& visit,
                std::vector<std::string>* broken_links) {
  return walk_below(folder, visit, broken_links, {});
}

std::vector<std::string> expand_braces(const std::string& pattern) {
  std::vector<std::string> paths{""};
  for (std::string_view rest = pattern; !rest.empty();) {
    const std::size_t open = rest.find('{');
    const std::size_t close = rest.find('}', open);
    if (close == std::string_view::npos) {
      for (std::string& path : paths) path += rest;
      break;
    }
    const auto words = alternatives_of(rest.substr(open + 1, close - open - 1));
    if (paths.size() * words.size() > most_expansions) {
      throw InputError(pattern, fmt::format("names over {} files, the limit", most_expansions));
    }
    std::vector<std::string> longer;
    for (std::string& path : paths) {
      path += rest.substr(0, open);
      for (const std::string& word : words) longer.push_back(path + word);
    }
    paths = std::move(longer);
    rest.remove_prefix(close + 1);
  }
  return paths;
}

}  // namespace roundel::data
