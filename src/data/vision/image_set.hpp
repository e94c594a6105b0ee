// An ImageSet holds labelled images, still encoded, and reads one when asked. Each container format
// implements it, and a Transform turns it into a Dataset.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"
#include "data/loader/dataset.hpp"
#include "data/vision/image.hpp"
#include "data/vision/transforms.hpp"

namespace roundel::data {

class Index;
class IndexWriter;

/// Reads a class list, which has one name a line, the first for label 0. Adds any warnings to
/// `notes`. Throws InputError.
std::vector<std::string> read_class_names(const std::string& path, const Encoding& encoding = {},
                                          std::vector<std::string>* notes = nullptr);
std::string class_list_text(const std::vector<std::string>& names);

/// Finds the list that goes with a file of samples: NAME.classes for NAME.rec, or else classes.txt
/// in its folder. Returns "" if there is none.
std::string class_list_beside(const std::string& path);

/// Holds what is known of a set without reading its images.
struct Catalogue {
  std::string source;
  SharedArray<std::int32_t> labels;
  std::vector<std::string> class_names;
  /// These warnings are shown once. They name files that were left out, for instance.
  std::vector<std::string> notes;
  /// If a set holds more than one class a sample, this has a row for each sample, with a value for
  /// each of the `class_names`. The labels are then all 0.
  SharedArray<float> targets = {};

  void store(IndexWriter& writer) const;
  static Catalogue load(const Index& index);

  /// Takes the names from the list at `path`, unless that is empty. Throws InputError.
  void load_class_names(const std::string& path, const Encoding& encoding = {});
  /// Gives each class the label that its name has in another set, if both have names. Names that
  /// differ only in how accents are composed match. Throws InputError for a class that the other
  /// lacks.
  void remap_labels(const std::vector<std::string>& names, const std::string& other_source);
};

/// A set is never empty. Any thread may call its const methods.
class ImageSet {
 public:
  virtual ~ImageSet() = default;

  Catalogue catalogue;
  bool resumes_version_1 = false;  ///< This is as in ReadOptions.

  std::int64_t size() const { return static_cast<std::int64_t>(catalogue.labels.size()); }

  /// Names an image's file and its place there, for messages.
  virtual std::string position(std::int64_t index) const = 0;
  /// Throws BadImage if only this image is at fault, InputError if its whole file is, and
  /// SystemError if the file cannot be reached.
  virtual Bytes fetch(std::int64_t index) const = 0;
  /// Returns a decoder for the bytes that fetch() gave.
  virtual std::unique_ptr<ImageDecoder> open(ByteView bytes) const {
    return resumes_version_1 ? open_image_as_version_1(bytes) : open_image(bytes);
  }
};

/// Reads a whole image file. Throws BadImage, or SystemError once its retries have run out.
Bytes read_image_file(const std::string& path, RetryPredicate should_retry = is_read_fault);

/// Chooses a transform from a few of the images: thumbnails at their own size if they are small and
/// of one size, or else photographs of `photograph_side`. Throws InputError if none can be read.
Transform suggest_transform(const ImageSet& images, int photograph_side);

/// The samples have the type `photo`. Throws InputError if their size is over the limit.
std::unique_ptr<Dataset> with_transform(std::unique_ptr<ImageSet> images,
                                        const Transform& transform);

}  // namespace roundel::data
