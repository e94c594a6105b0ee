#include "roundel/pack/pack.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <list>
#include <ostream>

#include "data/formats/recordio.hpp"
#include "data/formats/scan_progress.hpp"
#include "data/formats/strings.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::tool {
namespace {

namespace fs = std::filesystem;

/// Presents arrays of bytes as PNG images, which are lossless.
class ArrayImages final : public data::ImageSet {
 public:
  explicit ArrayImages(std::unique_ptr<data::Dataset> arrays) : arrays_(std::move(arrays)) {
    const nn::SampleShape shape = arrays_->extent();
    if (arrays_->type() != nn::SampleType::pixel) {
      throw data::InputError(arrays_->source(),
                             "holds floating-point values, which images cannot; train reads it as "
                             "it is");
    }
    if (shape.channels != 1 && shape.channels != 3) {
      throw data::InputError(arrays_->source(), "has samples of " + describe(shape) +
                                                    ", but an image has 1 or 3 channels");
    }
    catalogue = {arrays_->source(), arrays_->shared_labels(), arrays_->class_names(), {}};
  }

  std::string position(std::int64_t index) const override {
    return fmt::format("{}, sample {}", catalogue.source, index);
  }

  data::Bytes fetch(std::int64_t index) const override {
    const nn::SampleShape shape = arrays_->extent();
    data::Bytes planes(shape.count());
    arrays_->read(index, reinterpret_cast<std::byte*>(planes.data()));
    return data::encode_png(planes, {shape.height, shape.width});
  }

 private:
  std::unique_ptr<data::Dataset> arrays_;
};

std::unique_ptr<data::ImageSet> open_for_packing(const PackArguments& arguments,
                                                 data::Split split) {
  const data::Location location = data::locate(arguments.source, split);
  if (!location.holds_images()) return std::make_unique<ArrayImages>(data::open_arrays(location));
  return data::open_images(location, {.encoding = arguments.encoding,
                                      .image_dir = arguments.image_dir,
                                      .image_column = arguments.image_column,
                                      .label_columns = arguments.label_columns});
}

data::ImageSize shrunk(data::ImageSize size, std::optional<int> shorter_side) {
  const std::int64_t shorter = std::min(size.height, size.width);
  const std::int64_t wanted = std::min<std::int64_t>(shorter_side.value_or(shorter), shorter);
  return {static_cast<int>(size.height * wanted / shorter),
          static_cast<int>(size.width * wanted / shorter)};
}

/// Keeps an image's bytes unless it must be resized, but decodes it anyway to find corrupt ones.
/// A resized image loses its EXIF, so its pixels are turned upright.
data::Bytes pack_image(const data::ImageSet& images, std::int64_t index,
                       const PackArguments& arguments) {
  data::Bytes stored = images.fetch(index);
  const auto decoder = data::turned_upright(images.open(stored));
  const data::Region whole = data::Region::whole(decoder->size());
  const data::ImageSize size = shrunk(decoder->size(), arguments.resize);
  if (size == decoder->size() && decoder->format() != data::ImageFormat::other) {
    decoder->decode(whole, {1, 1}, data::Resolution::reduced);
    return stored;
  }
  data::Bytes planes(3 * size.area());
  data::resize(decoder->decode(whole, size, data::Resolution::full), size, planes.data());
  return decoder->format() == data::ImageFormat::jpeg ||
                 decoder->format() == data::ImageFormat::webp
             ? data::encode_jpeg(planes, size, arguments.quality)
             : data::encode_png(planes, size);
}

/// Packs one split. No file changes before finish(), so a failure in either split changes nothing.
class SplitPacker {
 public:
  SplitPacker(const PackArguments& arguments, data::Split split, std::string path)
      : arguments_(arguments), images_(open_for_packing(arguments, split)), path_(std::move(path)) {
    for (const std::string& file : data::RecordWriter::files_of(path_)) {
      if (!arguments.force && data::path_exists(file)) {
        throw data::InputError(file, "is already there; pass --force to replace it");
      }
    }
  }

  data::Catalogue& catalogue() { return images_->catalogue; }

