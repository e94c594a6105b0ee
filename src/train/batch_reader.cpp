#include "train/batch_reader.hpp"

#include <utility>

#include "train/launch/console.hpp"
#include "train/launch/job_end.hpp"

namespace roundel::train {
namespace {

/// A read that takes this long counts as stalled when the job wants to end.
constexpr std::chrono::seconds stalled_read{5};

}  // namespace

void BatchReader::start(const data::Dataset& dataset, std::unique_ptr<data::Prefetcher> loader) {
  path_ = dataset.source();
  loader_ = std::move(loader);
}

const data::Batch* BatchReader::next(const Condition& wants_stop) {
  if (has_failed()) return nullptr;
  try {
    if (wait(wants_stop)) {
      const data::Batch& batch = loader_->next();
      warn_of_corrupt_samples(batch);
      return &batch;
    }
    is_unreachable_ = true;
  } catch (const data::InputError&) {
    error_ = std::current_exception();
  } catch (const data::SystemError&) {
    error_ = std::current_exception();
    is_unreachable_ = true;
  } catch (const std::exception& error) {  // A program's own data set may throw anything.
    error_ = std::make_exception_ptr(data::SystemError(path_, error.what()));
  }
  return nullptr;
}

// The wait is counted in ticks, so the time for which the process is suspended does not count.
bool BatchReader::wait(const Condition& wants_stop) {
  constexpr std::chrono::milliseconds tick{100};
  const FileWaitLimits limits(context_.options());
  bool warned = false;
  for (std::chrono::duration<double> waited = tick; !loader_->ready_within(tick); waited += tick) {
    if (waited >= stalled_read && wants_stop()) return false;
    if (waited.count() >= limits.timeout) {
      throw data::SystemError(
          path_, "gave up (ROUNDEL_TIMEOUT): " + describe_wait(waited.count(), "for a batch"));
    }
    if (waited.count() >= limits.warning && !std::exchange(warned, true)) {
      warn(context_, describe_wait(waited.count(), "for a batch of " + path_));
    }
  }
  return true;
}

void BatchReader::warn_of_corrupt_samples(const data::Batch& batch) {
  constexpr std::size_t max_named = 100;
  for (const data::SkippedSample& sample : batch.skipped) {
    if (named_.size() == max_named || !named_.insert(sample.message).second) continue;
    std::string message = "skipping a corrupt sample: " + sample.message;
    if (named_.size() == 1) {
      message += ". Keep such a file or replace it: --resume refuses data that lacks a sample";
    }
    warn(context_, message + (named_.size() == max_named ? ". Any more are only counted" : ""));
  }
}

void BatchReader::rethrow_error() const {
  if (error_) std::rethrow_exception(error_);
}

bool BatchReader::close() {
  if (!loader_) return true;
  if (loader_->stop_within(is_unreachable_ ? stalled_read / 5 : stalled_read)) {
    loader_.reset();
    return true;
  }
  warn(context_, "ending without waiting for a stalled read of " + path_);
  return false;
}

}  // namespace roundel::train
