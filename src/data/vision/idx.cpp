// Reads folders of IDX files, as MNIST and Fashion-MNIST come. The index holds the pixels.
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>

#include "data/formats/gzip.hpp"
#include "data/formats/safetensors.hpp"
#include "data/index/index_session.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::data {
namespace {

/// Data is read in blocks of about this size, so memory grows with what a file really holds and
/// not with what its header claims.
constexpr std::int64_t block_bytes = 1 << 20;

/// An IDX file of unsigned bytes, gzipped or not.
class IdxFile {
 public:
  explicit IdxFile(const std::string& path) : file_(path), stream_(file_) {
    std::array<std::uint8_t, 4> word{};
    read(word.data(), word.size());
    if (word[0] != 0 || word[1] != 0) throw InputError(path, "is not an IDX file");
    if (word[2] != 0x08) {
      throw InputError(path, fmt::format("has elements of IDX type 0x{:02X}, but only unsigned "
                                         "bytes (0x08) can be read",
                                         word[2]));
    }
    shape_.resize(word[3]);
    for (std::int64_t& size : shape_) {
      read(word.data(), word.size());
      for (const std::uint8_t byte : word) size = size << 8 | byte;
    }
  }

  const std::string& path() const { return file_.path(); }
  const std::vector<std::int64_t>& shape() const { return shape_; }

  /// Refuses a shape that needs more bytes than the file or this machine's memory can hold.
  void expect(std::int64_t bytes) const {
    constexpr std::uint64_t max_compression_ratio = 1032;
    const std::uint64_t capacity =
        file_.size() * (stream_.is_gzipped() ? max_compression_ratio : 1);
    if (static_cast<std::uint64_t>(bytes) > capacity) {
      throw InputError(path(),
                       fmt::format("is truncated: it has {} bytes, too few for the shape {}",
                                   file_.size(), describe(shape_)));
    }
    if (bytes / ::sysconf(_SC_PAGESIZE) > ::sysconf(_SC_PHYS_PAGES) / 2) {
      throw InputError(path(), fmt::format("has the shape {}, which would take over half of this "
                                           "machine's memory",
                                           describe(shape_)));
    }
  }

  void read(std::uint8_t* target, std::size_t bytes) {
    if (stream_.read(target, bytes) < bytes) {
      throw InputError(
          path(), fmt::format("is truncated: its contents end after {} bytes", stream_.position()));
    }
  }

  /// Reading to the end is also what makes zlib compare the checksum.
  void expect_end() {
    std::uint8_t extra = 0;
    if (stream_.read(&extra, 1) != 0) {
      throw InputError(path(),
                       "holds more data than its shape " + describe(shape_) + " has room for");
    }
  }

 private:
  InputFile file_;
  GzipReader stream_;
  std::vector<std::int64_t> shape_;
};

void read_blocks(IdxFile& file, std::int64_t bytes, const ByteSink& sink) {
  std::string block;
  for (std::int64_t left = bytes; left > 0; left -= std::ssize(block)) {
    block.resize(std::min(left, block_bytes));
    file.read(reinterpret_cast<std::uint8_t*>(block.data()), block.size());
    sink(block);
  }
  file.expect_end();
}

void index_idx(IdxFile& images, IdxFile& labels, IndexWriter& writer) {
  const nn::SampleShape shape = sample_shape(images.path(), images.shape());
  const std::int64_t count = images.shape()[0];
  if (labels.shape().size() != 1) {
    throw InputError(labels.path(), "has the shape " + describe(labels.shape()) +
                                        ", but labels have one dimension");
  }
  images.expect(count * shape.count());
  if (labels.shape()[0] != count) {
    throw InputError(labels.path(), fmt::format("has {} labels, but {} has {} images",
                                                labels.shape()[0], images.path(), count));
  }
  std::vector<std::int32_t> numbers;
  read_blocks(labels, count, [&](std::string_view block) {
    for (const char label : block) numbers.push_back(static_cast<std::uint8_t>(label));
  });
  read_blocks(images, count * shape.count(), [&](std::string_view block) { writer.append(block); });
  writer.add("labels", numbers);
  writer.add_value("shape", shape);
}

class IdxDataset final : public Dataset {
 public:
  IdxDataset(const std::string& images, const std::string& labels, const Index& index)
      : Dataset({.source = images,
                 .label_source = labels,
                 .extent = index.value<nn::SampleShape>("shape"),
                 .labels = {},
                 .shared_labels = index.array<std::int32_t>("labels")}),
        pixels_(index.array<std::byte>("payload")) {}

  void read(std::int64_t index, std::byte* target) const override {
    const std::int64_t bytes = extent().count();
    std::memcpy(target, pixels_.data() + index * bytes, bytes);
  }

 private:
  SharedArray<std::byte> pixels_;
};

enum FileKind : std::uint8_t { image_file, label_file };

std::string file_name(Split split, FileKind kind, char separator = '-') {
  return fmt::format("{}-{}{}idx{}-ubyte", split == Split::training ? "train" : "t10k",
                     kind == image_file ? "images" : "labels", separator,
                     kind == image_file ? 3 : 1);
}

std::optional<std::string> find_file(const std::string& folder, Split split, FileKind kind) {
  for (const char* ending : {"", ".gz"}) {
    for (const char separator : {'-', '.'}) {
      fs::path path = fs::path(folder) / (file_name(split, kind, separator) + ending);
      // Some archives unpack each file into a folder of its name.
      const fs::file_type type = entry_type(path);
      if (type != fs::file_type::not_found && type != fs::file_type::directory) return path;
    }
  }
  return std::nullopt;
}

}  // namespace

bool has_idx_split(const std::string& folder, Split split) {
  return find_file(folder, split, image_file) || find_file(folder, split, label_file);
}

std::unique_ptr<Dataset> open_idx(const std::string& folder, Split split) {
  const auto find = [&](FileKind kind) {
    const auto path = find_file(folder, split, kind);
    if (!path) throw InputError(folder, "has no " + file_name(split, kind) + ", gzipped or not");
    return *path;
  };
  const std::string images = find(image_file);
  const std::string labels = find(label_file);
  const auto build = [&](IndexWriter& writer) {
    IdxFile opened_images(images);
    IdxFile opened_labels(labels);
    index_idx(opened_images, opened_labels, writer);
  };
  return std::make_unique<IdxDataset>(images, labels,
                                      open_index({images, {images, labels}, "idx"}, build));
}

}  // namespace roundel::data