  void write(std::ostream& warnings) {
    for (const std::string& note : catalogue().notes)
      warnings << "warning: " << escape_controls(note) << '\n';
    try {
      writer_.emplace(path_);
    } catch (const std::system_error& error) {
      throw data::InputError(path_, "cannot write: " + error.code().message());
    }
    constexpr std::int64_t block = 256;
    data::ScanProgress progress("writing", path_, "image");
    for (std::int64_t first = 0; first < images_->size(); first += block) {
      std::vector<Packed> packed(std::min(block, images_->size() - first));
#pragma omp parallel for schedule(dynamic)
      for (std::size_t place = 0; place < packed.size(); ++place) {
        try {
          packed[place].image =
              pack_image(*images_, first + static_cast<std::int64_t>(place), arguments_);
        } catch (...) {
          packed[place].error = std::current_exception();
        }
      }
      std::int64_t index = first;
      for (const Packed& one : packed) {
        if (one.error) progress.erase();
        add(index++, one, warnings);
        progress.advance(data::share_of(index, images_->size()));
      }
    }
  }

  void finish(std::ostream& results) {
    writer_->finish(data::class_list_text(catalogue().class_names));
    const auto& labels = catalogue().labels;
    const std::size_t classes = std::max<std::size_t>(
        catalogue().class_names.size(), *std::max_element(labels.begin(), labels.end()) + 1);
    results << fmt::format("{}: {} images in {} classes, {:.1f} MiB{}\n", escape_controls(path_),
                           writer_->count(), classes,
                           static_cast<double>(writer_->bytes()) / (1 << 20),
                           skipped_ > 0 ? fmt::format("; {} skipped", skipped_) : "");
  }

 private:
  struct Packed {
    data::Bytes image;
    std::exception_ptr error;
  };

  void add(std::int64_t index, const Packed& packed, std::ostream& warnings) {
    try {
      if (packed.error) std::rethrow_exception(packed.error);
      writer_->add(catalogue().labels[index], packed.image);
    } catch (const data::BadImage& fault) {
      warnings << "warning: skipped "
               << escape_controls(images_->position(index) + ": " + fault.what()) << '\n';
      if (100 * ++skipped_ <= images_->size()) return;
      throw data::InputError(catalogue().source,
                             fmt::format("over 1% of its {} images are corrupt, so nothing was "
                                         "written. Replace or remove them",
                                         images_->size()));
    }
  }

  const PackArguments& arguments_;
  std::unique_ptr<data::ImageSet> images_;
  std::string path_;
  std::optional<data::RecordWriter> writer_;
  std::int64_t skipped_ = 0;
};

}  // namespace

void run_pack(const PackArguments& arguments, std::ostream& results, std::ostream& warnings) {
  data::check_encoding(arguments.encoding);
  const data::ScanProgressDisplay progress;
  const std::string& target = arguments.target;
  const bool one_file = data::has_extension(target, ".rec");
  std::list<SplitPacker> splits;
  SplitPacker& training =
      splits.emplace_back(arguments, data::Split::training,
                          one_file ? target : (fs::path(target) / "train.rec").string());
  const std::string validation_path = fs::path(target) / "val.rec";
  if (!data::has_validation_split(arguments.source)) {
    if (!one_file && data::path_exists(validation_path)) {
      training.catalogue().notes.push_back(validation_path + " is not from this source, and stays");
    }
  } else if (one_file) {
    training.catalogue().notes.push_back(
        arguments.source + " has validation data too; name a folder as the target to pack both");
  } else {
    splits.emplace_back(arguments, data::Split::validation, validation_path)
        .catalogue()
        .remap_labels(training.catalogue().class_names, training.catalogue().source);
  }
  const std::string folder = one_file ? fs::path(target).remove_filename() : fs::path(target);
  const auto make_folder = [&](auto& error) { fs::create_directories(folder, error); };
  if (const int code = folder.empty() ? 0 : data::retry_fs(folder, make_folder); code != 0) {
    throw data::InputError(folder,
                           "cannot be made a folder: " + std::generic_category().message(code));
  }
  for (SplitPacker& split : splits) split.write(warnings);
  for (SplitPacker& split : splits) split.finish(results);
}

}  // namespace roundel::tool
