// Looks for data files that have been overwritten. The look runs on a thread of its own, so that a
// stalled file system under the data cannot keep a checkpoint from being saved.
#pragma once

#include <future>
#include <string>

#include "roundel/context.hpp"

namespace roundel::train {

class OverwriteCheck {
 public:
  explicit OverwriteCheck(const Context& context) : context_(context) {}

  /// Throws InputError if a file has changed. After a few seconds it only warns, and the next call
  /// takes up the same look.
  void run();

  /// Whether a look has not ended. The data sets must then not be destroyed.
  bool is_stalled() const;

 private:
  const Context& context_;
  std::future<void> look_;
};

}  // namespace roundel::train
