// The functions of files.hpp that inspect paths and list folders.
#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "data/formats/files.hpp"
#include "data/formats/strings.hpp"

namespace roundel::data {
namespace {

constexpr std::size_t max_expansions = 100'000;

using FolderIdentities = std::vector<std::pair<dev_t, ino_t>>;

bool walk_below(const fs::path& folder, const std::function<bool(const std::string&)>& visit,
                std::vector<std::string>* broken_links, FolderIdentities above) {
  FileStatus status{};
  const auto inspect = [&] { return ::stat(folder.c_str(), &status) == 0 ? 0 : errno; };
  if (const int code = retry(folder, inspect, is_transient_or_missing); code != 0) {
    throw InputError(folder, std::generic_category().message(code));
  }
  const std::pair identity(status.st_dev, status.st_ino);
  if (std::find(above.begin(), above.end(), identity) != above.end()) {
    throw InputError(folder, "is a link to a folder that holds it; remove the link");
  }
  above.push_back(identity);
  const FolderListing listing = list_folder(folder, is_transient_or_missing);
  if (broken_links != nullptr) {
    for (const std::string& name : listing.broken_links) {
      broken_links->push_back(folder / name);
    }
  }
  for (const std::string& name : listing.files) {
    if (!visit(folder / name)) return false;
  }
  for (const std::string& name : listing.folders) {
    if (!walk_below(folder / name, visit, broken_links, above)) return false;
  }
  return true;
}

/// A path that cannot be inspected for a lasting reason, such as EACCES, counts as not found.
fs::file_type type_with_retries(const fs::path& path,
                                fs::file_status (*status_of)(const fs::path&, std::error_code&)) {
  fs::file_status status;
  const auto inspect = [&](auto& error) { status = status_of(path, error); };
  return retry_fs(path, inspect, is_read_fault) == 0 ? status.type() : fs::file_type::not_found;
}

/// Returns 0 or an errno.
int try_to_list(const fs::path& folder, FolderListing& listing) {
  listing = {};
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (is_junk(name)) continue;
    // The entry caches its type, which saves a million calls to stat in a set of ImageNet's size.
    bool is_directory = false;
    const auto inspect = [&](auto& code) { is_directory = entry->is_directory(code); };
    if (retry_fs(entry->path(), inspect, is_read_fault) != 0) {
      // A link is broken only if it is still there; its folder may be unreachable for a moment.
      if (!fs::is_symlink(entry->path(), error)) return error ? error.value() : ESTALE;
      listing.broken_links.push_back(name);
    }
    (is_directory ? listing.folders : listing.files).push_back(name);
  }
  return error.value();
}

/// Expands the text between two braces, and stops just over the limit.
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
      for (auto number = *first; number <= *last && words.size() <= max_expansions; ++number) {
        words.push_back(fmt::format("{:0{}}", number, width));
      }
    }
  }
  if (words.empty()) words.push_back("{" + std::string(text) + "}");
  return words;
}

}  // namespace

fs::file_type entry_type(const fs::path& path) {
  return type_with_retries(path, fs::symlink_status);
}

bool path_exists(const fs::path& path) { return entry_type(path) != fs::file_type::not_found; }

bool is_folder(const fs::path& path) {
  return type_with_retries(path, fs::status) == fs::file_type::directory;
}

bool has_extension(std::string_view name, std::string_view ending) {
  return name.size() >= ending.size() &&
         lower_case(name.substr(name.size() - ending.size())) == ending;
}

bool is_junk(std::string_view name) {
  constexpr std::string_view names[] = {"__MACOSX",   "__pycache__", "@eaDir",
                                        "lost+found", "Thumbs.db",   "desktop.ini"};
  return name.starts_with('.') ||
         std::find(std::begin(names), std::end(names), name) != std::end(names);
}

FolderListing list_folder(const fs::path& folder, RetryPredicate should_retry) {
  FolderListing listing;
  const auto list = [&] { return try_to_list(folder, listing); };
  if (const int code = retry(folder, list, should_retry); code != 0) {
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
    if (paths.size() * words.size() > max_expansions) {
      throw InputError(pattern, fmt::format("names over {} files, the limit", max_expansions));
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
