#include "roundel/run/restarts.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <sstream>

#include "base/exit_status.hpp"
#include "roundel/common/usage_error.hpp"
#include "roundel/run/background.hpp"

namespace roundel::tool {
namespace {

constexpr double max_pause_seconds = 60;
constexpr std::chrono::seconds listing_timeout{10};

bool is_program(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

/// A folder of data or a job may be called "train" too.
bool names_the_trainer(const std::string& word, bool is_known_program) {
  const std::filesystem::path path = word;
  if (path.filename() != "train" && path.filename() != "roundel-train") return false;
  if (is_known_program) return true;
  if (path.has_parent_path()) return is_program(path);
  const char* search_path = std::getenv("PATH");
  std::istringstream folders(search_path != nullptr ? search_path : "");
  for (std::string folder; std::getline(folders, folder, ':');) {
    if (is_program(folder / path)) return true;
  }
  return is_program(path);
}

/// Returns the step of the newest checkpoint in the folder, or 0. The file system may be what made
/// the job fail, so a thread lists the folder, and is abandoned if it hangs.
std::int64_t newest_checkpoint_step(const std::filesystem::path& out) {
  if (out.empty()) return 0;
  std::future<std::int64_t> step = start_detached([folder = out / "checkpoints"] {
    constexpr std::string_view prefix = "step-";
    std::int64_t newest = 0;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
         entry.increment(error)) {
      // Programs other than train need not pad the number.
      const std::string name = entry->path().filename();
      if (!name.starts_with(prefix) || !name.ends_with(".safetensors")) continue;
      newest = std::max<std::int64_t>(newest, std::strtoll(&name[prefix.size()], nullptr, 10));
    }
    return newest;
  });
  return step.wait_for(listing_timeout) == std::future_status::ready ? step.get() : 0;
}

/// train refuses an earlier run's folder too, but if the first launch failed before that check, the
/// restart would resume the earlier run.
void refuse_earlier_run(const std::filesystem::path& out) {
  for (const char* name : {"model.safetensors", "best.safetensors", "checkpoints"}) {
    std::error_code ignored;
    if (out.empty() || !std::filesystem::exists(out / name, ignored)) continue;
    throw UsageError(
        fmt::format("--out {} already holds {} from an earlier run. Pass --resume to "
                    "continue it, choose another folder, or remove it",
                    out.string(), name));
  }
}

std::string describe_stop(int signal) {
  return signal == SIGPIPE ? "standard output was closed"
                           : fmt::format("signal {} asked for a stop", signal);
}

/// Returns "" if a job that ended this way should be restarted.
std::string reason_not_to_restart(int status, bool is_bad_input, int stop_signal,
                                  int restarts_left) {
  if (is_bad_input) return "bad flags or input, which a restart would not mend";
  if (status == status_stopped) return "it stopped on request, and can be resumed";
  if (stop_signal != 0) return describe_stop(stop_signal);
  return restarts_left == 0 ? "no restarts are left" : "";
}

}  // namespace

void log_line(LauncherProcess& launcher, const std::string& message) {
  launcher.print_line("roundel run: " + escape_controls(message));
}

CommandLine with_resume_flag(const CommandLine& command, LauncherProcess& launcher,
                             std::optional<std::size_t> program_index) {
  CommandLine result;
  bool has_trainer = false;
  for (auto part = command.begin(); part != command.end();) {
    const auto end = std::find(part + 1, command.end(), ":");
    // A bare "train" gives way to a later match, as in `srun --job-name train ./train`.
    auto trainer = end;
    for (auto word = part; word != end; ++word) {
      const bool is_known_program =
          program_index == static_cast<std::size_t>(word - command.begin());
      if (names_the_trainer(*word, is_known_program) && (trainer == end || *trainer == "train"))
        trainer = word;
    }
    const std::span trainer_words(trainer, end);
    result.insert(result.end(), part, end);
    part = end;
    if (trainer == end) continue;
    has_trainer = true;
    const std::optional<std::string> out = flag_value(trainer_words, "--out");
    if (!out) {
      throw UsageError(*trainer + " needs --out DIR, or a restart could not find its checkpoints");
    }
    if (flag_value(trainer_words, "--resume")) continue;
    refuse_earlier_run(*out);
    result.emplace_back("--resume");
  }
  const auto mentions_resume = [](const std::string& word) {
    return word.find("--resume") != std::string::npos;
  };
  if (!has_trainer && std::ranges::none_of(command, mentions_resume)) {
    log_line(launcher,
             "this command does not run train directly, so a restart repeats it as it is. It must "
             "resume by itself, as train does with --out DIR --resume");
  }
  return result;
}

int stop_between_launches(LauncherProcess& launcher) {
  const int signal = launcher.stop_signal();
  log_line(launcher, "not restarting: " + describe_stop(signal));
  return signal == SIGUSR1 ? status_stopped : 128 + signal;
}

Restarts::Restarts(const RunArguments& arguments, LauncherProcess& launcher)
    : arguments_(arguments),
      launcher_(launcher),
      out_(flag_value(arguments.command, "--out").value_or("")),
      saved_step_(newest_checkpoint_step(out_)),
      pause_(arguments.pause_seconds) {}

bool Restarts::check_progress(bool has_saved) {
  const std::int64_t step = newest_checkpoint_step(out_);
  const bool is_newer = step > saved_step_;
  progress_ = is_newer ? fmt::format(" after saving step {}", step) : "";
  if (!is_newer && !(has_saved && step == 0)) return false;
  saved_step_ = std::max(saved_step_, step);
  count_ = 0;
  pause_ = arguments_.pause_seconds;
  return true;
}

std::optional<int> Restarts::count_failure(int status, bool has_other_hosts) {
  const std::string reason =
      reason_not_to_restart(status, status == status_bad_input && !has_other_hosts,
                            launcher_.stop_signal(), arguments_.restarts - count_);
  if (!reason.empty()) {
    log_line(launcher_, fmt::format("the job ended with status {}: {}", status, reason));
    return status;
  }
  log_line(launcher_, fmt::format("the job failed with status {}{}; restart {} of {} in {:g} s",
                                  status, progress_, ++count_, arguments_.restarts, pause_));
  launcher_.pause_for(std::chrono::milliseconds(static_cast<std::int64_t>(1000 * pause_)));
  if (launcher_.stop_signal() != 0) return stop_between_launches(launcher_);
  pause_ = std::max(pause_, std::min(2 * pause_, max_pause_seconds));
  return std::nullopt;
}

}  // namespace roundel::tool
