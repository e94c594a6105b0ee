// The readers behind open_dataset(), and the choice among them. Failures are InputErrors.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/loader/dataset.hpp"
#include "data/vision/image_set.hpp"

namespace roundel::data {

enum class Format : std::uint8_t { idx, safetensors, cifar, recordio, webdataset, image_tree };

/// Where one split of a data set is.
struct Location {
  Format format;
  std::vector<std::string> paths;  ///< Its files, or its one folder.
  Split split = Split::training;   ///< Which files of an IDX folder.
  std::vector<std::string> notes = {};
  /// What Roundel 0.1.0 made of the path, if that was something else.
  std::string version_1_misreading = {};

  /// Whether the samples must be decoded and framed, rather than used as they are.
  bool holds_images() const { return format != Format::idx && format != Format::safetensors; }
};

/// A path with only one split gives that one.
Location locate(const std::string& path, Split split);

/// For a location that holds images, and for one that does not.
std::unique_ptr<ImageSet> open_images(const Location& location, const ReadOptions& options = {});
std::unique_ptr<Dataset> open_arrays(const Location& location);

/// Whether the folder has the images or the labels of that split.
bool has_idx_split(const std::string& folder, Split split);
std::unique_ptr<Dataset> open_idx(const std::string& folder, Split split);

std::unique_ptr<Dataset> open_safetensors_dataset(const std::string& path);

std::unique_ptr<ImageSet> open_image_tree(const std::string& folder);
std::unique_ptr<ImageSet> open_cifar(const std::vector<std::string>& paths,
                                     const ReadOptions& options = {});
std::unique_ptr<ImageSet> open_recordio(const std::vector<std::string>& paths,
                                        const ReadOptions& options = {});
std::unique_ptr<ImageSet> open_webdataset(const std::vector<std::string>& paths,
                                          const ReadOptions& options = {});

}  // namespace roundel::data
