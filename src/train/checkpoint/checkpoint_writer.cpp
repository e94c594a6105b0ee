#include "train/checkpoint/checkpoint_writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <utility>

#include "data/formats/printable.hpp"
#include "train/launch/file_deadline.hpp"

namespace roundel::train {
namespace {

bool all_finite(std::span<const float> values) {
  int finite = 1;  // Without an early exit, the loop is vectorised.
  for (const float value : values) finite &= static_cast<int>(std::isfinite(value));
  return finite != 0;
}

BestWeights open_best_weights(const PreparedRun& run) {
  const std::string path = run.outputs->folder.best_path();
  const FileDeadline deadline("for " + path + " to be read");
  return {path, run.settings.graph, run.description};
}

}  // namespace

CheckpointWriter::CheckpointWriter(const PreparedRun& run, TensorLayout layout,
                                   CheckpointFolder::Warn warn)
    : run_(run),
      outputs_(*run.outputs),
      layout_(std::move(layout)),
      value_count_(count_values(layout_)),
      warn_(std::move(warn)),
      best_(open_best_weights(run)) {}

std::span<float> CheckpointWriter::snapshot() {
  wait();
  values_.resize(value_count_);
  return values_;
}

void CheckpointWriter::write_in_background(const RunState& state) {
  writing_ = std::async(std::launch::async, [this, state] {
    const std::string problem = write(state);
    if (std::exchange(failing_, !problem.empty()) == !problem.empty()) return;
    warn_(failing_ ? problem + ". Training goes on, and each later checkpoint is tried"
                   : fmt::format("checkpoints are saved again, from step {}", state.step));
  });
}

std::string CheckpointWriter::write_now(const RunState& state) {
  wait();
  return write(state);
}

void CheckpointWriter::check_folder(const RunState& state) {
  const std::string& path = outputs_.folder.path();
  try {
    const FileDeadline deadline("for the lock of --out " + path);
    if (outputs_.folder.lock().is_held()) return;
  } catch (const data::SystemError&) {
    return;  // The folder may only be out of reach. The write looks again, and reports that.
  }
  // Another job may be writing to --out by now, so nothing more may go there.
  const FileDeadline deadline("for a checkpoint to be written beside --out " + path);
  std::string outcome;
  try {
    const RunFolder rescue = RunFolder::create_beside(path);
    CheckpointFolder(rescue.checkpoints_path(), warn_)
        .add(state, layout_, values_, run_.description, 1);
    outcome = fmt::format("Step {} was saved elsewhere. Continue with --resume --out {}",
                          state.step, data::shell_quoted(rescue.path()));
  } catch (const std::runtime_error& error) {
    outcome = fmt::format("Step {} could not be saved elsewhere: {}", state.step, error.what());
  }
  throw data::SystemError("--out " + path,
                          "was deleted or replaced, or another job has taken it over. " + outcome);
}

SavingFigures CheckpointWriter::finish() {
  wait();
  values_ = std::vector<float>();
  figures_.longest_write = longest_write_;
  return figures_;
}

void CheckpointWriter::write_best() {
  try {
    with_room([&] { best_.update(outputs_.checkpoints, {}, {}); });
  } catch (const data::InputError& error) {
    // No restart would mend a damaged checkpoint, so the run must be able to finish without it.
    warn_(fmt::format("{} is not up to date: {}", best_.path(), error.what()));
  }
}

void CheckpointWriter::with_room(const std::function<void()>& write) {
  for (;;) {
    try {
      return write();
    } catch (const std::system_error& error) {
      if (!data::is_out_of_room(error.code().value()) ||
          !outputs_.checkpoints.remove_oldest_spare())
        throw;
      if (!std::exchange(has_made_room_, true)) {
        warn_(fmt::format("{}. Old checkpoints make room, except the newest and the best",
                          error.what()));
      }
    }
  }
}

double CheckpointWriter::expected_seconds() const {
  constexpr double slow_disk = 50e6;  // Bytes a second.
  const double longest = longest_write_;
  const std::size_t values = value_count_ + run_.settings.graph.weight_count();
  return longest > 0 ? longest : static_cast<double>(values * sizeof(float)) / slow_disk;
}

// The writer's thread holds a FileDeadline while it works, which limits this wait too.
void CheckpointWriter::wait() {
  if (writing_.valid()) writing_.get();
}

std::string CheckpointWriter::write(const RunState& state) {
  const auto start = std::chrono::steady_clock::now();
  try {
    // No loss has seen the last update, and a run that has diverged must not displace good files.
    if (!all_finite(values_)) throw std::runtime_error("it holds NaN or infinite values");
    add_checkpoint(state);
  } catch (const std::runtime_error& error) {
    ++figures_.failed;
    const std::optional<std::int64_t> newest = outputs_.checkpoints.newest_step();
    return fmt::format("step {} was not saved: {}. {}", state.step, error.what(),
                       newest ? fmt::format("The checkpoint of step {} is kept", *newest)
                              : "There is no earlier checkpoint");
  }
  update_best(state);
  ++figures_.written;
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  longest_write_ = std::max(longest_write_.load(), taken.count());
  return {};
}

void CheckpointWriter::add_checkpoint(const RunState& state) {
  CheckpointFolder& checkpoints = outputs_.checkpoints;
  const FileDeadline deadline("for a checkpoint to be written to " +
                              checkpoints.file(state.step).string());
  outputs_.folder.lock().check();
  outputs_.metrics.sync();
  const auto add = [&] {
    checkpoints.add(state, layout_, values_, run_.description, outputs_.kept_checkpoints);
  };
  try {
    with_room(add);
  } catch (const std::system_error& error) {
    if (!data::is_out_of_room(error.code().value()) || !best_.remove_if_redundant(checkpoints))
      throw;
    add();
  }
}

void CheckpointWriter::update_best(const RunState& state) {
  const FileDeadline deadline("for the best weights to be written to " + best_.path());
  try {
    with_room([&] { best_.update(outputs_.checkpoints, state, values_); });
    best_is_failing_ = false;
  } catch (const std::runtime_error& error) {
    if (std::exchange(best_is_failing_, true)) return;
    warn_(fmt::format("the best weights are only in their checkpoint for now: {}", error.what()));
  }
}

}  // namespace roundel::train
