#include "data/vision/image_set.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "data/formats/files.hpp"
#include "data/formats/text_file.hpp"
#include "data/vision/class_names.hpp"

namespace roundel::data {
namespace {

class FramedImages final : public Dataset {
 public:
  FramedImages(std::unique_ptr<ImageSet> images, const Framing& framing)
      : Dataset(contents_of(images->catalogue, framing.size)),
        images_(std::move(images)),
        framing_(framing) {}

  void read(std::int64_t index, std::byte* target) const override {
    with_reader(index, [&](ImageReader& reader) {
      frame_centre(reader, framing_, reinterpret_cast<std::uint8_t*>(target));
    });
  }

  void read_augmented(std::int64_t index, std::uint64_t key, std::byte* target) const override {
    with_reader(index, [&](ImageReader& reader) {
      frame_at_random(reader, framing_, key, reinterpret_cast<std::uint8_t*>(target));
    });
  }

  bool is_costly_to_read() const override { return true; }

 private:
  static Contents contents_of(const Catalogue& catalogue, ImageSize size) {
    return {catalogue.source,
            catalogue.source,
            sample_extent(catalogue.source, {1, 3, size.height, size.width}),
            nn::SampleType::photo,
            catalogue.labels,
            catalogue.class_names};
  }

  template <class Use>
  void with_reader(std::int64_t index, const Use& use) const {
    try {
      const Bytes bytes = images_->fetch(index);
      use(*images_->open(bytes));
    } catch (const BadImage& fault) {
      throw CorruptSample(images_->position(index), fault.what());
    }
  }

  std::unique_ptr<ImageSet> images_;
  Framing framing_;
};

}  // namespace

void Catalogue::name_classes(const std::string& path, const Encoding& encoding) {
  if (path.empty()) return;
  class_names = read_class_names(path, encoding, &notes);
  const auto highest = std::max_element(labels.begin(), labels.end());
  if (static_cast<std::size_t>(*highest) < class_names.size()) return;
  throw InputError(source,
                   fmt::format("sample {} has the label {}, but {} names only {} classes, "
                               "numbered from 0",
                               highest - labels.begin(), *highest, path, class_names.size()));
}

void Catalogue::number_classes_like(const std::vector<std::string>& names,
                                    const std::string& other_source) {
  if (names.empty() || class_names.empty() || names == class_names) return;
  std::map<std::string, std::int32_t> numbers;
  for (std::size_t label = 0; label < names.size(); ++label) numbers.emplace(names[label], label);
  for (std::size_t label = 0; label < names.size(); ++label)
    numbers.emplace(to_nfc(names[label]), label);
  for (std::int32_t& label : labels) {
    auto found = numbers.find(class_names[label]);
    if (found == numbers.end()) found = numbers.find(to_nfc(class_names[label]));
    if (found == numbers.end()) {
      throw InputError(source, fmt::format("has the class {}, which {} does not have",
                                           quoted_excerpt(class_names[label]), other_source));
    }
    label = found->second;
  }
  class_names = names;
}

Bytes read_image_file(const std::string& path, FaultTest is_fault) {
  try {
    const InputFile file(path, is_fault);
    if (file.size() > most_image_bytes) {
      throw BadImage(fmt::format("has {} bytes, but the limit for an image is {}", file.size(),
                                 most_image_bytes));
    }
    Bytes bytes(file.size());
    file.read(0, bytes.data(), bytes.size());
    return bytes;
  } catch (const InputError& error) {
    throw BadImage(error.what() + path.size() + 2);  // The cause without the path.
  }
}

Framing suggest_framing(const ImageSet& images, int photograph_side) {
  const std::int64_t probes = std::min<std::int64_t>(images.size(), 64);
  std::vector<ImageSize> sizes;
  std::string first_fault;
  for (std::int64_t probe = 0; probe < probes; ++probe) {
    const std::int64_t index = probe * images.size() / probes;
    try {
      const Bytes bytes = images.fetch(index);
      sizes.push_back(images.open(bytes)->size());
    } catch (const BadImage& fault) {
      if (first_fault.empty()) first_fault = images.position(index) + ": " + fault.what();
    }
  }
  if (sizes.empty()) {
    throw InputError(
        images.catalogue.source,
        fmt::format("none of the {} images that were tried can be read. {}", probes, first_fault));
  }
  // A few strays do not make a set of thumbnails one of photographs.
  for (const ImageSize size : sizes) {
    const auto alike = static_cast<std::size_t>(std::count(sizes.begin(), sizes.end(), size));
    if (std::max(size.height, size.width) <= longest_thumbnail && 10 * alike >= 9 * sizes.size()) {
      return {size, Framing::Style::thumbnail};
    }
  }
  return {{photograph_side, photograph_side}, Framing::Style::photograph};
}

std::unique_ptr<Dataset> frame_images(std::unique_ptr<ImageSet> images, const Framing& framing) {
  return std::make_unique<FramedImages>(std::move(images), framing);
}

}  // namespace roundel::data
