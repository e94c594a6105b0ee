// Reads WebDataset shards: tar archives in which the likes of KEY.jpg and KEY.cls make a sample.
// Plain shards are read in place. Gzip has no random access, so those images go into the index.
#include <fmt/core.h>

#include <algorithm>
#include <map>
#include <set>
#include <unordered_map>

#include "data/formats/scan_progress.hpp"
#include "data/formats/shard_files.hpp"
#include "data/formats/tar.hpp"
#include "data/formats/text_file.hpp"
#include "data/index/index_session.hpp"
#include "data/labels/member_labels.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::data {
namespace {

struct TarSample {
  std::uint64_t key_start;
  std::uint32_t shard;
  std::uint32_t bytes = 0;
  std::uint64_t offset = 0;
  std::uint8_t has_label = 0;
  std::uint8_t image_rank = 0;   ///< It is 0 without an image. See rank_of_image().
  std::uint8_t is_unpacked = 0;  ///< The offset is then one in the index.
  std::uint8_t padding[5] = {};
};

bool is_metadata_member(std::string_view name) {
  const std::string_view top = name.substr(0, name.find('/'));
  return is_junk(name.substr(name.rfind('/') + 1)) || top == "__MACOSX" ||
         (top.starts_with("__") && top.ends_with("__"));
}

std::optional<std::int32_t> parse_class_file(const std::string& bytes) {
  const std::string text = Decoder(std::nullopt).decode(bytes);
  std::string_view digits = trimmed(text);
  if (digits.ends_with(".0")) digits.remove_suffix(2);  // Python writes a whole float so.
  const auto label = to_number<std::int32_t>(digits);
  if (!label || *label < 0 || *label >= max_classes) return std::nullopt;
  return label;
}

class WebDatasetIndexer {
 public:
  WebDatasetIndexer(const std::vector<std::string>& paths, const ReadOptions& options,
                    IndexWriter& writer)
      : files_(paths), options_(options), writer_(writer) {
    catalogue_.source = describe_shards(paths);
  }

  void run() {
    ScanProgress progress("indexing", catalogue_.source, "sample");
    for (std::uint32_t shard = 0; shard < files_.count(); ++shard) add_shard(shard, progress);
    catalogue_.labels = std::move(labels_);
    const std::string class_list = class_list_beside(files_.path(0));
    if (!has_class_files_) adopt_text_labels(class_list);
    if (std::ranges::none_of(samples_,
                             [](auto& one) { return one.image_rank > 0 && one.has_label; })) {
      refuse_members();
    }
    if (writer_.size() >= 1 << 30) {
      catalogue_.notes.push_back(
          fmt::format("{}: {} MiB are unpacked into the cache of indexes (ROUNDEL_CACHE). Shards "
                      "that are not gzipped are read in place",
                      catalogue_.source, writer_.size() >> 20));
    }
    if (catalogue_.class_names.empty()) catalogue_.load_class_names(class_list, options_.encoding);
    catalogue_.store(writer_);
    writer_.add("shards", files_.states());
    writer_.add("samples", samples_);
    writer_.add("keys", keys_);
    writer_.add_value("class files", std::uint8_t{has_class_files_});
  }

 private:
  /// The members of one sample, while its shard is being indexed.
  struct Group {
    std::optional<std::size_t> sample;
    /// Gives the run in which each kind of member came. A run is adjacent members with one key.
    std::map<std::string, std::size_t> run_of_kind;
    std::optional<std::string> json_label = {};
    std::optional<std::string> text_label = {};
  };

  static constexpr std::uint8_t top_rank = 3;

  /// KEY.jpg and KEY.png win over KEY.webp, and that over the likes of KEY.mask.png. Returns 0 for
  /// a member that is no image.
  std::uint8_t rank_of_image(std::string_view extension) const {
    const bool is_classic = has_jpeg_or_png_extension(extension);
    if (!is_classic && (options_.resumes_version_1 || !has_image_extension(extension))) return 0;
    return extension.rfind('.') > 0 ? 1 : is_classic ? top_rank : 2;
  }

