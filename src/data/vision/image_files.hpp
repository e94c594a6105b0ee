// A set whose images are files of their own, as in class folders or beside a label file.
#pragma once

#include <ctime>
#include <string>
#include <vector>

#include "data/index/index_file.hpp"
#include "data/vision/image_set.hpp"

namespace roundel::data {

/// Collects what the index of such a set holds.
class ImageFileList {
 public:
  /// `name` is absolute, or relative to the root.
  void add(std::string_view name);
  /// The `broken_links` are corrupt samples, and not files that are away for a moment.
  void store(IndexWriter& writer, const std::string& root, const Catalogue& catalogue,
             std::vector<std::string> broken_links = {}) const;

 private:
  std::string names_;  ///< It packs the names, each ending in a zero.
  std::vector<std::uint64_t> name_starts_;
};

class ImageFiles final : public ImageSet {
 public:
  explicit ImageFiles(const Index& index);

  std::string position(std::int64_t index) const override;
  Bytes fetch(std::int64_t index) const override;

 private:
  bool was_never_readable(const std::string& path) const;

  fs::path root_;
  SharedArray<char> names_;
  SharedArray<std::uint64_t> name_starts_;
  std::vector<std::string> broken_links_;
  std::time_t opened_at_ = std::time(nullptr);
};

}  // namespace roundel::data
