#include "train/checkpoint/checkpoint_folder.hpp"

#include <fmt/core.h>

#include <charconv>
#include <functional>
#include <utility>

namespace roundel::train {
namespace {

using data::InputError;
namespace fs = std::filesystem;

constexpr std::string_view step_prefix = "step-";

std::string checkpoint_name(std::int64_t step) {
  return fmt::format("{}{:09}.safetensors", step_prefix, step);
}

/// Runs `read`, and returns what it found wrong with the file's contents. Other errors propagate.
std::string find_damage(const std::function<void()>& read) {
  try {
    read();
    return {};
  } catch (const NewerFormat&) {
    throw;
  } catch (const data::OpenError&) {
    throw;
  } catch (const InputError& error) {
    return error.what();
  }
}

}  // namespace

std::optional<std::int64_t> step_in_name(const std::string& name) {
  if (!name.starts_with(step_prefix)) return std::nullopt;
  std::int64_t step = 0;
  std::from_chars(name.data() + step_prefix.size(), name.data() + name.size(), step);
  return name == checkpoint_name(step) ? std::optional(step) : std::nullopt;
}

void CheckpointFolder::list() {
  if (!data::path_exists(path_)) return;
  for (const std::string& name : data::list_folder(path_).files) {
    const fs::path found = path_ / name;
    if (const auto step = step_in_name(name)) {
      // A damaged file cannot be the best. It is reported if a run has to fall back to it.
      Score& score = validation_by_step_[*step];
      try {
        find_damage([&] { score = CheckpointFile(found).state().validation(); });
      } catch (const data::OpenError&) {
        // A run that is still going may have removed it since the listing.
        if (data::path_exists(found)) throw;
        validation_by_step_.erase(*step);
      }
    } else if (found.extension() == ".partial" && step_in_name(found.stem())) {
      half_written_.push_back(found);
    }
  }
}

std::optional<CheckpointFile> CheckpointFolder::open_newest() {
  list();
  std::vector<std::string> faults;
  while (const std::optional<std::int64_t> step = newest_step()) {
    std::optional<CheckpointFile> checkpoint;
    const std::string damage = find_damage([&] {
      checkpoint.emplace(file(*step)).verify();
      if (checkpoint->state().step != *step) {
        throw InputError(file(*step), fmt::format("holds step {}", checkpoint->state().step));
      }
    });
    if (damage.empty()) {
      for (const std::string& fault : faults) {
        warn_(fmt::format("damaged checkpoint {}. Falling back to step {}", fault, *step));
      }
      return checkpoint;
    }
    faults.push_back(damage);
    damaged_.push_back(file(*step));
    validation_by_step_.erase(*step);
  }
  if (faults.empty()) return std::nullopt;
  throw InputError(path_, fmt::format("every checkpoint is damaged. The newest is {}. Restore one, "
                                      "or remove the folder to start afresh",
                                      faults.front()));
}

void CheckpointFolder::begin(const Task& task, int kept) {
  task_ = &task;
  kept_ = kept;
  std::error_code ignored;  // Whatever stays is found again by the next job, and does no harm.
  for (const fs::path& path : damaged_) fs::rename(path, path.string() + ".damaged", ignored);
  for (const fs::path& path : half_written_) fs::remove(path, ignored);
  if (const auto best = best_step()) link_best(*best);
}

void CheckpointFolder::add(const RunState& state, const TensorLayout& layout,
                           const TensorValues& values, const data::Metadata& description) {
  // This must not recreate the run's folder: if that has been deleted, so has its lock.
  const int code =
      data::retry(path_, [&] { return ::mkdir(path_.c_str(), 0777) == 0 ? 0 : errno; });
  if (code != 0 && code != EEXIST) {
    throw std::system_error(code, std::generic_category(), path_.string() + ": cannot create");
  }
  write_checkpoint(file(state.step), state, layout, values, description);
  validation_by_step_[state.step] = state.validation();
  const std::optional<std::int64_t> best = best_step();
  if (best) link_best(*best);
  auto oldest = validation_by_step_.begin();
  for (auto spare = std::ssize(validation_by_step_) - kept_; spare > 0; --spare) {
    if (const std::int64_t step = (oldest++)->first; step != best) remove(step);
  }
}

bool CheckpointFolder::remove_oldest_spare() {
  for (const auto& entry : validation_by_step_) {
    const std::int64_t step = entry.first;
    if (step != best_step() && step != newest_step()) return remove(step);
  }
  return false;
}

bool CheckpointFolder::remove(std::int64_t step) {
  std::error_code error;
  fs::remove(file(step), error);
  if (error) warn_(fmt::format("cannot remove {}: {}", file(step).string(), error.message()));
  validation_by_step_.erase(step);
  return !error;
}

std::optional<std::int64_t> CheckpointFolder::newest_step() const {
  if (validation_by_step_.empty()) return std::nullopt;
  return validation_by_step_.rbegin()->first;
}

fs::path CheckpointFolder::file(std::int64_t step) const { return path_ / checkpoint_name(step); }

std::optional<std::int64_t> CheckpointFolder::best_step() const {
  std::optional<std::int64_t> best;
  for (const auto& [step, score] : validation_by_step_) {
    if (score.samples > 0 && (!best || task_->is_better(score, validation(*best)))) best = step;
  }
  return best;
}

// The link is made under another name and renamed, so that it always points to some checkpoint.
void CheckpointFolder::link_best(std::int64_t step) {
  const fs::path link = path_ / "best.safetensors";
  const fs::path next = path_ / "best.partial";
  std::error_code error;
  if (fs::read_symlink(link, error) == checkpoint_name(step)) return;
  fs::remove(next, error);
  fs::create_symlink(checkpoint_name(step), next, error);
  if (!error) fs::rename(next, link, error);
  if (error && !std::exchange(link_has_failed_, true)) {
    warn_(fmt::format("cannot link {} to the best checkpoint, {}, which is kept all the same: {}",
                      link.string(), checkpoint_name(step), error.message()));
  }
}

}  // namespace roundel::train
