// Puts the answers to a roll call into words. `hosts` and `answers` are by rank.
#pragma once

#include <string>
#include <vector>

namespace roundel {

/// The hosts on which every rank is silent.
std::vector<std::string> find_lost_hosts(const std::vector<int>& silent_ranks,
                                         const std::vector<std::string>& hosts);

/// A sentence on what may have silenced those ranks, as rank `me` sees it.
std::string explain_silence(const std::vector<int>& silent_ranks, int me,
                            const std::vector<std::string>& hosts);

/// One indented line for each different answer, with the ranks that gave it, up to a few lines
/// however large the job. Those that fewest ranks gave come first, as they point to the fault.
std::string describe_answers(const std::vector<std::string>& answers,
                             const std::vector<std::string>& hosts);

}  // namespace roundel
