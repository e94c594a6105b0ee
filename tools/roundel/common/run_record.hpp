// What a run has left in its folder, whether it finished or not, and whichever release wrote it.
#pragma once

#include <array>
#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace roundel::tool {

/// A figure that is null or missing.
constexpr double absent = std::numeric_limits<double>::quiet_NaN();

constexpr std::array phase_names{"data", "compute", "exchange", "wait", "update"};
enum Phase : std::size_t { data_phase, compute_phase, exchange_phase, wait_phase, update_phase };

/// Milliseconds of a step, by Phase.
using Split = std::array<double, phase_names.size()>;
double total_of(const Split& split);

struct RankSplit {
  int rank = 0;
  std::string host;
  Split split{};
};

struct ReadyBucket {
  double bytes = 0;     ///< On the wire.
  double ready_ms = 0;  ///< Since the step's compute began.
};

/// A line of metrics.jsonl, or the same figures in summary.json.
struct Measurement {
  double step = absent;
  double seconds = absent;
  double samples_per_s = absent;
  double rate = absent;
  double train_loss = absent;
  double train_accuracy = absent;
  double val_loss = absent;
  double val_accuracy = absent;
};

struct RunSummary {
  Measurement last;
  int ranks = 1;
  int nodes = 1;
  double global_batch = absent;
  double resumed_from = absent;
  double peak_rss_mib = absent;
  double exchanged_bytes = absent;
  std::optional<Split> median_split;  ///< Of rank 0.
  std::vector<RankSplit> by_rank;     ///< Means.
  std::vector<ReadyBucket> buckets;
  std::string limit, verdict;    ///< Of the speed.
  std::string learning_warning;  ///< Empty unless train found that the model had not learnt.

  /// Over all ranks, or else `median_split`.
  std::optional<Split> mean_split() const;
};

struct RunRecord {
  std::string folder;
  std::optional<RunSummary> summary;  ///< None if the run has not finished.
  /// The summary's under their names, and the newest checkpoint's under their flags.
  std::map<std::string, std::string> settings;
  bool has_flags = false;
  std::vector<Measurement> steps, epochs;
  std::vector<std::string> notes;  ///< What is missing or was left out, in sentences.

  /// Throws InputError if there is no summary.
  const RunSummary& finished() const;
  /// Empty if it is not known.
  std::string setting(const std::string& name) const;
  /// The summary's figures, or else the latest of each.
  Measurement latest() const;
};

/// Throws InputError, naming the file and the cause.
RunRecord read_run(const std::string& folder);

}  // namespace roundel::tool
