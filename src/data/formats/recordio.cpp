// A part is the magic number, a word with its kind in the top 3 bits and its length in the rest,
// the bytes, and zeros up to a multiple of 4. A writer splits a record where the magic number
// occurs at a multiple of 4 and drops it, so a reader puts it back between the parts.
#include "data/formats/recordio.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cerrno>
#include <cstring>

#include "data/formats/text_file.hpp"

namespace roundel::data {
namespace {

static_assert(std::endian::native == std::endian::little);

enum PartKind : std::uint8_t { whole_record, first_part, middle_part, last_part };
constexpr int part_length_bits = 29;
constexpr std::uint64_t part_header_bytes = 8;

void append_part(std::string& stored, PartKind kind, std::string_view bytes) {
  const auto word =
      static_cast<std::uint32_t>(std::uint64_t{kind} << part_length_bits | bytes.size());
  stored += record_magic;
  stored.append(reinterpret_cast<const char*>(&word), sizeof word);
  stored += bytes;
  stored.append(-bytes.size() % 4, '\0');
}

Record join_parts(auto& file, std::uint64_t offset, std::uint64_t wanted) {
  const auto fault = [&](const std::string& cause) {
    return InputError(file.path(), fmt::format("the record at byte {} {}", offset, cause));
  };
  Record record{.payload = {}, .bytes = 0, .end = offset};
  for (bool first = true;; first = false) {
    if (record.end + part_header_bytes > file.size()) {
      throw fault(fmt::format("is truncated: the file ends at byte {}", file.size()));
    }
    char header[part_header_bytes];
    file.read(record.end, header, sizeof header);
    std::uint32_t word = 0;
    std::memcpy(&word, header + record_magic.size(), sizeof word);
    const std::uint32_t kind = word >> part_length_bits;
    const std::uint64_t length = word & ((1U << part_length_bits) - 1);
    if (std::string_view(header, record_magic.size()) != record_magic) {
      throw fault(
          fmt::format("is damaged: byte {} does not start RecordIO's magic number", record.end));
    }
    if (kind > last_part || first != (kind <= first_part)) {
      throw fault(fmt::format("is damaged: its part at byte {} is out of order", record.end));
    }
    const std::uint64_t start = record.end + part_header_bytes;
    if (start + length > file.size()) {
      throw fault(
          fmt::format("is truncated: it claims {} bytes, but the file ends after {} of them",
                      length, file.size() - start));
    }
    const auto room = [&] { return wanted - record.payload.size(); };
    if (!first) {
      const std::string_view restored = record_magic.substr(0, room());
      record.payload.insert(record.payload.end(), restored.begin(), restored.end());
      record.bytes += record_magic.size();
    }
    record.bytes += length;
    if (record.bytes > max_record_bytes) {
      throw fault(
          fmt::format("claims {} bytes, but the limit is {}", record.bytes, max_record_bytes));
    }
    const std::size_t kept = record.payload.size();
    record.payload.resize(kept + std::min(length, room()));
    file.read(start, record.payload.data() + kept, record.payload.size() - kept);
    record.end = start + (length + 3) / 4 * 4;
    if (kind == whole_record || kind == last_part) return record;
  }
}

}  // namespace

Record read_record(const InputFile& file, std::uint64_t offset, std::uint64_t wanted) {
  return join_parts(file, offset, wanted);
}

Record read_record(BlockReader& file, std::uint64_t offset, std::uint64_t wanted) {
  return join_parts(file, offset, wanted);
}

std::string encode_record(std::string_view payload) {
  std::string stored;
  std::size_t start = 0;
  for (std::size_t at = payload.find(record_magic); at != std::string_view::npos;
       at = payload.find(record_magic, at + 1)) {
    if (at % 4 != 0) continue;
    append_part(stored, start == 0 ? first_part : middle_part, payload.substr(start, at - start));
    start = at + record_magic.size();
  }
  append_part(stored, start == 0 ? whole_record : last_part, payload.substr(start));
  return stored;
}

std::vector<std::uint64_t> read_record_index(const std::string& path, const InputFile& records) {
  const auto fault = [&](const std::string& cause) {
    return InputError(path, fmt::format("{}. Without this file, every record of {} is read", cause,
                                        records.path()));
  };
  // The limit is generous: a line is never much longer than the shortest record, even in UTF-16.
  const std::string text = read_text(path, 4 * records.size() + (1 << 20));
  std::vector<std::uint64_t> offsets;
  std::string_view rest = text;
  for (std::int64_t number = 1; !rest.empty(); ++number) {
    const std::string_view line = trimmed(take_line(rest));
    if (line.empty()) continue;
    // MXNet allows keys of any type, and nothing here needs them.
    std::string_view field = line.substr(std::min(line.find_first_of("\t ,;"), line.size()));
    field.remove_prefix(std::min(field.find_first_not_of("\t ,;"), field.size()));
    const auto offset =
        to_number<std::uint64_t>(field.substr(0, field.find_last_not_of("\t ,;") + 1));
    if (!offset) {
      throw fault(fmt::format("line {} is {}, but must be a key, a tab and a byte offset", number,
                              quoted_excerpt(line)));
    }
    if (*offset >= records.size()) {
      throw InputError(path, fmt::format("line {} lists byte {}, but {} has only {} bytes: it is "
                                         "truncated, or this is the index of another file",
                                         number, *offset, records.path(), records.size()));
    }
    offsets.push_back(*offset);
  }
  if (offsets.empty()) throw fault("lists no records");
  return offsets;
}

RecordWriter::RecordWriter(std::string path)
    : path_(std::move(path)), partial_path_(path_ + ".partial") {
  const int code = retry(path_, [&] {
    partial_ =
        Descriptor(::open(partial_path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
    return partial_.number() < 0 ? errno : 0;
  });
  check_written(path_, code);
}

RecordWriter::~RecordWriter() { ::unlink(partial_path_.c_str()); }

std::vector<std::string> RecordWriter::files_of(const std::string& path) {
  const std::string stem = path.substr(0, path.rfind('.'));
  return {path, stem + ".idx", stem + ".classes"};
}

void RecordWriter::add(std::int32_t label, ByteView image) {
  const ImageRecordHeader header{0, static_cast<float>(label), static_cast<std::uint64_t>(count_),
                                 0};
  std::string payload(reinterpret_cast<const char*>(&header), sizeof header);
  payload.append(image.begin(), image.end());
  const std::string stored = encode_record(payload);
  index_ += std::to_string(count_++) + '\t' + std::to_string(bytes_) + '\n';
  bytes_ += stored.size();
  unwritten_ += stored;
  if (unwritten_.size() >= 1 << 20) flush();
}

void RecordWriter::flush() {
  write_at(partial_, path_, bytes_ - unwritten_.size(), unwritten_);
  unwritten_.clear();
}

void RecordWriter::finish(std::string_view class_list) {
  flush();
  // This is not retried: a second fsync() would report success for pages that the first dropped.
  check_written(path_, ::fsync(partial_.number()) == 0 ? partial_.close() : errno);
  const std::vector<std::string> files = files_of(path_);
  // Remove the old index and class list first, so that a crash cannot pair them with new records.
  for (const std::string& earlier : {files[1], files[2]}) {
    check_written(earlier, retry_fs(earlier, [&](auto& error) { fs::remove(earlier, error); }));
  }
  check_written(path_,
                retry_fs(path_, [&](auto& error) { fs::rename(partial_path_, path_, error); }));
  write_atomically(files[1], {index_});
  if (!class_list.empty()) write_atomically(files[2], {class_list});
}

}  // namespace roundel::data
