// A stopwatch that holds any number of unread laps, so that timing a step finely never makes the
// host wait for a GPU. It strings together the back end's, and reuses them.
#pragma once

#include <functional>
#include <memory>
#include <vector>

#include "nn/backend/kernels.hpp"

namespace roundel::train {

class LapQueue final : public nn::Stopwatch {
 public:
  using Make = std::function<std::unique_ptr<nn::Stopwatch>()>;

  explicit LapQueue(Make make) : make_(std::move(make)) { running_.push_back({make_()}); }

  void end_lap() override;
  double read_lap() override;

 private:
  struct Watch {
    std::unique_ptr<nn::Stopwatch> stopwatch;
    std::size_t unread = 0;
    bool starts_idle = false;  ///< Its first unread lap is the time in which it was not used.
  };

  Make make_;
  std::vector<Watch> running_;  ///< Oldest first.
  std::vector<std::unique_ptr<nn::Stopwatch>> spare_;
};

}  // namespace roundel::train
