// Wording shared by the library's messages.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/clock.hpp"

namespace roundel {

struct Utf8Character {
  char32_t code = 0;
  std::size_t length = 0;  ///< In bytes; 0 if the text does not start with valid UTF-8.
};
/// `text` is not empty.
Utf8Character first_character(std::string_view text);

/// Spells out control characters, line breaks, marks that reorder a line and bytes that are not
/// UTF-8, so that a user's name can neither forge a line of a message nor drive the terminal.
/// The functions below do this to hosts and items themselves.
std::string escape_controls(std::string_view text);

/// "ranks 0-6", or "rank 7 (node12)". Hosts are named for one rank, or for several when they are
/// a proper part of a job on many hosts. `hosts` has an entry for each rank of the job.
std::string describe_ranks(std::vector<int> ranks, const std::vector<std::string>& hosts);

/// "4 on ranks 0-1, 5 on rank 2 (node12)", from each rank's value; empty if all are equal.
/// Ranks with an empty value are left out.
std::string describe_differences(const std::vector<std::string>& value_of_rank,
                                 const std::vector<std::string>& hosts);

/// The first of the ranks' problems, with the ranks that have it unless all do; empty if none has.
std::string describe_first_problem(const std::vector<std::string>& problem_of_rank,
                                   const std::vector<std::string>& hosts);

/// The first `most` items, then how many more there are.
std::string describe_list(const std::vector<std::string>& items, std::size_t most = 8,
                          const char* separator = ", ");

std::string describe_duration(Duration duration);
std::string describe_bytes(std::size_t bytes);

}  // namespace roundel
