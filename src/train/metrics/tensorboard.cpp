#include "train/metrics/tensorboard.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <bit>
#include <chrono>
#include <filesystem>
#include <string_view>
#include <system_error>

#include "train/metrics/output_files.hpp"

namespace roundel::train {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view events_prefix = "events.out.tfevents.";
constexpr std::string_view events_suffix = ".roundel";

/// A Protocol Buffers key is the field's number times 8, plus its wire type.
enum EventKey : char {
  event_wall_time = 1 * 8 + 1,
  event_step = 2 * 8 + 0,
  event_file_version = 3 * 8 + 2,
  event_summary = 5 * 8 + 2,
  event_session_log = 7 * 8 + 2,
  summary_value = 1 * 8 + 2,
  value_tag = 1 * 8 + 2,
  value_simple = 2 * 8 + 5,
  session_status = 1 * 8 + 0,
};

template <class Number>
std::string fixed_width(Number number) {
  return {reinterpret_cast<const char*>(&number), sizeof number};
}

std::string varint(std::uint64_t number) {
  std::string bytes;
  for (; number >= 0x80; number >>= 7) bytes += static_cast<char>(number | 0x80);
  return bytes + static_cast<char>(number);
}

std::string field(char key, const std::string& bytes) {
  return key + (key % 8 == 2 ? varint(bytes.size()) : "") + bytes;
}

/// Computes the masked CRC-32C that TFRecords use. zlib has only the other polynomial.
std::string masked_crc(std::string_view bytes) {
  std::uint32_t crc = ~0U;
  for (const char byte : bytes) {
    crc ^= static_cast<unsigned char>(byte);
    for (int bit = 0; bit < 8; ++bit) crc = (crc >> 1) ^ ((crc & 1) != 0 ? 0x82F63B78U : 0);
  }
  return fixed_width<std::uint32_t>(std::rotr(~crc, 15) + 0xA282EAD8U);
}

double unix_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

void remove_earlier_events(const std::string& folder) {
  for (const std::string& name : data::list_folder(folder).files) {
    if (name.starts_with(events_prefix) && name.ends_with(events_suffix)) {
      remove_output(std::filesystem::path(folder) / name);
    }
  }
}

}  // namespace

// A running TensorBoard never rereads a file, so each job's file has a new name. The event that
// starts a session makes TensorBoard drop what it has read from the earlier files.
EventFile::EventFile(const std::string& folder)
    : path_(fmt::format("{}/{}{:.6f}{}", folder, events_prefix, unix_seconds(), events_suffix)) {
  remove_earlier_events(folder);
  file_ = open_output(path_, O_WRONLY | O_CREAT | O_EXCL);
  const std::string now = field(event_wall_time, fixed_width(unix_seconds()));
  constexpr int session_start = 1;
  add_record(now + field(event_file_version, "brain.Event:2"));
  add_record(now + field(event_session_log, field(session_status, varint(session_start))));
}

void EventFile::add(std::int64_t step, double seconds_ago, const Scalars& scalars) {
  std::string summary;
  for (const auto& [tag, value] : scalars) {
    summary +=
        field(summary_value, field(value_tag, tag) + field(value_simple, fixed_width(value)));
  }
  add_record(field(event_wall_time, fixed_width(unix_seconds() - seconds_ago)) +
             field(event_step, varint(step)) + field(event_summary, summary));
}

void EventFile::flush() {
  while (!unwritten_.empty()) {
    const ssize_t written = ::write(file_.number(), unwritten_.data(), unwritten_.size());
    if (written > 0) unwritten_.erase(0, written);
    if (written < 0 && errno != EINTR) {
      throw std::system_error(errno, std::generic_category(), "cannot write " + path_);
    }
  }
}

void EventFile::add_record(const std::string& event) {
  const std::string length = fixed_width<std::uint64_t>(event.size());
  unwritten_.append(length).append(masked_crc(length)).append(event).append(masked_crc(event));
}

}  // namespace roundel::train
