// Reads RecordIO files of images, as MXNet's im2rec and `roundel pack` write them.
#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <optional>
#include <unordered_map>

#include "data/formats/recordio.hpp"
#include "data/formats/scan_progress.hpp"
#include "data/formats/shard_files.hpp"
#include "data/index/index_session.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::data {
namespace {

constexpr std::uint64_t header_and_first_label = sizeof(ImageRecordHeader) + sizeof(float);

struct RecordLayout {
  float label;
  std::uint64_t image_start;
  bool has_label_array;
};

/// Reads only the start of the payload. Returns nothing if the record is too short for its labels.
std::optional<RecordLayout> layout_of(const Record& record) {
  ImageRecordHeader header{};
  if (record.bytes < sizeof header) return std::nullopt;
  std::memcpy(&header, record.payload.data(), sizeof header);
  RecordLayout layout{header.label, sizeof header + sizeof(float) * header.label_count,
                      header.label_count > 0};
  if (layout.image_start > record.bytes) return std::nullopt;
  if (layout.has_label_array) {
    std::memcpy(&layout.label, record.payload.data() + sizeof header, sizeof(float));
  }
  return layout;
}

bool holds_image(const Record& whole) {
  const auto layout = layout_of(whole);
  return layout &&
         image_format(ByteView(whole.payload).subspan(layout->image_start)) != ImageFormat::other;
}

/// RecordIO may hold any data, so check for images before calling each record corrupt.
void expect_images(const InputFile& file) {
  std::string example;
  int records = 0;
  for (std::uint64_t offset = 0; offset < file.size() && records < 100; ++records) {
    const Record record = read_record(file, offset, max_record_bytes);
    if (holds_image(record)) return;
    if (records == 0) {
      const auto layout = layout_of(record);
      const std::string payload(record.payload.begin(), record.payload.end());
      example = quoted_excerpt(payload.substr(layout ? layout->image_start : 0));
    }
    offset = record.end;
  }
  throw InputError(
      file.path(),
      fmt::format("is a valid RecordIO file, but not of images: none of its {}{} "
                  "records holds a {} image. The first holds {}",
                  records == 100 ? "first " : "", records, image_format_names, example));
}

/// Finds out what the records' arrays of labels mean, which RecordIO does not say. Two kinds give a
/// class: one-hot rows, and a class followed by values that are the same in every record.
class LabelArrays {
 public:
  /// `values` has at least two elements. `describe` gives the record's position.
  void add(const std::vector<float>& values, const auto& describe) {
    if (count_++ == 0) first_ = values;
    const auto one = std::find(values.begin(), values.end(), 1.0F);
    if (values.size() == first_.size() && one != values.end() &&
        std::count(values.begin(), values.end(), 0.0F) == std::ssize(values) - 1) {
      one_hot_classes_.push_back(static_cast<std::int32_t>(one - values.begin()));
    }
    if (varying_record_.empty() &&
        !std::equal(values.begin() + 1, values.end(), first_.begin() + 1, first_.end())) {
      varying_record_ = describe();
      varying_ = values;
    }
  }

  /// Replaces the catalogue's labels, which are each record's first value, if the arrays are
  /// one-hot. Throws InputError if they give no class.
  void apply(Catalogue& catalogue, const ReadOptions& options) const {
    if (count_ == 0) return;
    if (one_hot_classes_.size() == catalogue.labels.size()) {
      options.refuse_if_version_1(
          catalogue.source,
          "took the first value of each one-hot row for the class. Start a new run");
      catalogue.labels = one_hot_classes_;
      catalogue.notes.push_back(fmt::format("{}: the labels are read as one-hot rows of {} classes",
                                            catalogue.source, first_.size()));
    } else if (varying_record_.empty()) {
      catalogue.notes.push_back(fmt::format(
          "{}: {} records have {} labels. The first is the class, as the others never vary",
          catalogue.source, count_, first_.size()));
    } else {
      throw InputError(varying_record_,
                       fmt::format("has {} labels, {}, {}. A record needs one class, or a one-hot "
                                   "row; pack the images again with one label each",
                                   varying_.size(), excerpt_of(varying_),
                                   is_detection_header(varying_)
                                       ? "which look like the boxes of a set for object detection"
                                       : "and nothing says which of them is the class"));
    }
  }

