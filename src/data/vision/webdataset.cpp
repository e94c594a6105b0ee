// Reads WebDataset shards: tar archives in which KEY.jpg or KEY.png and KEY.cls make a sample.
// Plain shards are read in place. Gzip has no random access, so those images go to a SpoolFile.
#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <system_error>
#include <unordered_map>

#include "data/formats/shard_files.hpp"
#include "data/formats/tar.hpp"
#include "data/formats/text_file.hpp"
#include "data/vision/dataset_formats.hpp"

namespace roundel::data {
namespace {

/// Holds the images of gzipped shards. The file has no name, so it goes when the process does.
/// Failures are SystemErrors, or std::system_errors if its folder is full or forbidden.
class SpoolFile {
 public:
  SpoolFile() {
    std::string path;
    const int code = retry(folder_, [&] {
      path = folder_ + "/roundel-XXXXXX";
      file_ = Descriptor(::mkostemp(path.data(), O_CLOEXEC));
      return file_.number() < 0 ? errno : 0;
    });
    check_written(folder_, code);
    ::unlink(path.c_str());
  }

  const std::string& folder() const { return folder_; }
  std::uint64_t size() const { return size_; }

  void append(std::string_view bytes) {
    write_at(file_, folder_, size_, bytes);
    size_ += bytes.size();
  }

  /// Any thread may read once writing is over.
  Bytes read(std::uint64_t offset, std::size_t bytes) const {
    Bytes target(bytes);
    std::size_t done = 0;
    const auto read_rest = [&] {
      while (done < bytes) {
        const ssize_t count =
            ::pread(file_.number(), &target[done], bytes - done, static_cast<off_t>(offset + done));
        if (count <= 0) return count == 0 ? EIO : errno;
        done += static_cast<std::size_t>(count);
      }
      return 0;
    };
    retry(folder_, read_rest, is_any_error);
    return target;
  }

 private:
  /// Prefers /var/tmp to /tmp, which is often held in memory.
  static std::string choose_folder() {
    const char* chosen = std::getenv("TMPDIR");
    if (chosen != nullptr && *chosen != '\0') return chosen;
    return ::access("/var/tmp", W_OK) == 0 ? "/var/tmp" : "/tmp";
  }

  std::string folder_ = choose_folder();
  Descriptor file_;
  std::uint64_t size_ = 0;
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

class WebDataset final : public ImageSet {
 public:
  WebDataset(const std::vector<std::string>& paths, const ReadOptions& options) : files_(paths) {
    catalogue.source = files_.describe();
    for (std::uint32_t shard = 0; shard < files_.count(); ++shard) {
      try {
        add_shard(shard);
      } catch (const std::system_error& error) {
        throw InputError(paths[shard],
                         fmt::format("is gzipped, and cannot be unpacked ({}). Unzip it with "
                                     "gunzip, or set TMPDIR to a folder with room",
                                     error.what()));
      }
    }
    if (std::ranges::none_of(samples_, [](auto& one) { return one.has_image && one.has_label; })) {
      throw InputError(catalogue.source,
                       "holds no WebDataset sample, which is KEY.jpg or KEY.png with KEY.cls. If "
                       "it is an archive of class folders or of CIFAR's files, unpack it");
    }
    if (spool_ && spool_->size() >= 1 << 30) {
      catalogue.notes.push_back(fmt::format(
          "{}: each rank unpacked {} MiB into {}. Shards that are not gzipped are read in place",
          catalogue.source, spool_->size() >> 20, spool_->folder()));
    }
    catalogue.load_class_names(class_list_beside(paths[0]), options.encoding);
  }

  std::string position(std::int64_t index) const override {
    const Sample& sample = samples_[index];
    return fmt::format("{}, sample {}", files_.path(sample.shard),
                       quoted_excerpt(keys_.c_str() + sample.key_start));
  }

