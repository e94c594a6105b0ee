// Gathers batches on threads of its own, ahead of their use. One thread may call next().
#pragma once

#include <array>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstddef>
#include <cstdint>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "data/loader/dataset.hpp"

namespace roundel::data {

struct SkippedSample {
  std::int64_t index;
  std::string message;  ///< Names the file, the position and the cause.
};

struct Batch {
  std::vector<std::int64_t> indices;  ///< One for each sample. There may be none.
  std::vector<std::int32_t> labels;
  std::vector<std::byte> samples;
  std::vector<SkippedSample> skipped;  ///< Chosen but corrupt, and so not among the above.
};

struct PrefetchOptions {
  int threads = 1;  ///< The batches do not depend on it.
  /// The augmentation key of batch `number`, which the Prefetcher mixes with each sample's index.
  /// Called after the Chooser. Without a function or a key, samples are not augmented.
  std::function<std::optional<std::uint64_t>(std::int64_t number)> augmentation_key = {};
};

/// How many threads should read `dataset` on a rank that has `cores` to itself.
int prefetch_threads(const Dataset& dataset, int cores, bool computes_on_gpu);

class Prefetcher {
 public:
  /// Appends the samples of batch `number` to an empty list. Called in order, by one of the
  /// Prefetcher's threads at a time.
  using Chooser = std::function<void(std::int64_t number, std::vector<std::int64_t>& indices)>;

  /// Prepares `batches` batches of at most `capacity` samples.
  Prefetcher(const Dataset& dataset, int capacity, std::int64_t batches, Chooser choose,
             PrefetchOptions options = {});
  ~Prefetcher();

  /// The next batch, valid until the next call. Rethrows the error that kept it from being read.
  const Batch& next();
  /// Whether next() would then return at once.
  bool ready_within(std::chrono::milliseconds limit);

  /// Ends the reading, after which next() must not be called. Returns false if a thread is still
  /// inside a read after `limit`; the destructor would wait for it.
  bool stop_within(std::chrono::milliseconds limit);

 private:
  static constexpr std::int64_t depth = 6;

  struct Slot {
    Batch batch;
    std::optional<std::uint64_t> key;
    std::vector<std::string> faults;  ///< For each chosen sample; empty if it was read.
    int unfinished_parts = 0;
    bool ready = false;
    std::exception_ptr error;
  };
  /// A batch has as many parts as there are threads, so that all work on the one needed first.
  struct Part {
    Slot* slot;
    int number;
  };

  void work();
  std::optional<Part> claim();
  void plan(std::int64_t number, Slot& slot) const;
  void read(const Part& part) const;
  void leave_out_corrupt(Slot& slot) const;
  void stop();

  const Dataset& dataset_;
  std::size_t sample_bytes_;
  std::int64_t batches_;
  Chooser choose_;
  PrefetchOptions options_;
  std::array<Slot, depth> ring_;

  std::mutex claiming_;  ///< Apart from mutex_, so that a slow Chooser does not hold up next().
  std::int64_t claimed_parts_ = 0;

  std::mutex mutex_;
  std::condition_variable filled_;
  std::condition_variable freed_;
  std::int64_t planned_ = 0;
  std::int64_t taken_ = 0;
  std::atomic<bool> stopping_{false};
  bool has_failed_ = false;  ///< No batch after one that failed is ever taken, so none is read.
  int ended_threads_ = 0;
  std::vector<std::thread> threads_;
};

}  // namespace roundel::data