 private:
  /// MXNet's layout for detection starts with the widths of the header and of one object.
  static bool is_detection_header(const std::vector<float>& values) {
    const float rest = static_cast<float>(values.size()) - values[0];
    return values[0] >= 2 && values[1] >= 5 && rest >= 0 && std::fmod(rest, values[1]) == 0;
  }

  static std::string excerpt_of(const std::vector<float>& values) {
    std::string shown;
    for (std::size_t index = 0; index < std::min<std::size_t>(values.size(), 8); ++index) {
      shown += fmt::format("{}{}", index == 0 ? "" : ", ", values[index]);
    }
    return fmt::format("[{}{}]", shown, values.size() > 8 ? ", ..." : "");
  }

  std::int64_t count_ = 0;
  std::vector<float> first_;
  std::vector<std::int32_t> one_hot_classes_;
  /// This names the first record whose later labels differ from those of `first_`.
  std::string varying_record_;
  std::vector<float> varying_;
};

struct RecordPlace {
  std::uint64_t offset;
  std::uint32_t shard;
  std::uint32_t number;  ///< It counts within the record's file.
};

std::string describe_record(const ShardFiles& files, const RecordPlace& place) {
  return fmt::format("{}, record {} at byte {}", files.path(place.shard), place.number,
                     place.offset);
}

class RecordIoIndexer {
 public:
  explicit RecordIoIndexer(const std::vector<std::string>& paths) : files_(paths) {
    catalogue_.source = describe_shards(paths);
  }

  void run(const ReadOptions& options, IndexWriter& writer) {
    ScanProgress progress("indexing", catalogue_.source, "record");
    for (std::uint32_t shard = 0; shard < files_.count(); ++shard) add_shard(shard, progress);
    if (places_.empty()) throw InputError(catalogue_.source, "holds no images");
    catalogue_.labels = std::move(labels_);
    label_arrays_.apply(catalogue_, options);
    if (imageless_ > 0) {
      catalogue_.notes.push_back(fmt::format("{}: left out {} records that hold only labels",
                                             catalogue_.source, imageless_));
    }
    catalogue_.load_class_names(class_list_beside(files_.path(0)), options.encoding);
    catalogue_.store(writer);
    writer.add("shards", files_.states());
    writer.add("places", places_);
  }

 private:
  void add_shard(std::uint32_t shard, ScanProgress& progress) {
    const auto file = files_.open(shard);
    const std::string& path = file->path();
    if (file->size() == 0) throw InputError(path, "is empty");
    expect_images(*file);
    const std::string index = path.substr(0, path.size() - 4) + ".idx";
    if (has_extension(path, ".rec") && path_exists(index)) {
      return add_listed(*file, shard, index, progress);
    }
    BlockReader blocks(*file);
    for (RecordPlace place{0, shard, 0}; place.offset < file->size(); ++place.number) {
      place.offset =
          add_record(blocks, place, read_record(blocks, place.offset, header_and_first_label));
      progress.advance(files_.share_before(shard, share_of(place.offset, file->size())));
    }
  }

  void add_listed(const InputFile& file, std::uint32_t shard, const std::string& index,
                  ScanProgress& progress) {
    const std::vector<std::uint64_t> offsets = read_record_index(index, file);
    std::vector<std::uint64_t> sorted = offsets;
    std::ranges::sort(sorted);
    if (const auto twice = std::ranges::adjacent_find(sorted); twice != sorted.end()) {
      throw InputError(index, fmt::format("lists the record at byte {} twice", *twice));
    }
    BlockReader blocks(file);
    // Records that are listed out of order are still read in the order of the file.
    std::unordered_map<std::uint64_t, Record> read_ahead;
    if (offsets != sorted) read_ahead = read_headers(blocks, sorted);
    std::uint64_t covered = 0;
    for (std::uint32_t number = 0; number < offsets.size(); ++number) {
      progress.advance(files_.share_before(shard, share_of(number, offsets.size())));
      try {
        const auto known = read_ahead.find(offsets[number]);
        const Record record = known != read_ahead.end()
                                  ? std::move(known->second)
                                  : read_record(blocks, offsets[number], header_and_first_label);
        covered += add_record(blocks, {offsets[number], shard, number}, record) - offsets[number];
      } catch (const InputError&) {
        if (file.read_up_to(offsets[number], record_magic.size()) == record_magic) throw;
        throw InputError(index, fmt::format("lists byte {}, where no record of {} starts: that "
                                            "file is damaged, or this is the index of another",
                                            offsets[number], file.path()));
      }
    }
    if (covered < file.size()) {
      catalogue_.notes.push_back(
          fmt::format("{} lists only part of {}, and only those {} records are used. Remove it to "
                      "use all",
                      index, file.path(), offsets.size()));
    }
  }

