// Reads a folder for each class. As in torchvision's ImageFolder, labels follow the names' order.
#include <fmt/core.h>

#include "data/formats/scan_progress.hpp"
#include "data/index/index_session.hpp"
#include "data/vision/dataset_formats.hpp"
#include "data/vision/image_files.hpp"

namespace roundel::data {
namespace {

/// Counts the paths that a warning is about, and keeps the first as an example.
struct Tally {
  std::int64_t count = 0;
  std::string example;

  void add(const std::string& path) {
    if (count++ == 0) example = path;
  }

  void note(Catalogue& catalogue, const std::string& what) const {
    if (count == 0) return;
    catalogue.notes.push_back(fmt::format("{}: {}: {}{}", catalogue.source, what, example,
                                          count > 1 ? fmt::format(" and {} more", count - 1) : ""));
  }
};

void index_image_folder(const std::string& folder, const ReadOptions& options,
                        IndexWriter& writer) {
  const std::string root = fs::path(folder) / "";
  ImageFileList images;
  std::vector<std::int32_t> labels;
  Catalogue catalogue;
  catalogue.source = folder;
  const FolderListing top = list_folder(folder, is_transient_or_missing);
  if (std::ssize(top.folders) > max_classes) {
    throw InputError(folder, fmt::format("has over {} classes, the limit", max_classes));
  }
  Tally left_out;
  Tally new_formats;
  Tally empty_classes;
  for (const std::string& name : top.files) {
    if (has_image_extension(name)) left_out.add(root + name);
  }
  std::vector<std::string> broken_links;
  ScanProgress progress("listing", folder, "file");
  for (const std::string& name : top.folders) {
    const auto label = static_cast<std::int32_t>(catalogue.class_names.size());
    catalogue.class_names.push_back(to_utf8(name));
    const std::size_t before = labels.size();
    const auto visit = [&](const std::string& path) {
      if (!has_image_extension(path)) {
        left_out.add(path);
      } else if (options.resumes_version_1 && !has_jpeg_or_png_extension(path)) {
        new_formats.add(path);
      } else {
        images.add(std::string_view(path).substr(root.size()));
        labels.push_back(label);
      }
      progress.advance(share_of(label, top.folders.size()));
      return true;
    };
    walk_files(root + name, visit, &broken_links);
    if (labels.size() == before) empty_classes.add(root + name);
  }
  if (labels.empty()) {
    if (new_formats.count > 0) {
      options.refuse_if_version_1(folder, "read only JPEG and PNG files, and found none there");
    }
    throw InputError(folder,
                     fmt::format("has no {} files in its class folders", image_format_names));
  }
  left_out.note(catalogue, fmt::format("left out files that are not {} images in a class folder",
                                       image_format_names));
  new_formats.note(catalogue,
                   "left out images that are not JPEG or PNG, as when Roundel 0.1.0 started this "
                   "run. A new run reads them");
  empty_classes.note(catalogue, "some folders hold no images, but count as classes");
  if (top.folders.size() == 1) {
    catalogue.notes.push_back(
        fmt::format("{} has only one class. If the class folders are in {}, name that instead",
                    folder, root + top.folders[0]));
  }
  catalogue.labels = std::move(labels);
  images.store(writer, root, catalogue, std::move(broken_links));
}

}  // namespace

std::unique_ptr<ImageSet> open_image_folder(const std::string& folder, const ReadOptions& options) {
  return std::make_unique<ImageFiles>(
      open_index({folder, {folder}, "class folders " + recipe_of(options)},
                 [&](IndexWriter& writer) { index_image_folder(folder, options, writer); }));
}

}  // namespace roundel::data
