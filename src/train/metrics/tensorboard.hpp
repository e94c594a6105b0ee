// Writes scalars for TensorBoard: Event messages of its protocol, framed as TFRecords.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "data/formats/files.hpp"

namespace roundel::train {

class EventFile {
 public:
  using Scalars = std::vector<std::pair<std::string, float>>;

  /// Replaces the event files of earlier jobs with a new one. Throws InputError or SystemError.
  explicit EventFile(const std::string& folder);

  /// The scalars stay in memory until flush().
  void add(std::int64_t step, double seconds_ago, const Scalars& scalars);
  /// Throws std::system_error. The next call then goes on where this one stopped.
  void flush();

 private:
  void add_record(const std::string& event);

  std::string path_;
  data::Descriptor file_;
  std::string unwritten_;
};

}  // namespace roundel::train
