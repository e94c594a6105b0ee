// Formatting for messages: ranks, lists, times, sizes and names that users supplied.
#pragma once

#include <fmt/core.h>

#include <cstddef>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/clock.hpp"

namespace roundel {

struct Utf8Character {
  char32_t code = 0;
  std::size_t length = 0;  ///< In bytes; 0 if the text does not start with valid UTF-8.
};
/// Decodes the first character of `text`, which must not be empty.
Utf8Character first_character(std::string_view text);

/// Escapes control characters, line breaks, bidirectional marks and bytes that are not UTF-8, so
/// that a user's name can neither forge a line of a message nor drive the terminal. The functions
/// below escape hosts and items themselves.
std::string escape_controls(std::string_view text);

/// Returns "ranks 0-6" or "rank 7 (node12)". The hosts of several ranks are named only if the job
/// has other hosts too. `hosts` has an entry for each rank of the job.
std::string describe_ranks(std::vector<int> ranks, const std::vector<std::string>& hosts);

/// Returns each distinct value with the ranks that have it, in the order of their lowest ranks.
std::vector<std::pair<std::string, std::vector<int>>> group_ranks(
    const std::vector<std::string>& value_of_rank);

/// Returns "4 on ranks 0-1, 5 on rank 2 (node12)", or nothing if all ranks have the same value.
/// Ranks with an empty value are left out.
std::string describe_differences(const std::vector<std::string>& value_of_rank,
                                 const std::vector<std::string>& hosts);

/// Returns the first problem that is not empty, and names the ranks that have it unless all do.
std::string describe_first_problem(const std::vector<std::string>& problem_of_rank,
                                   const std::vector<std::string>& hosts);

/// Lists the first `max_items` items, and says how many more there are.
std::string describe_list(const std::vector<std::string>& items, std::size_t max_items = 8,
                          const char* separator = ", ");

std::string describe_duration(Duration duration);
/// Returns "waited 60 s " and the purpose, in whole seconds or minutes.
std::string describe_wait(double seconds, const std::string& purpose);

/// This is inline, so that the runtime needs no object file of this folder.
inline std::string describe_bytes(std::size_t bytes) {
  if (bytes < 1024) return fmt::format("{} bytes", bytes);
  const double kibibytes = static_cast<double>(bytes) / 1024;
  return kibibytes < 1024 ? fmt::format("{:.0f} KiB", kibibytes)
                          : fmt::format("{:.1f} MiB", kibibytes / 1024);
}

}  // namespace roundel
