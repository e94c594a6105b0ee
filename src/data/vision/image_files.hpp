// A set whose images are files of their own, as in class folders or beside a label file.
#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "data/vision/image_set.hpp"

namespace roundel::data {

class ImageFiles final : public ImageSet {
 public:
  explicit ImageFiles(fs::path root) : root_(std::move(root)) {}

  /// `name` is absolute, or relative to the root. The caller adds the label to the catalogue.
  void add(std::string_view name);
  /// These paths are corrupt samples, and not files that are away for a moment.
  void set_broken_links(std::vector<std::string> paths);

  std::string position(std::int64_t index) const override;
  Bytes fetch(std::int64_t index) const override;

 private:
  bool was_never_readable(const std::string& path) const;

  fs::path root_;
  std::string names_;  ///< It packs the names, each ending in a zero.
  std::vector<std::size_t> name_starts_;
  std::vector<std::string> broken_links_;
  std::time_t indexed_at_ = std::time(nullptr);
};

}  // namespace roundel::data
