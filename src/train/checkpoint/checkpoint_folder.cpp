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

constexpr std::string_view parts_infix = ".parts-";

/// The name is like step-000000010.parts-2718281828.
std::optional<std::int64_t> step_of_parts(const std::string& name) {
  const std::size_t infix = name.find(parts_infix);
  if (infix == std::string::npos || name.find('.', infix + 1) != std::string::npos)
    return std::nullopt;
  return step_in_name(name.substr(0, infix) + ".safetensors");
}

/// This must not recreate the run's folder: if that has been deleted, so has
/// its lock.
void make_folder(const fs::path& path) {
  const int code = data::retry(path, [&] { return ::mkdir(path.c_str(), 0777) == 0 ? 0 : errno; });
  if (code != 0 && code != EEXIST) {
    throw std::system_error(code, std::generic_category(), path.string() + ": cannot create");
  }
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
  const data::FolderListing listing = data::list_folder(path_);
  std::map<std::int64_t, std::string> named_parts;
  for (const std::string& name : listing.files) {
    const fs::path found = path_ / name;
    if (const auto step = step_in_name(name)) {
      // A damaged file cannot be the best. It is reported if a run has to fall back to it.
      Score& score = validation_by_step_[*step];
      try {
        find_damage([&] {
          const CheckpointFile checkpoint(found);
          score = checkpoint.state().validation();
          named_parts[*step] = checkpoint.parts_folder();
        });
      } catch (const data::OpenError&) {
        // A run that is still going may have removed it since the listing.
        if (data::path_exists(found)) throw;
        validation_by_step_.erase(*step);
      }
    } else if (found.extension() == ".partial" && step_in_name(found.stem())) {
      half_written_.push_back(found);
    }
  }
  for (const std::string& name : listing.folders) {
    const std::optional<std::int64_t> step = step_of_parts(name);
    if (!step) continue;
    // A file whose header is damaged may belong to any parts of its step.
    const bool is_named = named_parts.contains(*step) ? named_parts[*step] == name
                                                      : validation_by_step_.contains(*step);
    if (is_named) {
      parts_.emplace(*step, name);
    } else {
      half_written_.push_back(path_ / name);
    }
  }
}

std::optional<CheckpointFile> CheckpointFolder::open_newest(const PartsCheck& check_parts) {
  list();
  std::vector<std::string> faults;
  while (const std::optional<std::int64_t> step = newest_step()) {
    std::optional<CheckpointFile> checkpoint;
    const std::string damage = find_damage([&] {
      const CheckpointFile& opened = checkpoint.emplace(file(*step));
      const bool has_help = check_parts && opened.parts() != nullptr;
      opened.verify(has_help ? check_parts(opened) : std::vector<std::uint8_t>());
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
    damaged_.push_back(*step);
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
  const auto set_aside = [&](const fs::path& path) {
    fs::rename(path, path.string() + ".damaged", ignored);
  };
  for (const std::int64_t step : damaged_) {
    while (const auto parts = parts_.extract(step)) set_aside(path_ / parts.mapped());
    set_aside(file(step));
  }
  for (const fs::path& path : half_written_) fs::remove_all(path, ignored);
  if (const auto best = best_step()) link_best(*best);
}

void CheckpointFolder::add(const RunState& state, const TensorLayout& layout,
                           const TensorValues& values, const data::Metadata& description,
                           const PartsWriter& write_parts) {
  make_folder(path_);
  data::PartsIndex parts;
  if (write_parts) {
    const std::string name =
        file(state.step).stem().string().append(parts_infix).append(random_token());
    make_folder(path_ / name);
    try {
      parts = write_parts(fs::absolute(path_ / name));
      parts.folder = name;
      write_checkpoint(file(state.step), state, layout, values, description, parts);
    } catch (const std::runtime_error&) {
      std::error_code ignored;  // The next job removes whatever stays.
      fs::remove_all(path_ / name, ignored);
      throw;
    }
    parts_.emplace(state.step, name);
  } else {
    write_checkpoint(file(state.step), state, layout, values, description);
  }
  remove_parts(state.step, parts.folder);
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
  if (!error) remove_parts(step);
  return !error;
}

void CheckpointFolder::remove_parts(std::int64_t step, const std::string& kept) {
  std::erase_if(parts_, [&](const auto& entry) {
    if (entry.first != step || entry.second == kept) return false;
    const fs::path folder = path_ / entry.second;
    std::error_code error;
    fs::remove_all(folder, error);
    if (error) warn_(fmt::format("cannot remove {}: {}", folder.string(), error.message()));
    return true;
  });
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
