// What `roundel run` tells the ranks of a job whose hosts it chooses.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <optional>
#include <string>

namespace roundel {

struct ElasticLaunch {
  static constexpr const char* variable = "ROUNDEL_ELASTIC_LAUNCH";

  unsigned long run = 0;  ///< All launches by one `roundel run` share this random number.
  int number = 0;         ///< It counts those launches from 1.
  int first_ranks = 0;    ///< The first launch had this many ranks.

  /// Returns nothing if the job was started in another way.
  static std::optional<ElasticLaunch> of_this_process() {
    const char* value = std::getenv(variable);
    if (value == nullptr) return std::nullopt;
    ElasticLaunch launch;
    // NOLINTNEXTLINE(cert-err34-c): only assignment() writes the value.
    std::sscanf(value, "%lu.%d.%d", &launch.run, &launch.number, &launch.first_ranks);
    return launch.first_ranks > 0 ? std::optional(launch) : std::nullopt;
  }

  std::string assignment() const {
    return variable + ("=" + std::to_string(run)) + "." + std::to_string(number) + "." +
           std::to_string(first_ranks);
  }

  /// `roundel run` gives a launch up before it makes the next, though ranks of it may still live.
  bool supersedes(const ElasticLaunch& other) const {
    return run == other.run && number > other.number;
  }
};

}  // namespace roundel