  void add_shard(std::uint32_t shard, ScanProgress& progress) {
    const auto file = files_.open(shard);
    TarReader tar(*file);
    // WebDataset expects a sample's members side by side, but tar without --sort scatters them. So
    // a key that comes back starts a new sample only once it brings a kind of member again.
    std::unordered_map<std::string, Group> by_key;
    std::string last_key;
    std::size_t run = 0;
    while (const std::optional<TarMember> member = tar.next()) {
      const std::string& name = member->name;
      const std::size_t dot = name.find('.', name.rfind('/') + 1);
      if (is_metadata_member(name) || dot == std::string::npos) continue;
      const std::string key = name.substr(0, dot);
      const std::string extension = lower_case(name.substr(dot));
      if (extensions_.size() < 8) extensions_.insert(extension);
      run += std::exchange(last_key, key) != key ? 1 : 0;
      const bool is_label = extension.ends_with(".cls");
      const std::uint8_t rank = rank_of_image(extension);
      const bool is_text = !has_class_files_ && (extension == ".json" || extension == ".txt");
      if (!is_label && rank == 0 && !is_text) continue;

      Group& group = by_key[key];
      const std::string kind = is_label ? ".cls" : rank == top_rank ? ".jpg" : extension;
      if (group.run_of_kind.emplace(kind, run).first->second != run) {
        close(std::exchange(group, {.sample = {}, .run_of_kind = {{kind, run}}}));
      }
      if (is_text) {
        const std::string text = read_start(tar, *member, 1 << 20);
        (extension == ".json" ? group.json_label : group.text_label) =
            extension == ".json" ? label_in_json(text) : label_in_text(text);
        continue;
      }
      if (!group.sample) {
        group.sample = samples_.size();
        samples_.push_back({keys_.size(), shard});
        labels_.push_back(0);
        keys_ += key + '\0';
        progress.advance(
            files_.share_before(shard, share_of(tar.position_in_file(), file->size())));
      }
      if (is_label) {
        add_label(*group.sample, tar, *member);
      } else {
        add_image(*group.sample, tar, *member, rank);
      }
    }
    for (const auto& [key, group] : by_key) close(group);
    if (tar.is_gzipped()) files_.release(shard);
  }

  static std::string read_start(TarReader& tar, const TarMember& member, std::uint64_t bytes) {
    return tar.contents({member.name, member.offset, std::min(member.bytes, bytes)});
  }

  void close(const Group& group) {
    if (!group.sample || has_class_files_) return;
    text_labels_.resize(samples_.size());
    text_labels_[*group.sample] = group.json_label.value_or(group.text_label.value_or(""));
  }

  /// .json and .txt members count only in a set without .cls members, where they are not captions.
  void adopt_text_labels(const std::string& class_list) {
    if (std::ranges::all_of(text_labels_, &std::string::empty)) return;
    for (std::size_t index = 0; index < samples_.size(); ++index) {
      samples_[index].has_label = !text_labels_[index].empty();
    }
    NumberedClasses classes = number_member_labels(catalogue_.source, text_labels_);
    text_labels_ = {};
    catalogue_.labels = std::move(classes.labels);
    catalogue_.class_names = std::move(classes.names);
    if (class_list.empty() || catalogue_.class_names.empty()) return;
    catalogue_.remap_labels(read_class_names(class_list, options_.encoding, &catalogue_.notes),
                            class_list);
  }

  [[noreturn]] void refuse_members() const {
    const bool has_text = extensions_.contains(".json") || extensions_.contains(".txt");
    throw InputError(
        catalogue_.source,
        fmt::format("holds no WebDataset sample, which is an image such as KEY.jpg, with its label "
                    "in KEY.cls, KEY.json or KEY.txt. Its members end in: {}. {}",
                    extensions_.empty() ? "nothing"
                                        : describe_list({extensions_.begin(), extensions_.end()}),
                    has_text && !samples_.empty()
                        ? "A .json member needs a field \"label\", \"cls\" or \"class\""
                        : "If it is an archive of class folders or of CIFAR's files, unpack it"));
  }

