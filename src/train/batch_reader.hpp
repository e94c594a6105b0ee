// Takes one rank's batches from a data loader, with a limit on each wait. An error in reading is
// kept instead of thrown, so that the ranks can still agree to save before the job ends.
#pragma once

#include <exception>
#include <functional>
#include <memory>
#include <set>
#include <string>

#include "data/loader/data_loader.hpp"
#include "roundel/context.hpp"

namespace roundel::train {

/// A question that is asked again and again, such as whether this rank wants to stop.
using Condition = std::function<bool()>;

class BatchReader {
 public:
  explicit BatchReader(const Context& context) : context_(context) {}

  /// Takes the batches from `loader`, which reads `dataset`, from now on.
  void start(const data::Dataset& dataset, std::unique_ptr<data::Prefetcher> loader);

  /// The next batch, valid until the next call. Null if it cannot be read, or if the run is asked
  /// to stop while the read has stalled.
  const data::Batch* next(const Condition& wants_stop);

  /// Whether next() has returned null.
  bool has_failed() const { return is_unreachable_ || error_; }
  bool has_error() const { return error_ != nullptr; }
  /// Throws what kept a batch from being read, if anything did, as an InputError or a SystemError.
  void rethrow_error() const;

  /// Ends the reading. Returns false if a thread is stuck in a read. This object must then not be
  /// destroyed.
  bool close();

 private:
  bool wait(const Condition& wants_stop);
  void warn_of_corrupt_samples(const data::Batch& batch);

  const Context& context_;
  std::string path_;
  std::unique_ptr<data::Prefetcher> loader_;
  std::exception_ptr error_;
  bool is_unreachable_ = false;  ///< The file system has failed or stalled.
  std::set<std::string> named_;  ///< The warnings that have named a corrupt sample.
};

}  // namespace roundel::train
