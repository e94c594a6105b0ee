// Reads CIFAR's binary files, whose records are a label (CIFAR-100: two) and three colour planes.
#include <fmt/core.h>

#include <algorithm>

#include "data/formats/shard_files.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::data {
namespace {

constexpr ImageSize cifar_size{32, 32};
constexpr std::size_t cifar_image_bytes = 3072;

struct CifarKind {
  int classes;
  std::size_t label_bytes;
  const char* class_list;

  std::size_t record_bytes() const { return label_bytes + cifar_image_bytes; }
};
constexpr CifarKind cifar_10{10, 1, "batches.meta.txt"};
constexpr CifarKind cifar_100{100, 2, "fine_label_names.txt"};

/// The files have no header, so only their names and sizes tell CIFAR-10 from CIFAR-100.
const CifarKind& cifar_kind(const InputFile& file) {
  const std::string name = lower_case(fs::path(file.path()).filename().native());
  if (name.starts_with("data_batch") || name.starts_with("test_batch")) return cifar_10;
  const bool fits_10 = file.size() % cifar_10.record_bytes() == 0;
  if (file.size() % cifar_100.record_bytes() == 0) {
    if (!fits_10 || name == "train.bin" || name == "test.bin") return cifar_100;
    throw InputError(file.path(),
                     "could be CIFAR-10 or CIFAR-100; name it data_batch_1.bin or train.bin");
  }
  if (fits_10) return cifar_10;
  throw InputError(file.path(),
                   fmt::format("is truncated, or not a CIFAR file: its {} bytes are not whole "
                               "records of 3073 (CIFAR-10) or 3074 (CIFAR-100). A token file needs "
                               "a language model, such as --model gpt2",
                               file.size()));
}

/// Presents a record's red, green and blue planes as an image.
class PlanarDecoder final : public ImageDecoder {
 public:
  explicit PlanarDecoder(ByteView planes) : planes_(planes) {}

  ImageFormat format() const override { return ImageFormat::other; }
  ImageSize size() const override { return cifar_size; }

  DecodedCrop decode(const Region& wanted, ImageSize /*target*/,
                     Resolution /*resolution*/) override {
    Image image(cifar_size);
    const std::size_t area = cifar_size.area();
    std::uint8_t* pixel = image.row(0);
    for (std::size_t index = 0; index < area; ++index, pixel += Image::pixel_bytes) {
      for (int channel = 0; channel < 3; ++channel)
        pixel[channel] = planes_[channel * area + index];
      pixel[3] = 0;
    }
    return {std::move(image), wanted};
  }

 private:
  ByteView planes_;
};

class CifarImages final : public ImageSet {
 public:
  CifarImages(const std::vector<std::string>& paths, const ReadOptions& options) : files_(paths) {
    catalogue.source = files_.describe();
    for (std::uint32_t shard = 0; shard < files_.count(); ++shard) add_file(*files_.open(shard));
    const std::string list = fs::path(paths[0]).replace_filename(kind_.class_list);
    if (path_exists(list)) catalogue.load_class_names(list, options.encoding);
  }

  std::string position(std::int64_t index) const override {
    const std::uint32_t shard = shard_of(index);
    return describe(files_.path(shard), index - starts_[shard]);
  }

  Bytes fetch(std::int64_t index) const override {
    const std::uint32_t shard = shard_of(index);
    Bytes planes(cifar_image_bytes);
    files_.open(shard)->read((index - starts_[shard]) * kind_.record_bytes() + kind_.label_bytes,
                             planes.data(), planes.size());
    return planes;
  }

  std::unique_ptr<ImageDecoder> open(ByteView bytes) const override {
    return std::make_unique<PlanarDecoder>(bytes);
  }

 private:
  std::uint32_t shard_of(std::int64_t index) const {
    return std::upper_bound(starts_.begin(), starts_.end(), index) - starts_.begin() - 1;
  }

  std::string describe(const std::string& path, std::uint64_t record) const {
    return fmt::format("{}, record {} at byte {}", path, record, record * kind_.record_bytes());
  }

  void add_file(const InputFile& file) {
    if (file.size() == 0) throw InputError(file.path(), "is empty");
    if (starts_.empty()) kind_ = cifar_kind(file);
    const std::uint64_t records = file.size() / kind_.record_bytes();
    if (const std::uint64_t rest = file.size() % kind_.record_bytes(); rest != 0) {
      throw InputError(describe(file.path(), records),
                       fmt::format("is truncated: it has {} of the {} bytes of a CIFAR-{} record",
                                   rest, kind_.record_bytes(), kind_.classes));
    }
    starts_.push_back(size());
    for (std::uint64_t record = 0; record < records; ++record) {
      std::uint8_t label = 0;
      file.read(record * kind_.record_bytes() + kind_.label_bytes - 1, &label, 1);
      if (label >= kind_.classes) {
        throw InputError(describe(file.path(), record),
                         fmt::format("has the label {}, but those of CIFAR-{} run from 0 to {}",
                                     label, kind_.classes, kind_.classes - 1));
      }
      catalogue.labels.push_back(label);
    }
  }

  ShardFiles files_;
  CifarKind kind_ = cifar_10;
  std::vector<std::int64_t> starts_;  ///< Each file's first image has this index.
};

}  // namespace

std::unique_ptr<ImageSet> open_cifar(const std::vector<std::string>& paths,
                                     const ReadOptions& options) {
  return std::make_unique<CifarImages>(paths, options);
}

}  // namespace roundel::data
