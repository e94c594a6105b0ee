#include "data/vision/image_set.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <map>

#include "data/index/index_session.hpp"

namespace roundel::data {
namespace {

class ImageDataset final : public Dataset {
 public:
  ImageDataset(std::unique_ptr<ImageSet> images, const Transform& transform)
      : Dataset(contents_of(images->catalogue, transform.size)),
        images_(std::move(images)),
        transform_(transform) {}

  void read(std::int64_t index, std::byte* target) const override {
    with_decoder(index, [&](ImageDecoder& decoder) {
      apply_eval_transform(decoder, transform_, reinterpret_cast<std::uint8_t*>(target));
    });
  }

  void read_augmented(std::int64_t index, std::uint64_t key, std::byte* target) const override {
    with_decoder(index, [&](ImageDecoder& decoder) {
      apply_train_transform(decoder, transform_, key, reinterpret_cast<std::uint8_t*>(target));
    });
  }

  bool is_costly_to_read() const override { return true; }
  std::string position(std::int64_t index) const override { return images_->position(index); }

 private:
  static Contents contents_of(const Catalogue& catalogue, ImageSize size) {
    return {catalogue.source,
            catalogue.source,
            sample_shape(catalogue.source, {1, 3, size.height, size.width}),
            nn::SampleType::photo,
            {},
            catalogue.class_names,
            static_cast<int>(catalogue.targets.size() / catalogue.labels.size()),
            {},
            catalogue.labels,
            catalogue.targets};
  }

  template <class Use>
  void with_decoder(std::int64_t index, const Use& use) const {
    try {
      const Bytes bytes = images_->fetch(index);
      std::unique_ptr<ImageDecoder> decoder = images_->open(bytes);
      if (transform_.preprocessing.upright) decoder = turned_upright(std::move(decoder));
      use(*decoder);
    } catch (const BadImage& fault) {
      throw CorruptSample(images_->position(index), fault.what());
    }
  }

  std::unique_ptr<ImageSet> images_;
  Transform transform_;
};

/// Returns the height and the width of thumbnails, or nothing for photographs.
std::vector<std::string> probe_thumbnail_size(const ImageSet& images) {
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
  // A tenth of the images may differ in size, so that a few strays do not change the transform.
  for (const ImageSize size : sizes) {
    const auto alike = static_cast<std::size_t>(std::count(sizes.begin(), sizes.end(), size));
    if (std::max(size.height, size.width) <= max_thumbnail_side && 10 * alike >= 9 * sizes.size()) {
      return {std::to_string(size.height), std::to_string(size.width)};
    }
  }
  return {};
}

}  // namespace

std::vector<std::string> read_class_names(const std::string& path, const Encoding& encoding,
                                          std::vector<std::string>* notes) {
  std::vector<std::string> unheard;
  const UserText file =
      read_user_text(path, 64 << 20, {encoding}, notes != nullptr ? *notes : unheard);
  if (file.text.find('\0') != std::string::npos) {
    throw InputError(path,
                     "is not a list of class names. If it is UTF-16 without a byte order "
                     "mark, pass --encoding utf-16le or utf-16be");
  }
  std::string_view rest = file.text;
  rest = rest.substr(0, rest.find_last_not_of(" \t\r\n") + 1);
  std::vector<std::string> names;
  while (!rest.empty()) {
    if (names.size() == max_classes) {
      throw InputError(path, fmt::format("names over {} classes, the limit", max_classes));
    }
    // An empty line is refused, because skipping it or not would change every later label.
    if (names.emplace_back(trimmed(take_line(rest))).empty()) {
      throw InputError(path, fmt::format("line {} is empty; remove it, or name class {} there",
                                         names.size(), names.size() - 1));
    }
    if (!is_utf8(names.back())) {
      throw InputError(
          path, fmt::format("line {} {}", names.size(), file.describe_invalid(names.back())));
    }
  }
  if (names.empty()) throw InputError(path, "names no class; it needs one name a line");
  return names;
}

std::string class_list_text(const std::vector<std::string>& names) {
  std::string text;
  for (std::string name : names) {
    // A folder may have any name, but a line cannot be blank or hold a line end.
    std::ranges::replace_if(
        name, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
    text += (trimmed(name).empty() ? "_" : name) + '\n';
  }
  return text;
}

std::string class_list_beside(const std::string& path) {
  for (const fs::path& list : {fs::path(path).replace_extension(".classes"),
                               fs::path(path).replace_filename("classes.txt")}) {
    if (path_exists(list)) return list;
  }
  return "";
}

void Catalogue::store(IndexWriter& writer) const {
  writer.add("source", source);
  writer.add("labels", labels);
  writer.add_strings("classes", class_names);
  writer.add_strings("notes", notes);
  writer.add("targets", targets);
}

Catalogue Catalogue::load(const Index& index) {
  return {index.text("source"), index.array<std::int32_t>("labels"), index.strings("classes"),
          index.strings("notes"), index.array<float>("targets")};
}

void Catalogue::load_class_names(const std::string& path, const Encoding& encoding) {
  if (path.empty()) return;
  class_names = read_class_names(path, encoding, &notes);
  const auto highest = std::max_element(labels.begin(), labels.end());
  if (static_cast<std::size_t>(*highest) < class_names.size()) return;
  throw InputError(source,
                   fmt::format("sample {} has the label {}, but {} names only {} classes, "
                               "numbered from 0",
                               highest - labels.begin(), *highest, path, class_names.size()));
}

void Catalogue::remap_labels(const std::vector<std::string>& names,
                             const std::string& other_source) {
  if (names.empty() || class_names.empty() || names == class_names) return;
  std::map<std::string, std::int32_t> numbers;
  for (std::size_t label = 0; label < names.size(); ++label) numbers.emplace(names[label], label);
  for (std::size_t label = 0; label < names.size(); ++label)
    numbers.emplace(to_nfc(names[label]), label);
  std::vector<std::int32_t> remapped(labels.begin(), labels.end());
  for (std::int32_t& label : remapped) {
    auto found = numbers.find(class_names[label]);
    if (found == numbers.end()) found = numbers.find(to_nfc(class_names[label]));
    if (found == numbers.end()) {
      throw InputError(source, fmt::format("has the class {}, which {} does not have",
                                           quoted_excerpt(class_names[label]), other_source));
    }
    label = found->second;
  }
  labels = std::move(remapped);
  class_names = names;
}

Bytes read_image_file(const std::string& path, RetryPredicate should_retry) {
  try {
    const InputFile file(path, should_retry);
    if (file.size() > max_image_bytes) {
      throw BadImage(fmt::format("has {} bytes, but the limit for an image is {}", file.size(),
                                 max_image_bytes));
    }
    Bytes bytes(file.size());
    file.read(0, bytes.data(), bytes.size());
    return bytes;
  } catch (const InputError& error) {
    throw BadImage(error.what() + path.size() + 2);  // This drops the path from the message.
  }
}

Transform suggest_transform(const ImageSet& images, int photograph_side) {
  const std::vector<std::string> sides = share_from_samples(
      images.catalogue.source, "thumbnail size", [&] { return probe_thumbnail_size(images); });
  if (sides.empty()) return {{photograph_side, photograph_side}, Transform::Style::photograph};
  return {{std::stoi(sides[0]), std::stoi(sides[1])}, Transform::Style::thumbnail};
}

std::unique_ptr<Dataset> with_transform(std::unique_ptr<ImageSet> images,
                                        const Transform& transform) {
  return std::make_unique<ImageDataset>(std::move(images), transform);
}

}  // namespace roundel::data