  InputError member_error(const TarSample& sample, const TarMember& member,
                          const std::string& cause) const {
    return {fmt::format("{}, member {} at byte {}", files_.path(sample.shard),
                        quoted_excerpt(member.name), member.offset),
            cause};
  }

  void add_label(std::size_t index, TarReader& tar, const TarMember& member) {
    TarSample& sample = samples_[index];
    if (sample.has_label) {
      throw member_error(sample, member,
                         "is a second label of its sample, whose key ends at the first dot");
    }
    has_class_files_ = true;
    const std::string text = read_start(tar, member, 256);
    const auto label = parse_class_file(text);
    if (!label || text.size() < member.bytes) {
      throw member_error(sample, member,
                         fmt::format("holds {}, but labels are whole numbers from 0 to {}",
                                     quoted_excerpt(text), max_classes - 1));
    }
    labels_[index] = *label;
    sample.has_label = true;
  }

  void add_image(std::size_t index, TarReader& tar, const TarMember& member, std::uint8_t rank) {
    TarSample& sample = samples_[index];
    if (rank == top_rank && sample.image_rank == top_rank) {
      throw member_error(sample, member, "is a second image of its sample");
    }
    if (rank <= sample.image_rank) return;
    if (member.bytes > max_image_bytes) {
      throw member_error(sample, member,
                         fmt::format("claims {} bytes, but the limit for an image is {}",
                                     member.bytes, max_image_bytes));
    }
    sample.bytes = static_cast<std::uint32_t>(member.bytes);
    sample.offset = member.offset;
    sample.image_rank = rank;
    sample.is_unpacked = tar.is_gzipped();
    if (!sample.is_unpacked) return;
    sample.offset = writer_.size();
    writer_.append(tar.contents(member));
  }

  ShardFiles files_;
  const ReadOptions& options_;
  IndexWriter& writer_;
  Catalogue catalogue_;
  std::vector<std::int32_t> labels_;
  bool has_class_files_ = false;
  std::vector<std::string> text_labels_;  ///< It has one for each sample, or "" for none.
  std::set<std::string> extensions_;      ///< It has the first few, for a message.
  std::vector<TarSample> samples_;
  std::string keys_;  ///< It packs the keys, each ending in a zero.
};

class WebDataset final : public ImageSet {
 public:
  WebDataset(const std::vector<std::string>& paths, const Index& index)
      : files_(paths, index.array<ShardState>("shards")),
        unpacked_(index.file()),
        samples_(index.array<TarSample>("samples")),
        keys_(index.array<char>("keys")),
        has_class_files_(index.value<std::uint8_t>("class files") != 0) {
    catalogue = Catalogue::load(index);
    files_.note_closed_shards(catalogue.notes);
  }

  std::string position(std::int64_t index) const override {
    const TarSample& sample = samples_[index];
    return fmt::format("{}, sample {}", files_.path(sample.shard),
                       quoted_excerpt(name_at(keys_, sample.key_start)));
  }

  Bytes fetch(std::int64_t index) const override {
    const TarSample& sample = samples_[index];
    if (sample.image_rank == 0) throw BadImage("has no .jpg, .png or other image member");
    if (!sample.has_label) {
      throw BadImage(has_class_files_ ? "has no .cls member" : "has no label in a .json or .txt");
    }
    Bytes bytes(sample.bytes);
    (sample.is_unpacked ? unpacked_ : files_.open(sample.shard))
        ->read(sample.offset, bytes.data(), bytes.size());
    return bytes;
  }

 private:
  ShardFiles files_;
  std::shared_ptr<const InputFile> unpacked_;
  SharedArray<TarSample> samples_;
  SharedArray<char> keys_;
  bool has_class_files_;
};

}  // namespace

std::unique_ptr<ImageSet> open_webdataset(const std::vector<std::string>& paths,
                                          const ReadOptions& options) {
  const auto build = [&](IndexWriter& writer) { WebDatasetIndexer(paths, options, writer).run(); };
  return std::make_unique<WebDataset>(
      paths, open_index({describe_shards(paths), paths, "tar " + recipe_of(options)}, build));
}

}  // namespace roundel::data
