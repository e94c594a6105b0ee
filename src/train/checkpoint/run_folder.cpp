#include "train/checkpoint/run_folder.hpp"

#include <fmt/chrono.h>

#include <ctime>
#include <nlohmann/json.hpp>

#include "data/formats/strings.hpp"
#include "train/config/table/config_file.hpp"

namespace roundel::train {
namespace {

using data::InputError;
namespace fs = std::filesystem;

std::string name_of_new_run(const std::string& model) {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  return fmt::format("runs/{}-{:%Y%m%d-%H%M%S}", model.substr(0, model.find(':')),
                     *localtime_r(&now, &local));
}

/// Returns whether the folder is new.
bool create_folder(const std::string& path, const std::string& subject, const char* failure) {
  bool is_new = false;
  change_output(subject, failure, [&] {
    std::error_code error;
    is_new = fs::create_directories(path, error);
    return error.value();
  });
  return is_new;
}

/// Makes a folder named `stem`, or `stem`-2 and so on if that exists.
std::string make_fresh_folder(const std::string& stem) {
  for (int attempt = 1;; ++attempt) {
    std::string path = attempt == 1 ? stem : stem + "-" + std::to_string(attempt);
    if (create_folder(path, path, "cannot create the folder; choose another with --out"))
      return path;
  }
}

std::string rescue_folder_of(const std::string& path) {
  return (fs::absolute(path) / "").lexically_normal().parent_path().string() + "-rescued";
}

bool holds(const std::string& folder, const char* name) {
  return data::path_exists(fs::path(folder) / name);
}

bool holds_model(const std::string& folder) {
  return holds(folder, run_files::model) || holds(folder, run_files::adapter);
}

/// Returns the name of any file that a run has left in the folder, or null.
const char* earlier_output(const std::string& folder) {
  for (const char* name :
       {run_files::model, run_files::summary, run_files::metrics, run_files::checkpoints,
        run_files::best, run_files::adapter, "model.safetensors.index.json"}) {
    if (holds(folder, name)) return name;
  }
  return nullptr;
}

void refuse_earlier_output(const std::string& folder) {
  if (const char* name = earlier_output(folder)) {
    throw InputError("--out " + folder, std::string("already holds ") + name +
                                            " from an earlier run. Pass --resume to continue it, "
                                            "choose another folder, or remove it");
  }
}

/// What summary.json says of the run that wrote it.
struct FinishedRun {
  std::string model;
  std::int64_t steps = 0;
};

std::optional<FinishedRun> read_finished_run(const std::string& folder) {
  if (!holds_model(folder) || !holds(folder, run_files::summary)) return std::nullopt;
  try {
    const auto json = nlohmann::json::parse(read_output(fs::path(folder) / run_files::summary));
    return FinishedRun{json.at("model").get<std::string>(), json.at("steps").get<std::int64_t>()};
  } catch (const nlohmann::json::exception&) {
    return std::nullopt;  // Something other than a run wrote this file.
  }
}

/// Returns "" for anything that a run cannot have written as its config.toml.
std::string read_config_in_folder(const std::string& path) {
  const std::optional<data::FileStatus> status = data::file_status(path);
  if (!status || !S_ISREG(status->st_mode) || std::cmp_greater(status->st_size, max_config_bytes))
    return "";
  return read_output(path);
}

}  // namespace

RunFolder::RunFolder(std::string path, std::chrono::milliseconds lock_timeout, const Warn& warn)
    : path_(std::move(path)),
      warn_(warn),
      lock_(path_, lock_timeout),
      checkpoints_(file(run_files::checkpoints), warn) {}

RunFolder RunFolder::create(const std::optional<std::string>& path, const std::string& model,
                            const Warn& warn) {
  const std::string chosen = path ? *path : make_fresh_folder(name_of_new_run(model));
  create_folder(chosen, "--out " + chosen, "cannot create the folder");
  // Check before locking too, so that a folder which is refused does not gain a lock file.
  if (!holds(chosen, FolderLock::file_name)) refuse_earlier_output(chosen);
  RunFolder folder(chosen, {}, warn);
  refuse_earlier_output(chosen);
  // On a file system without locks, O_EXCL stops one of two new jobs that get this far together.
  open_output(folder.file(run_files::metrics), O_WRONLY | O_CREAT | O_EXCL);
  return folder;
}

std::optional<RunFolder> RunFolder::reopen(const std::string& path, const Warn& warn) {
  if (earlier_output(path) == nullptr) return std::nullopt;
  // Wait for the lock, because the ranks of a job whose launcher was killed outlive it by a second.
  RunFolder folder(path, std::chrono::seconds(3), warn);
  folder.is_reopened_ = true;
  return folder;
}

RunFolder RunFolder::create_rescue(const std::string& path, const Warn& warn) {
  return create(make_fresh_folder(rescue_folder_of(path)), "", warn);
}

void RunFolder::refuse_rescued_run(const std::string& path) {
  const std::string rescue = rescue_folder_of(path);
  if (!holds(rescue, run_files::checkpoints)) return;
  throw InputError("--out " + path,
                   fmt::format("holds no checkpoint, but a job that lost this folder has saved its "
                               "work beside it. Continue with --resume --out {}, or remove that "
                               "folder to start afresh",
                               data::shell_quoted(rescue)));
}

void RunFolder::refuse_language_run() const {
  if (!holds(path_, "config.json") && !holds(path_, "adapter_config.json")) return;
  throw InputError("--out " + path_,
                   "holds the run of a language or pretrained model that saved no checkpoint, so "
                   "its flags are not "
                   "known. Give its whole command again, with --resume");
}

bool RunFolder::has_finished(const Settings& settings,
                             const std::optional<CheckpointFile>& newest) const {
  const std::optional<FinishedRun> finished = read_finished_run(path_);
  const bool out_of_patience =
      newest && settings.is_out_of_patience(newest->state().epochs_since_best);
  if (finished && finished->model == settings.model && finished->steps > 0 &&
      (finished->steps >= settings.steps || out_of_patience)) {
    return true;
  }
  if (newest) {
    if (newest->state().step <= settings.steps) return false;
    throw InputError("--steps or --epochs",
                     fmt::format("would end the run at step {}, but {} is already past that",
                                 settings.steps, newest->path()));
  }
  if (finished && finished->steps == 0) return false;  // The earlier job only evaluated a model.
  if (!holds_model(path_) && !holds(path_, run_files::best)) return false;
  throw InputError("--out " + path_,
                   "holds a model but no checkpoint, and starting afresh would replace it. "
                   "Choose another folder, with --init-from to start from that model");
}

void RunFolder::write_companions(const std::map<std::string, std::string>& files,
                                 bool resumes) const {
  for (const auto& [name, contents] : files) {
    const std::string path = file(name.c_str());
    if (data::path_exists(path)) {
      if (read_output(path) == contents) continue;
      if (!resumes) {
        throw InputError("--out " + path_,
                         "already holds another " + name +
                             ", which the run would replace. Choose another folder");
      }
    }
    try {
      data::write_atomically(path, {contents});
    } catch (const std::system_error& error) {
      throw data::SystemError(error.what());
    }
  }
}

// A run replaces only what one of its earlier jobs wrote, and nobody has edited since.
std::string RunFolder::choose_config_name(const std::string& text) const {
  std::string name = run_files::config;
  std::optional<std::string> own;
  for (int number = 1; holds(path_, name.c_str()); ++number) {
    const std::string contents = read_config_in_folder(file(name.c_str()));
    if (contents == text || (is_reopened_ && is_unedited_config(contents))) own = name;
    name = number == 1 ? "config.resolved.toml" : fmt::format("config.resolved-{}.toml", number);
  }
  return own.value_or(name);
}

void RunFolder::write_config(const std::string& text) const {
  try {
    const std::string name = choose_config_name(text), path = file(name.c_str());
    if (read_config_in_folder(path) == text) return;
    data::write_atomically(path, {text});
    if (name == run_files::config) return;
    warn_(fmt::format("{} is your own file and is kept, so the run's settings are in {}",
                      file(run_files::config), path));
  } catch (const std::runtime_error& error) {
    warn_(fmt::format("the run's settings were not written: {}", error.what()));
  }
}

void RunFolder::begin(const RunState& start, const Task& task, int kept_checkpoints) {
  remove_output(file(run_files::summary));
  // An earlier model stays until it is replaced, unless it came from a run of no steps.
  if (start.step == 0) remove_output(file(run_files::model));
  if (start.step == 0 && holds(path_, run_files::adapter)) remove_output(file(run_files::adapter));
  if (lock_.may_have_orphans() && holds(path_, run_files::metrics)) {
    // A copy takes the file's place, so that an orphan's lines go to a file that has no name.
    const std::string path = file(run_files::metrics);
    try {
      data::write_atomically(path, {read_output(path)});
    } catch (const std::system_error& error) {
      warn_(fmt::format("{}. An earlier job that still runs could add lines to it", error.what()));
    }
  }
  metrics_.emplace(
      file(run_files::metrics),
      MetricsLog::Start{start.step, start.seconds, start.epoch_is_closed(), start.held_metrics},
      task, warn_);
  checkpoints_.begin(task, kept_checkpoints);
}

}  // namespace roundel::train
