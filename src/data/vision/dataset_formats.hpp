// Detects the format and the splits of a labelled data set, and opens it with that format's reader.
// To add a format, write a reader that calls open_index(), declare it here,
// and detect it in dataset_formats.cpp. Failures
// are InputErrors.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/loader/dataset.hpp"
#include "data/vision/image_set.hpp"

namespace roundel::data {

enum class Format : std::uint8_t {
  idx,
  safetensors,
  cifar,
  recordio,
  webdataset,
  image_folder,
  label_file
};

/// Says where one split of a data set is.
struct Location {
  Format format;
  std::vector<std::string> paths;  ///< These are its files, or its one folder.
  Split split = Split::training;   ///< It selects the files of an IDX folder.
  std::vector<std::string> notes = {};
  /// This says what Roundel 0.1.0 made of the path, if that was something else.
  std::string version_1_misreading = {};

  /// Images must be decoded and transformed, while arrays are used as they are.
  bool holds_images() const { return format != Format::idx && format != Format::safetensors; }
};

/// Finds a split of `path`. If the path has no validation data, the training split is returned.
Location locate(const std::string& path, Split split);
/// Returns whether `path` holds validation data beside its training data.
bool has_validation_split(const std::string& path);

/// The first takes a location that holds images, and the second any other.
std::unique_ptr<ImageSet> open_images(const Location& location, const ReadOptions& options = {});
std::unique_ptr<Dataset> open_arrays(const Location& location,
                                     LabelKind kind = LabelKind::one_class);

/// Returns whether the folder has the images or the labels of that split.
bool has_idx_split(const std::string& folder, Split split);
std::unique_ptr<Dataset> open_idx(const std::string& folder, Split split);

std::unique_ptr<Dataset> open_safetensors_dataset(const std::string& path,
                                                  LabelKind kind = LabelKind::one_class);

std::unique_ptr<ImageSet> open_image_folder(const std::string& folder,
                                            const ReadOptions& options = {});
std::unique_ptr<ImageSet> open_label_file(const std::string& path, const ReadOptions& options = {});
std::unique_ptr<ImageSet> open_cifar(const std::vector<std::string>& paths,
                                     const ReadOptions& options = {});
std::unique_ptr<ImageSet> open_recordio(const std::vector<std::string>& paths,
                                        const ReadOptions& options = {});
std::unique_ptr<ImageSet> open_webdataset(const std::vector<std::string>& paths,
                                          const ReadOptions& options = {});

}  // namespace roundel::data