  /// Stops at a fault, so that the first one in the order of the .idx file is the one reported.
  static std::unordered_map<std::uint64_t, Record> read_headers(
      BlockReader& file, const std::vector<std::uint64_t>& offsets) {
    std::unordered_map<std::uint64_t, Record> records;
    ScanProgress progress("reading", file.path(), "record");
    for (const std::uint64_t offset : offsets) {
      progress.advance(share_of(offset, file.size()));
      try {
        records.emplace(offset, read_record(file, offset, header_and_first_label));
      } catch (const InputError&) {
        break;
      }
    }
    return records;
  }

  /// `record` holds at least the header and the first label. Returns where the record ends.
  std::uint64_t add_record(BlockReader& file, const RecordPlace& place, const Record& record) {
    const auto layout = layout_of(record);
    // InsightFace's sets keep their metadata in records that have labels but no image.
    if (layout && layout->has_label_array && layout->image_start == record.bytes) {
      ++imageless_;
      return record.end;
    }
    float label = layout ? layout->label : 0;
    if (!(label >= 0 && label < max_classes && label == std::floor(label))) {
      if (holds_image(read_record(file, place.offset, max_record_bytes))) {
        throw InputError(describe_record(files_, place),
                         fmt::format("has the label {}, but labels are whole numbers from 0 to {}",
                                     label, max_classes - 1));
      }
      label = 0;  // The whole record is corrupt, and will be skipped.
    }
    if (layout && layout->image_start > header_and_first_label) {
      add_label_array(file, place, layout->image_start);
    }
    places_.push_back(place);
    labels_.push_back(static_cast<std::int32_t>(label));
    return record.end;
  }

  void add_label_array(BlockReader& file, const RecordPlace& place, std::uint64_t image_start) {
    const Record record = read_record(file, place.offset, image_start);
    std::vector<float> values((image_start - sizeof(ImageRecordHeader)) / sizeof(float));
    std::memcpy(values.data(), record.payload.data() + sizeof(ImageRecordHeader),
                values.size() * sizeof(float));
    label_arrays_.add(values, [&] { return describe_record(files_, place); });
  }

  ShardFiles files_;
  LabelArrays label_arrays_;
  Catalogue catalogue_;
  std::vector<std::int32_t> labels_;
  std::vector<RecordPlace> places_;
  std::int64_t imageless_ = 0;
};

class RecordIoImages final : public ImageSet {
 public:
  RecordIoImages(const std::vector<std::string>& paths, const Index& index)
      : files_(paths, index.array<ShardState>("shards")),
        places_(index.array<RecordPlace>("places")) {
    catalogue = Catalogue::load(index);
    files_.note_closed_shards(catalogue.notes);
  }

  std::string position(std::int64_t index) const override {
    return describe_record(files_, places_[index]);
  }

  Bytes fetch(std::int64_t index) const override {
    const RecordPlace& place = places_[index];
    Record record = read_record(*files_.open(place.shard), place.offset, max_record_bytes);
    const auto layout = layout_of(record);
    if (!layout) throw BadImage("is too short for the header and labels of an image record");
    Bytes& bytes = record.payload;
    bytes.erase(bytes.begin(), bytes.begin() + static_cast<std::ptrdiff_t>(layout->image_start));
    return std::move(bytes);
  }

 private:
  ShardFiles files_;
  SharedArray<RecordPlace> places_;
};

}  // namespace

std::unique_ptr<ImageSet> open_recordio(const std::vector<std::string>& paths,
                                        const ReadOptions& options) {
  const auto build = [&](IndexWriter& writer) { RecordIoIndexer(paths).run(options, writer); };
  return std::make_unique<RecordIoImages>(
      paths, open_index({describe_shards(paths), paths, "recordio " + recipe_of(options)}, build));
}

}  // namespace roundel::data
