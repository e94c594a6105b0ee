#include "data/vision/record_writer.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstdio>
#include <system_error>

#include "data/formats/recordio.hpp"
#include "data/vision/class_names.hpp"

namespace roundel::data {
namespace {

void expect_written(int code, const std::string& path) {
  if (code != 0) throw std::system_error(code, std::generic_category(), path + ": cannot write");
}

}  // namespace

RecordWriter::RecordWriter(std::string path)
    : path_(std::move(path)), partial_path_(path_ + ".partial") {
  const int code = retry(path_, [&] {
    const int number =
        ::open(partial_path_.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666);
    if (number < 0) return errno;
    partial_ = Descriptor(number);
    return 0;
  });
  expect_written(code, path_);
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
  const std::string stored = frame_record(payload);
  index_ += std::to_string(count_++) + '\t' + std::to_string(bytes_) + '\n';
  bytes_ += stored.size();
  unwritten_ += stored;
  if (unwritten_.size() >= 1 << 20) flush();
}

void RecordWriter::flush() {
  write_at(partial_, path_, bytes_ - unwritten_.size(), unwritten_);
  unwritten_.clear();
}

void RecordWriter::finish(const std::vector<std::string>& class_names) {
  flush();
  // A second fsync() would report success for pages that the first one dropped.
  expect_written(::fsync(partial_.number()) == 0 ? partial_.close() : errno, path_);
  const std::vector<std::string> files = files_of(path_);
  // Records can be read without the other two, but not with those of earlier records.
  for (const std::string& earlier : {files[1], files[2]}) {
    const auto remove = [&] {
      return ::unlink(earlier.c_str()) == 0 || errno == ENOENT ? 0 : errno;
    };
    expect_written(retry(earlier, remove), earlier);
  }
  const auto rename = [&] {
    return std::rename(partial_path_.c_str(), path_.c_str()) == 0 ? 0 : errno;
  };
  expect_written(retry(path_, rename), path_);
  write_atomically(files[1], {index_});
  if (!class_names.empty()) write_atomically(files[2], {class_list_text(class_names)});
}

}  // namespace roundel::data
