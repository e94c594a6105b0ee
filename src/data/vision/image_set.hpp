// Labelled images as they are stored. A set holds an index, and reads an image when asked.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "data/formats/encoding.hpp"
#include "data/formats/retry.hpp"
#include "data/loader/dataset.hpp"
#include "data/vision/framing.hpp"
#include "data/vision/image.hpp"

namespace roundel::data {

/// What is known of a set without reading its images.
struct Catalogue {
  std::string source;
  std::vector<std::int32_t> labels;
  std::vector<std::string> class_names;
  /// What the user should hear once: files that were left out, for instance.
  std::vector<std::string> notes;

  /// Takes the names from the list at `path`, unless that is empty. Throws InputError.
  void name_classes(const std::string& path, const Encoding& encoding = {});
  /// Gives each class the label that its name has in another set, if both have names. Names that
  /// differ only in how accents are composed match. Throws InputError for a class that the other
  /// lacks.
  void number_classes_like(const std::vector<std::string>& names, const std::string& other_source);
};

/// Never empty. Any thread may call its const methods.
class ImageSet {
 public:
  virtual ~ImageSet() = default;

  Catalogue catalogue;

  std::int64_t size() const { return static_cast<std::int64_t>(catalogue.labels.size()); }

  /// The file of an image and its place there, for messages.
  virtual std::string position(std::int64_t index) const = 0;
  /// Throws BadImage if only this image is at fault, InputError if its whole file is, and
  /// SystemError if the file cannot be reached.
  virtual Bytes fetch(std::int64_t index) const = 0;
  /// A reader for what fetch() gave.
  virtual std::unique_ptr<ImageReader> open(ByteView bytes) const { return open_image(bytes); }
};

/// A file that is one image. Throws BadImage, or SystemError after retrying what `is_fault`
/// accepts.
Bytes read_image_file(const std::string& path, FaultTest is_fault = is_read_fault);

/// The framing that suits a set, judged by a few of its images: thumbnails at their own size if
/// they are small and of one size, or else photographs of `photograph_side`. Throws InputError if
/// none of them can be read.
Framing suggest_framing(const ImageSet& images, int photograph_side);

/// Samples of the type `photo`. Throws InputError if they would be over the limit.
std::unique_ptr<Dataset> frame_images(std::unique_ptr<ImageSet> images, const Framing& framing);

}  // namespace roundel::data
