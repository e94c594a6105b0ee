#include "train/checkpoint/earlier_run.hpp"

#include <fmt/core.h>

#include <filesystem>

namespace roundel::train {

bool EarlierRun::has_finished(const Settings& settings) const {
  const std::optional<RunFolder::FinishedRun> finished = folder.finished_run();
  const bool out_of_patience =
      newest && settings.patience > 0 && newest->state().epochs_since_best >= settings.patience;
  if (finished && finished->model == settings.model && finished->steps > 0 &&
      (finished->steps >= settings.steps || out_of_patience)) {
    return true;
  }
  if (newest) {
    if (newest->state().step <= settings.steps) return false;
    throw data::InputError("--steps or --epochs",
                           fmt::format("would end the run at step {}, but {} is already past that",
                                       settings.steps, newest->path()));
  }
  const bool only_evaluated = finished && finished->steps == 0;
  if (only_evaluated || !folder.holds_model()) return false;
  throw data::InputError("--out " + folder.path(),
                         "holds a model but no checkpoint, and starting afresh would replace it. "
                         "Choose another folder, with --init-from to start from that model");
}

}  // namespace roundel::train
