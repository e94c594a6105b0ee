// Shows the progress of the first pass over a data set. Readers count with a ScanProgress, which
// prints nothing unless the program has made a ScanProgressDisplay on the same thread.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <string>

namespace roundel::data {

/// While it lives, the scans of its thread that outlast `delay` are shown. Make one on rank 0 only.
class ScanProgressDisplay {
 public:
  /// With `in_place` the line replaces the last one on a terminal, and an empty line erases it.
  using Print = std::function<void(const std::string& line, bool in_place)>;

  /// Prints on standard error.
  ScanProgressDisplay();
  /// `terminal_columns` is 0 unless the output is a terminal.
  ScanProgressDisplay(Print print, int terminal_columns,
                      std::chrono::milliseconds delay = std::chrono::seconds(2));
  ScanProgressDisplay(const ScanProgressDisplay&) = delete;
  ScanProgressDisplay& operator=(const ScanProgressDisplay&) = delete;
  ~ScanProgressDisplay();

 private:
  friend class ScanProgress;

  Print print_;
  int terminal_columns_;
  std::chrono::milliseconds delay_;
  std::chrono::steady_clock::time_point next_line_{};
  ScanProgressDisplay* outer_;
};

/// Gives lines such as "indexing train.rec: 52,000 records, 40%".
class ScanProgress {
 public:
  /// `action` is like "indexing", and `unit` like "record".
  ScanProgress(const char* action, std::string subject, const char* unit);
  ScanProgress(const ScanProgress&) = delete;
  ScanProgress& operator=(const ScanProgress&) = delete;
  ~ScanProgress() { erase(); }

  /// Counts one unit. `share` says how much of the scan is done, from 0 to 1, if that is known.
  void advance(double share = -1);
  /// Clears the terminal's line, so that something else can be printed.
  void erase();

 private:
  ScanProgressDisplay* display_;
  const char* action_;
  std::string subject_;
  const char* unit_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
  std::int64_t count_ = 0;
  bool is_drawn_ = false;
};

/// Returns `done` over `total`, for ScanProgress::advance().
inline double share_of(auto done, auto total) {
  return static_cast<double>(done) / static_cast<double>(total);
}

}  // namespace roundel::data
