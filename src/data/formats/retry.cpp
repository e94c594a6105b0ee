#include "data/formats/retry.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <optional>
#include <system_error>
#include <thread>

#include "data/formats/text_file.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {
namespace {

constexpr const char* retry_variable = "ROUNDEL_FILE_RETRY";
constexpr double default_retry_seconds = 10;

using Seconds = std::chrono::duration<double>;

/// Returns nothing if the variable is malformed.
std::optional<double> retry_seconds() {
  const char* text = std::getenv(retry_variable);
  if (text == nullptr || *text == '\0') return default_retry_seconds;
  const std::optional<double> seconds = to_number<double>(text);
  return seconds && *seconds >= 0 ? seconds : std::nullopt;
}

}  // namespace

bool is_system_fault(int code) {
  constexpr int faults[] = {
      EIO,         ESTALE,       ETIMEDOUT,  ENOMEM,       EMFILE,    ENFILE,       EAGAIN,
      EINTR,       EBUSY,        ENOBUFS,    ENODEV,       EREMOTEIO, EUCLEAN,      EBADMSG,
      ECOMM,       ENOLINK,      ENOTCONN,   ESHUTDOWN,    EHOSTDOWN, EHOSTUNREACH, ENETDOWN,
      ENETUNREACH, ECONNREFUSED, ECONNRESET, ECONNABORTED, ENETRESET, EKEYEXPIRED};
  return std::ranges::find(faults, code) != std::end(faults);
}

bool is_out_of_room(int code) { return code == ENOSPC || code == EDQUOT; }

bool is_read_fault(int code) { return is_system_fault(code) || is_out_of_room(code); }

bool is_read_fault_or_missing(int code) { return code == ENOENT || is_read_fault(code); }

void check_retry_setting() {
  if (retry_seconds()) return;
  throw InputError(retry_variable, "is " + quoted_excerpt(std::getenv(retry_variable)) +
                                       ", but must be a number of seconds, such as 10");
}

bool Backoff::pause() {
  const auto now = std::chrono::steady_clock::now();
  if (pauses_ == 0) start_ = now;
  // A malformed setting is refused at start-up. Here an InputError would blame a sound file.
  const Seconds left = Seconds(retry_seconds().value_or(default_retry_seconds)) - (now - start_);
  if (left.count() <= 0) return false;
  std::this_thread::sleep_for(std::min(left, Seconds(0.01 * (1 << std::min(pauses_++, 6)))));
  return true;
}

void Backoff::give_up(const std::string& path, int code) const {
  throw SystemError(
      path,
      fmt::format("{}, after {} attempts in {} s ({})", std::generic_category().message(code),
                  pauses_ + 1, retry_seconds().value_or(default_retry_seconds), retry_variable));
}

}  // namespace roundel::data
