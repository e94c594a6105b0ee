#include "data/vision/image_files.hpp"

#include <unistd.h>

#include <algorithm>
#include <cerrno>

#include "data/index/index_session.hpp"
#include "data/labels/label_file.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::data {

void ImageFileList::add(std::string_view name) {
  name_starts_.push_back(names_.size());
  names_.append(name) += '\0';
}

void ImageFileList::store(IndexWriter& writer, const std::string& root, const Catalogue& catalogue,
                          std::vector<std::string> broken_links) const {
  std::ranges::sort(broken_links);
  catalogue.store(writer);
  writer.add("root", root);
  writer.add("names", names_);
  writer.add("name starts", name_starts_);
  writer.add_strings("broken links", broken_links);
}

ImageFiles::ImageFiles(const Index& index)
    : root_(index.text("root")),
      names_(index.array<char>("names")),
      name_starts_(index.array<std::uint64_t>("name starts")),
      broken_links_(index.strings("broken links")) {
  catalogue = Catalogue::load(index);
}

std::string ImageFiles::position(std::int64_t index) const {
  return root_ / name_at(names_, name_starts_[index]);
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
  return status && status->st_ctim.tv_sec <= opened_at_ && ::access(path.c_str(), R_OK) != 0 &&
         errno == EACCES;
}

std::unique_ptr<ImageSet> open_label_file(const std::string& path, const ReadOptions& options) {
  const auto build = [&](IndexWriter& writer) {
    LabelFile file = read_label_file(path, options);
    ImageFileList images;
    for (const std::string& name : file.images) images.add(name);
    images.store(writer, file.image_folder,
                 {path, std::move(file.labels), std::move(file.class_names), std::move(file.notes),
                  std::move(file.targets)});
  };
  return std::make_unique<ImageFiles>(
      open_index({path, {path}, "label file " + recipe_of(options)}, build));
}

}  // namespace roundel::data