  Bytes fetch(std::int64_t index) const override {
    const Sample& sample = samples_[index];
    if (!sample.has_image) throw BadImage("has no .jpg or .png member");
    if (!sample.has_label) throw BadImage("has no .cls member");
    if (sample.is_spooled) return spool_->read(sample.offset, sample.bytes);
    Bytes bytes(sample.bytes);
    files_.open(sample.shard)->read(sample.offset, bytes.data(), bytes.size());
    return bytes;
  }

 private:
  struct Sample {
    std::uint64_t key_start;
    std::uint32_t shard;
    std::uint32_t bytes = 0;
    std::uint64_t offset = 0;
    bool has_label = false;
    bool has_image = false;
    bool has_plain_image = false;  ///< KEY.jpg wins over the likes of KEY.mask.png.
    bool is_spooled = false;
  };

  void add_shard(std::uint32_t shard) {
    const auto file = files_.open(shard);
    TarReader tar(*file);
    // WebDataset expects a sample's members side by side, but tar without --sort scatters them.
    std::unordered_map<std::string, std::size_t> by_key;
    while (const std::optional<TarMember> member = tar.next()) {
      const std::string& name = member->name;
      const bool is_label = has_extension(name, ".cls");
      if (is_metadata_member(name) || (!is_label && !has_image_extension(name))) continue;
      const std::size_t dot = name.find('.', name.rfind('/') + 1);
      const auto [entry, is_new] = by_key.emplace(name.substr(0, dot), samples_.size());
      if (is_new) {
        samples_.push_back({keys_.size(), shard});
        catalogue.labels.push_back(0);
        keys_ += entry->first + '\0';
      }
      if (is_label) {
        add_label(entry->second, tar, *member);
      } else {
        add_image(entry->second, tar, *member, dot == name.rfind('.'));
      }
    }
    if (tar.is_gzipped()) files_.release(shard);
  }

  InputError member_error(const Sample& sample, const TarMember& member,
                          const std::string& cause) const {
    return {fmt::format("{}, member {} at byte {}", files_.path(sample.shard),
                        quoted_excerpt(member.name), member.offset),
            cause};
  }

  void add_label(std::size_t index, TarReader& tar, const TarMember& member) {
    Sample& sample = samples_[index];
    if (sample.has_label) {
      throw member_error(sample, member,
                         "is a second label of its sample, whose key ends at the first dot");
    }
    const std::string text =
        tar.contents({member.name, member.offset, std::min<std::uint64_t>(member.bytes, 256)});
    const auto label = parse_class_file(text);
    if (!label || text.size() < member.bytes) {
      throw member_error(sample, member,
                         fmt::format("holds {}, but labels are whole numbers from 0 to {}",
                                     quoted_excerpt(text), max_classes - 1));
    }
    catalogue.labels[index] = *label;
    sample.has_label = true;
  }

  void add_image(std::size_t index, TarReader& tar, const TarMember& member, bool is_plain) {
    Sample& sample = samples_[index];
    if (is_plain && sample.has_plain_image) {
      throw member_error(sample, member, "is a second image of its sample");
    }
    if (sample.has_image && !is_plain) return;
    if (member.bytes > max_image_bytes) {
      throw member_error(sample, member,
                         fmt::format("claims {} bytes, but the limit for an image is {}",
                                     member.bytes, max_image_bytes));
    }
    sample.bytes = static_cast<std::uint32_t>(member.bytes);
    sample.offset = member.offset;
    sample.has_image = true;
    sample.has_plain_image = is_plain;
    sample.is_spooled = tar.is_gzipped();
    if (!sample.is_spooled) return;
    if (!spool_) spool_ = std::make_unique<SpoolFile>();
    sample.offset = spool_->size();
    spool_->append(tar.contents(member));
  }

  ShardFiles files_;
  std::unique_ptr<SpoolFile> spool_;
  std::vector<Sample> samples_;
  std::string keys_;  ///< It packs the keys, each ending in a zero.
};

}  // namespace

std::unique_ptr<ImageSet> open_webdataset(const std::vector<std::string>& paths,
                                          const ReadOptions& options) {
  return std::make_unique<WebDataset>(paths, options);
}

}  // namespace roundel::data
