#include "train/launch/time_limit.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "roundel/train/input_error.hpp"

namespace roundel::train {
namespace {

using Seconds = std::chrono::duration<double>;

const auto process_start = std::chrono::steady_clock::now();

/// Still fits the clock's count of nanoseconds.
constexpr double longest_limit = 100 * 365 * 86400.0;

/// Slurm also reads A:B as minutes and seconds, which is too easily meant as hours and minutes.
std::optional<double> parse_clock_time(const std::string& text) {
  if (text.find_first_not_of("0123456789:-") != std::string::npos) return std::nullopt;
  const std::string full = text.find('-') == std::string::npos ? "0-" + text : text;
  int days = 0, hours = 0, minutes = 0, seconds = 0;
  char extra = 0;
  const int found =
      std::sscanf(full.c_str(), "%6d-%6d:%2d:%2d%c", &days, &hours, &minutes, &seconds, &extra);
  if (found != 4 || std::min({days, hours, minutes, seconds}) < 0) return std::nullopt;
  return ((days * 24.0 + hours) * 60 + minutes) * 60 + seconds;
}

std::optional<double> parse_time_with_unit(const std::string& text) {
  const std::map<std::string, double> units{{"", 1},     {"s", 1},    {"m", 60},
                                            {"min", 60}, {"h", 3600}, {"d", 86400}};
  double number = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = units.find(rest);
  if (error != std::errc() || unit == units.end()) return std::nullopt;
  return number * unit->second;
}

/// Seconds from now. Slurm sets the variable from 23.02 on, and our templates do before that.
std::optional<double> slurm_time_left() {
  const char* variable = "SLURM_JOB_END_TIME";
  const char* value = std::getenv(variable);
  if (value == nullptr || *value == '\0') return std::nullopt;
  const std::string_view text = value;
  std::int64_t end = 0;
  const auto [rest, error] = std::from_chars(text.data(), text.data() + text.size(), end);
  if (error != std::errc() || *rest != '\0') {
    throw data::InputError(variable, fmt::format("'{}' is not a Unix time in seconds", text));
  }
  const Seconds now = std::chrono::system_clock::now().time_since_epoch();
  return std::min(static_cast<double>(end) - now.count(), longest_limit);
}

Deadline deadline_after(std::chrono::steady_clock::time_point start, double seconds,
                        bool from_slurm) {
  const Seconds usable(seconds - std::clamp(seconds / 20, 1.0, 30.0));
  return {start + std::chrono::duration_cast<std::chrono::nanoseconds>(usable), from_slurm};
}

}  // namespace

std::optional<double> parse_seconds(const std::string& text) {
  const std::optional<double> seconds =
      text.find(':') == std::string::npos ? parse_time_with_unit(text) : parse_clock_time(text);
  return seconds && *seconds > 0 && *seconds <= longest_limit ? seconds : std::nullopt;
}

bool Deadline::is_within(double seconds) const {
  return Seconds(time - std::chrono::steady_clock::now()).count() <= seconds;
}

std::optional<Deadline> find_deadline(std::optional<double> time_limit,
                                      const std::function<void(const std::string&)>& warn) {
  std::optional<Deadline> deadline;
  if (time_limit) deadline = deadline_after(process_start, *time_limit, false);
  const std::optional<double> left = slurm_time_left();
  if (!left) return deadline;
  if (*left <= 0) {
    // The variable is not renewed when a running job is given more time.
    warn("SLURM_JOB_END_TIME has passed and the job still runs, so it is ignored");
    return deadline;
  }
  const Deadline slurms = deadline_after(std::chrono::steady_clock::now(), *left, true);
  return deadline && deadline->time < slurms.time ? *deadline : slurms;
}

}  // namespace roundel::train
