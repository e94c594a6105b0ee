// Reads CIFAR's binary files, whose records are a label (CIFAR-100: two) and three colour planes.
#include <fmt/core.h>

#include <algorithm>

#include "data/formats/block_reader.hpp"
#include "data/formats/shard_files.hpp"
#include "data/index/index_session.hpp"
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

std::string describe_cifar_record(const std::string& path, std::uint64_t record,
                                  const CifarKind& kind) {
  return fmt::format("{}, record {} at byte {}", path, record, record * kind.record_bytes());
}

void read_cifar_labels(const InputFile& file, const CifarKind& kind,
                       std::vector<std::int32_t>& labels) {
  const std::uint64_t records = file.size() / kind.record_bytes();
  if (const std::uint64_t rest = file.size() % kind.record_bytes(); rest != 0) {
    throw InputError(describe_cifar_record(file.path(), records, kind),
                     fmt::format("is truncated: it has {} of the {} bytes of a CIFAR-{} record",
                                 rest, kind.record_bytes(), kind.classes));
  }
  BlockReader blocks(file);
  for (std::uint64_t record = 0; record < records; ++record) {
    std::uint8_t label = 0;
    blocks.read(record * kind.record_bytes() + kind.label_bytes - 1, &label, 1);
    if (label >= kind.classes) {
      throw InputError(describe_cifar_record(file.path(), record, kind),
                       fmt::format("has the label {}, but those of CIFAR-{} run from 0 to {}",
                                   label, kind.classes, kind.classes - 1));
    }
    labels.push_back(label);
  }
}

void index_cifar(const std::vector<std::string>& paths, const ReadOptions& options,
                 IndexWriter& writer) {
  const ShardFiles files(paths);
  CifarKind kind = cifar_10;
  std::vector<std::int32_t> labels;
  std::vector<std::int64_t> starts;
  for (std::uint32_t shard = 0; shard < files.count(); ++shard) {
    const auto file = files.open(shard);
    if (file->size() == 0) throw InputError(file->path(), "is empty");
    if (shard == 0) kind = cifar_kind(*file);
    starts.push_back(std::ssize(labels));
    read_cifar_labels(*file, kind, labels);
  }
  Catalogue catalogue{describe_shards(paths), std::move(labels), {}, {}};
  const std::string list = fs::path(paths[0]).replace_filename(kind.class_list);
  if (path_exists(list)) catalogue.load_class_names(list, options.encoding);
  catalogue.store(writer);
  writer.add("shards", files.states());
  writer.add("starts", starts);
  writer.add_value("kind", kind.classes);
}

class CifarImages final : public ImageSet {
 public:
  CifarImages(const std::vector<std::string>& paths, const Index& index)
      : files_(paths, index.array<ShardState>("shards")),
        kind_(index.value<int>("kind") == cifar_10.classes ? cifar_10 : cifar_100),
        starts_(index.array<std::int64_t>("starts")) {
    catalogue = Catalogue::load(index);
    files_.note_closed_shards(catalogue.notes);
  }

  std::string position(std::int64_t index) const override {
    const std::uint32_t shard = shard_of(index);
    return describe_cifar_record(files_.path(shard), index - starts_[shard], kind_);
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

  ShardFiles files_;
  CifarKind kind_;
  SharedArray<std::int64_t> starts_;  ///< Each file's first image has this index.
};

}  // namespace

std::unique_ptr<ImageSet> open_cifar(const std::vector<std::string>& paths,
                                     const ReadOptions& options) {
  const auto build = [&](IndexWriter& writer) { index_cifar(paths, options, writer); };
  return std::make_unique<CifarImages>(
      paths, open_index({describe_shards(paths), paths, "cifar " + recipe_of(options)}, build));
}

}  // namespace roundel::data
