#include "data/formats/scan_progress.hpp"

#include <fmt/core.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <utility>

#include "base/counts.hpp"
#include "data/formats/strings.hpp"

namespace roundel::data {
namespace {

thread_local ScanProgressDisplay* current_display = nullptr;

int standard_error_columns() {
  const char* kind = std::getenv("TERM");
  winsize size{};
  if (kind == nullptr || std::string_view(kind) == "dumb" ||
      ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) != 0) {
    return 0;
  }
  return size.ws_col > 0 ? size.ws_col : 80;
}

void print_on_standard_error(const std::string& line, bool in_place) {
  std::fputs((in_place ? "\r\x1b[K" + line : line + "\n").c_str(), stderr);
}

/// Keeps the end of a line, since one that wraps cannot be replaced. No character takes more
/// columns than bytes.
std::string last_bytes(std::string_view line, std::size_t bytes) {
  while (line.size() > bytes) take_character(line);
  return std::string(line);
}

}  // namespace

ScanProgressDisplay::ScanProgressDisplay()
    : ScanProgressDisplay(print_on_standard_error, standard_error_columns()) {}

ScanProgressDisplay::ScanProgressDisplay(Print print, int terminal_columns,
                                         std::chrono::milliseconds delay)
    : print_(std::move(print)),
      terminal_columns_(terminal_columns),
      delay_(delay),
      outer_(std::exchange(current_display, this)) {}

ScanProgressDisplay::~ScanProgressDisplay() { current_display = outer_; }

ScanProgress::ScanProgress(const char* action, std::string subject, const char* unit)
    : display_(current_display), action_(action), subject_(std::move(subject)), unit_(unit) {}

void ScanProgress::advance(double share) {
  ++count_;
  if (display_ == nullptr) return;
  const auto now = std::chrono::steady_clock::now();
  if (now < start_ + display_->delay_ || now < display_->next_line_) return;
  const int columns = display_->terminal_columns_;
  is_drawn_ = columns > 0;
  display_->next_line_ = now + (is_drawn_ ? display_->delay_ / 10 : display_->delay_ * 5);
  std::string line =
      fmt::format("{} {}: {}", action_, escape_controls(subject_), counted(count_, unit_));
  if (share >= 0) line += fmt::format(", {}%", static_cast<int>(100 * share));
  display_->print_(is_drawn_ ? last_bytes(line, columns - 1) : line, is_drawn_);
}

void ScanProgress::erase() {
  if (std::exchange(is_drawn_, false)) display_->print_("", true);
}

}  // namespace roundel::data
