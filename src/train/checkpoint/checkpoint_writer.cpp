#include "train/checkpoint/checkpoint_writer.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <nlohmann/json.hpp>
#include <utility>

#include "data/formats/strings.hpp"
#include "train/checkpoint/weights_file.hpp"
#include "train/launch/job_end.hpp"

namespace roundel::train {
namespace {

constexpr const char* validation_key = "roundel.validation";

}  // namespace

CheckpointWriter::CheckpointWriter(RunFolder& folder, const nn::Graph& graph,
                                   data::Metadata description, TensorLayout layout,
                                   PartsWriter write_parts)
    : folder_(folder),
      graph_(graph),
      description_(std::move(description)),
      layout_(std::move(layout)),
      write_parts_(std::move(write_parts)) {
  read_best();
}

void CheckpointWriter::check_folder(const RunState& state, const TensorValues& values) {
  const std::string& path = folder_.path();
  try {
    const FileDeadline deadline("for the lock of --out " + path);
    if (folder_.lock().is_held()) return;
  } catch (const data::SystemError&) {
    return;  // The folder may only be out of reach. The write checks again, and reports that.
  }
  // Another job may be writing to --out by now, so nothing more may go there.
  const FileDeadline deadline("for a checkpoint to be written beside --out " + path);
  if (folder_.lock().is_superseded()) folder_.lock().throw_lost("");  // The run goes on there.
  std::string outcome;
  try {
    RunFolder rescue = RunFolder::create_rescue(path, warn_);
    rescue.checkpoints().begin(checkpoints_.task(), 1);
    rescue.checkpoints().add(state, layout_, values, description_, write_parts_);
    outcome = fmt::format("Step {} was saved elsewhere. Continue with --resume --out {}",
                          state.step, data::shell_quoted(rescue.path()));
  } catch (const std::runtime_error& error) {
    outcome = fmt::format("Step {} could not be saved elsewhere: {}", state.step, error.what());
  }
  folder_.lock().throw_lost(". " + outcome);
}

void CheckpointWriter::write_or_warn(const RunState& state, const TensorValues& values) {
  const std::string problem = write(state, values);
  if (std::exchange(is_failing_, !problem.empty()) == !problem.empty()) return;
  warn_(is_failing_ ? problem + ". Training goes on, and each later checkpoint is tried"
                    : fmt::format("checkpoints are saved again, from step {}", state.step));
}

void CheckpointWriter::write_in_background(const RunState& state, const TensorValues& values) {
  writing_ =
      std::async(std::launch::async, [this, state, values] { write_or_warn(state, values); });
}

std::string CheckpointWriter::write_now(const RunState& state, const TensorValues& values) {
  wait();
  return write(state, values);
}

double CheckpointWriter::expected_seconds() const {
  // Until a write has been timed, assume a slow disk and that the best weights are written too.
  constexpr double slow_disk_bytes_per_second = 50e6;
  // Without a limit, the guess for a very large model would end every short job at its first step.
  constexpr double longest_guess = 150;
  const double longest = longest_write_;
  const std::size_t bytes =
      (count_values(layout_) + count_values(weights_layout(graph_))) * sizeof(float);
  return longest > 0
             ? longest
             : std::min(static_cast<double>(bytes) / slow_disk_bytes_per_second, longest_guess);
}

CheckpointStats CheckpointWriter::finish() {
  wait();
  stats_.longest_write = longest_write_;
  return stats_;
}

std::string CheckpointWriter::write_results(const TensorValues& weights, std::int64_t updates,
                                            const Summary& summary, const Profile& profile) {
  folder_.metrics().close();
  try {
    const FileDeadline deadline("for the model to be written to --out " + folder_.path());
    folder_.lock().check();
    retry_making_room([&] {
      save_weights(folder_.file(summary.task_data.weights_file.c_str()), graph_, weights, updates,
                   description_);
    });
    try {
      // After a failed write or a crash, best.safetensors may be older than the best checkpoint.
      retry_making_room([&] { update_best(nullptr, {}); });
    } catch (const data::InputError& error) {
      // No restart would mend a damaged checkpoint, so the run must be able to finish without it.
      warn_(fmt::format("{} is not up to date: {}", best_path_, error.what()));
    }
    // The summary comes last, so that its presence means a finished run.
    retry_making_room([&] { write_summary(folder_.file(run_files::summary), summary, profile); });
  } catch (const std::system_error& error) {
    throw data::SystemError("the results were not written", error.what());
  }
  return best_ ? fmt::format("those of step {}, in {}", best_->step, best_path_) : "";
}

void CheckpointWriter::wait() {
  if (writing_.valid()) writing_.get();
}

std::string CheckpointWriter::write(const RunState& state, const TensorValues& values) {
  const auto start = std::chrono::steady_clock::now();
  try {
    add_checkpoint(state, values);
  } catch (const std::runtime_error& error) {
    ++stats_.failed;
    const std::optional<std::int64_t> newest = checkpoints_.newest_step();
    return fmt::format("step {} was not saved: {}. {}", state.step, error.what(),
                       newest ? fmt::format("The checkpoint of step {} is kept", *newest)
                              : "There is no earlier checkpoint");
  }
  try {
    const FileDeadline deadline("for the best weights to be written to " + best_path_);
    retry_making_room([&] { update_best(&state, values); });
    best_is_failing_ = false;
  } catch (const std::runtime_error& error) {
    if (!std::exchange(best_is_failing_, true)) {
      warn_(fmt::format("the best weights are only in their checkpoint for now: {}", error.what()));
    }
  }
  ++stats_.written;
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  longest_write_ = std::max(longest_write_.load(), taken.count());
  return {};
}

void CheckpointWriter::add_checkpoint(const RunState& state, const TensorValues& values) {
  const FileDeadline deadline("for a checkpoint to be written to " +
                              checkpoints_.file(state.step).string());
  folder_.lock().check();
  folder_.metrics().sync();
  const auto add = [&] { checkpoints_.add(state, layout_, values, description_, write_parts_); };
  try {
    retry_making_room(add);
  } catch (const std::system_error& error) {
    if (!data::is_out_of_room(error.code().value()) || !remove_redundant_best()) throw;
    add();
  }
}

// While `write` fails on a full disk, this removes a spare checkpoint and calls it again.
void CheckpointWriter::retry_making_room(const std::function<void()>& write) {
  for (;;) {
    try {
      return write();
    } catch (const std::system_error& error) {
      if (!data::is_out_of_room(error.code().value()) || !checkpoints_.remove_oldest_spare()) throw;
      if (!std::exchange(has_made_room_, true)) {
        warn_(fmt::format("{}. Old checkpoints make room, except the newest and the best",
                          error.what()));
      }
    }
  }
}

// A file that is damaged, or records no score, counts as absent and will be replaced.
void CheckpointWriter::read_best() {
  const FileDeadline deadline("for " + best_path_ + " to be read");
  if (!data::path_exists(best_path_)) return;
  try {
    const auto json =
        nlohmann::json::parse(data::SafetensorsFile(best_path_).metadata().at(validation_key));
    best_ = Best{json.at("step"),
                 {.loss_sum = json.at("loss_sum"),
                  .correct = json.at("correct"),
                  .targets = json.at("targets")}};
  } catch (const data::OpenError&) {
    throw;  // A file that could not be opened may well be sound.
  } catch (const data::InputError&) {
  } catch (const std::out_of_range&) {
  } catch (const nlohmann::json::exception&) {
  }
}

// Writes the weights of the best checkpoint if they beat those in the file. If `current` is that
// checkpoint's state, the weights are among the `values` and need not be read back.
void CheckpointWriter::update_best(const RunState* current, const TensorValues& values) {
  const std::optional<std::int64_t> step = checkpoints_.best_step();
  if (!step) return;
  const Score& score = checkpoints_.validation(*step);
  if (best_ && !checkpoints_.task().is_better(score, best_->validation)) return;
  if (current != nullptr && current->step == *step) return write_best(*current, values);
  const CheckpointFile checkpoint(checkpoints_.file(*step));
  checkpoint.verify();
  write_best(checkpoint.state(), checkpoint.values(weights_layout(graph_)));
}

void CheckpointWriter::write_best(const RunState& state, const TensorValues& weights) {
  const Score score = state.validation();
  data::Metadata metadata = description_;
  metadata[validation_key] = nlohmann::json{
      {"step", state.step},
      {"loss_sum", score.loss_sum},
      {"correct", score.correct},
      {"targets", score.targets}}.dump();
  save_weights(best_path_, graph_, weights, state.optimizer.updates, metadata);
  best_ = {state.step, score};
}

// Frees the disk space of best.safetensors, if it can be written again from a checkpoint.
bool CheckpointWriter::remove_redundant_best() {
  const std::optional<std::int64_t> step = checkpoints_.best_step();
  if (!best_ || !step) return false;
  if (checkpoints_.task().is_better(best_->validation, checkpoints_.validation(*step)))
    return false;
  std::error_code ignored;
  if (!std::filesystem::remove(best_path_, ignored)) return false;
  best_.reset();
  return true;
}

}  // namespace roundel::train
