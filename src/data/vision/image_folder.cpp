// Reads a folder for each class. As in torchvision's ImageFolder, labels follow the names' order.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <ctime>

#include "data/formats/text_file.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::data {
namespace {

/// Counts the paths that a warning is about, and keeps the first as an example.
struct Tally {
  std::int64_t count = 0;
  std::string example;

  void add(const std::string& path) {
    if (count++ == 0) example = path;
  }
};

class ImageFolder final : public ImageSet {
 public:
  explicit ImageFolder(const std::string& folder) : root_(fs::path(folder) / "") {
    catalogue.source = folder;
    const FolderListing top = list_folder(folder, is_transient_or_missing);
    Tally left_out;
    Tally empty_classes;
    for (const std::string& name : top.files) {
      if (has_image_extension(name)) left_out.add(root_ + name);
    }
    for (const std::string& name : top.folders) {
      const auto label = static_cast<std::int32_t>(catalogue.class_names.size());
      if (label == max_classes) {
        throw InputError(folder, fmt::format("has over {} classes, the limit", max_classes));
      }
      catalogue.class_names.push_back(to_utf8(name));
      const std::int64_t before = size();
      const auto visit = [&](const std::string& path) {
        if (has_image_extension(path)) {
          name_starts_.push_back(names_.size());
          names_ += path.substr(root_.size()) + '\0';
          catalogue.labels.push_back(label);
        } else {
          left_out.add(path);
        }
        return true;
      };
      walk_files(root_ + name, visit, &broken_links_);
      if (size() == before) empty_classes.add(root_ + name);
    }
    std::sort(broken_links_.begin(), broken_links_.end());
    if (size() == 0) throw InputError(folder, "has no JPEG or PNG files in its class folders");
    note(left_out, "left out files that are not .jpg, .jpeg or .png in a class folder");
    note(empty_classes, "some folders hold no images, but count as classes");
    if (top.folders.size() == 1) {
      catalogue.notes.push_back(
          fmt::format("{} has only one class. If the class folders are in {}, name that instead",
                      folder, root_ + top.folders[0]));
    }
  }

  std::string position(std::int64_t index) const override {
    return root_ + (names_.c_str() + name_starts_[index]);
  }

  Bytes fetch(std::int64_t index) const override {
    const std::string path = position(index);
    try {
      return read_image_file(path);
    } catch (const BadImage&) {
      if (was_never_readable(path)) throw;
    }
    // The file was there at start-up, so its folder may be unreachable only for a moment.
    return read_image_file(path, is_any_error);
  }

 private:
  /// Returns whether the file was unreadable from the start, which no restart would mend.
  bool was_never_readable(const std::string& path) const {
    if (std::binary_search(broken_links_.begin(), broken_links_.end(), path)) return true;
    const std::optional<FileStatus> status = file_status(path);
    return status && status->st_ctim.tv_sec <= indexed_at_ && ::access(path.c_str(), R_OK) != 0 &&
           errno == EACCES;
  }

  void note(const Tally& tally, const char* what) {
    if (tally.count == 0) return;
    catalogue.notes.push_back(
        fmt::format("{}: {}: {}{}", catalogue.source, what, tally.example,
                    tally.count > 1 ? fmt::format(" and {} more", tally.count - 1) : ""));
  }

  std::string root_;
  std::string names_;  ///< It packs the paths below the root, each ending in a zero.
  std::vector<std::size_t> name_starts_;
  std::vector<std::string> broken_links_;
  std::time_t indexed_at_ = std::time(nullptr);
};

}  // namespace

std::unique_ptr<ImageSet> open_image_folder(const std::string& folder) {
  return std::make_unique<ImageFolder>(folder);
}

}  // namespace roundel::data
