#include "data/vision/image_files.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "data/labels/label_file.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::data {

void ImageFiles::add(std::string_view name) {
  name_starts_.push_back(names_.size());
  names_.append(name) += '\0';
}

void ImageFiles::set_broken_links(std::vector<std::string> paths) {
  broken_links_ = std::move(paths);
  std::ranges::sort(broken_links_);
}

std::string ImageFiles::position(std::int64_t index) const {
  return root_ / (names_.c_str() + name_starts_[index]);
}

Bytes ImageFiles::fetch(std::int64_t index) const {
  const std::string path = position(index);
  try {
    return read_image_file(path);
  } catch (const BadImage&) {
    if (was_never_readable(path)) throw;
  }
  // The file was there at start-up, so its folder may be unreachable only for a moment.
  return read_image_file(path, is_any_error);
}

/// Returns whether the file was unreadable from the start, which no restart would mend.
bool ImageFiles::was_never_readable(const std::string& path) const {
  if (std::ranges::binary_search(broken_links_, path)) return true;
  const std::optional<FileStatus> status = file_status(path);
  return status && status->st_ctim.tv_sec <= indexed_at_ && ::access(path.c_str(), R_OK) != 0 &&
         errno == EACCES;
}

std::unique_ptr<ImageSet> open_label_file(const std::string& path, const ReadOptions& options) {
  LabelFile file = read_label_file(path, options);
  auto images = std::make_unique<ImageFiles>(file.image_folder);
  for (const std::string& name : file.images) images->add(name);
  images->catalogue = {path, std::move(file.labels), std::move(file.class_names),
                       std::move(file.notes), std::move(file.targets)};
  return images;
}

}  // namespace roundel::data
