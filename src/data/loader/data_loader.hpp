// The DataLoader, whose worker threads read batches ahead of the training step. Batches arrive in
// order and do not depend on the number of workers. One thread may call next().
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
  std::string message;  ///< It names the file, the position and the cause.
};

struct Batch {
  std::vector<std::int64_t> indices;  ///< There is one for each sample, and there may be none.
  std::vector<std::int32_t> labels;
  std::vector<std::byte> samples;
  std::vector<SkippedSample> skipped;  ///< These were corrupt, and are not among the above.
  std::vector<float> targets = {};     ///< Each sample has the data set's target_count().
};

struct PrefetchOptions {
  int threads = 1;
  /// Returns the augmentation key of batch `number`, which the loader mixes with each sample's
  /// index. It is called after the BatchSampler. Without a key, samples are not augmented.
  std::function<std::optional<std::uint64_t>(std::int64_t number)> augmentation_key = {};
};

/// Returns how many workers should read `dataset` on a rank that has `cores` to itself.
int prefetch_threads(const Dataset& dataset, int cores, bool computes_on_gpu);

class Prefetcher {
 public:
  /// Appends the sample indices of batch `number` to an empty list. The workers call it in order,
  /// and one at a time.
  using BatchSampler = std::function<void(std::int64_t number, std::vector<std::int64_t>& indices)>;

  /// Prepares `batches` batches of at most `capacity` samples.
  Prefetcher(const Dataset& dataset, int capacity, std::int64_t batches, BatchSampler sampler,
             PrefetchOptions options = {});
  ~Prefetcher();

  /// Returns the next batch, which is valid until the next call, or rethrows the error of its read.
  const Batch& next();
  /// Waits up to `limit`, and returns whether next() would return at once.
  bool ready_within(std::chrono::milliseconds limit);

  /// Ends the reading, after which next() must not be called. Returns false if a thread is still
  /// inside a read after `limit`; the destructor would wait for it.
  bool stop_within(std::chrono::milliseconds limit);

 private:
  static constexpr std::int64_t prefetch_depth = 6;

  struct Slot {
    Batch batch;
    std::optional<std::uint64_t> key;
    std::vector<std::string> errors;  ///< A sample's entry is empty if it was read.
    int unfinished_tasks = 0;
    bool ready = false;
    std::exception_ptr error;
  };
  /// Each batch is split into one task for each worker, so that the next batch is ready soonest.
  struct Task {
    Slot* slot;
    int number;
  };

  void work();
  std::optional<Task> claim();
  void plan(std::int64_t number, Slot& slot) const;
  void read(const Task& task) const;
  void drop_corrupt_samples(Slot& slot) const;
  void stop();

  const Dataset& dataset_;
  std::size_t sample_bytes_;
  std::int64_t batches_;
  BatchSampler sampler_;
  PrefetchOptions options_;
  std::array<Slot, prefetch_depth> ring_;

  /// This is separate from mutex_, so that a slow BatchSampler does not hold up next().
  std::mutex claiming_;
  std::int64_t claimed_tasks_ = 0;

  std::mutex mutex_;
  std::condition_variable filled_;
  std::condition_variable freed_;
  std::int64_t planned_ = 0;
  std::int64_t taken_ = 0;
  std::atomic<bool> stopping_{false};
  bool has_failed_ = false;  ///< Batches after a failed one are never taken, or read.
  int ended_threads_ = 0;
  std::vector<std::thread> threads_;
};

/// Takes `count` samples from `first` on, in batches of `batch`.
Prefetcher::BatchSampler in_order(std::int64_t first, std::int64_t count, std::int64_t batch);

}  // namespace roundel::data
