#include "roundel/run/run.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <sstream>
#include <thread>

#include "base/exit_status.hpp"
#include "roundel/common/launcher_process.hpp"
#include "roundel/common/usage_error.hpp"

namespace roundel::tool {
namespace {

using CommandLine = std::vector<std::string>;

constexpr double max_pause_seconds = 60;
constexpr std::chrono::seconds listing_timeout{10};

void log_line(LauncherProcess& launcher, const std::string& message) {
  launcher.print_line("roundel run: " + message);
}

bool is_program(const std::filesystem::path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored) && ::access(path.c_str(), X_OK) == 0;
}

/// A folder of data or a job may be called "train" too.
bool names_the_trainer(const std::string& word) {
  const std::filesystem::path path = word;
  if (path.filename() != "train" && path.filename() != "roundel-train") return false;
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
long long newest_checkpoint_step(const std::filesystem::path& out) {
  if (out.empty()) return 0;
  std::packaged_task<long long()> list([folder = out / "checkpoints"] {
    constexpr std::string_view prefix = "step-";
    long long newest = 0;
    std::error_code error;
    for (std::filesystem::directory_iterator entry(folder, error), end; entry != end;
         entry.increment(error)) {
      const std::string name = entry->path().filename();
      if (!name.starts_with(prefix) || !name.ends_with(".safetensors")) continue;
      newest = std::max(newest, std::strtoll(name.c_str() + prefix.size(), nullptr, 10));
    }
    return newest;
  });
  std::future<long long> step = list.get_future();
  std::thread(std::move(list)).detach();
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

/// Adds --resume for each trainer in the command; mpirun takes several, between colons. The first
/// launch goes without, so that an earlier run in the folder is refused as usual.
CommandLine with_resume_flag(const CommandLine& command, LauncherProcess& launcher) {
  CommandLine result;
  bool has_trainer = false;
  for (auto part = command.begin(); part != command.end();) {
    const auto end = std::find(part + 1, command.end(), ":");
    // A bare "train" gives way to a later match, as in `srun --job-name train ./train`.
    auto trainer = end;
    for (auto word = part; word != end; ++word) {
      if (names_the_trainer(*word) && (trainer == end || *trainer == "train")) trainer = word;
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

std::string describe_stop(int signal) {
  return signal == SIGPIPE ? "standard output was closed"
                           : fmt::format("signal {} asked for a stop", signal);
}

/// Returns "" if a job that ended this way should be restarted.
std::string reason_not_to_restart(int status, int stop_signal, int restarts_left) {
  if (status == status_bad_input) return "bad flags or input, which a restart would not mend";
  if (status == status_stopped) return "it stopped on request, and can be resumed";
  if (stop_signal != 0) return describe_stop(stop_signal);
  return restarts_left == 0 ? "no restarts are left" : "";
}

}  // namespace

int run_with_restarts(const RunArguments& arguments) {
  if (arguments.command.empty()) {
    throw UsageError(
        "run needs a command after --, such as: roundel run -- mpirun -np 4 train --out DIR");
  }
  LauncherProcess launcher;
  const CommandLine resume_command =
      arguments.restarts > 0 ? with_resume_flag(arguments.command, launcher) : CommandLine{};
  const std::filesystem::path out = flag_value(arguments.command, "--out").value_or("");
  long long saved_step = newest_checkpoint_step(out);
  double pause = arguments.pause_seconds;
  int restarts = 0;  // A newer checkpoint resets the count.
  for (const CommandLine* command = &arguments.command;; command = &resume_command) {
    const int status = launcher.run(*command);
    if (status == 0) return 0;
    std::string progress;
    if (const long long step = newest_checkpoint_step(out); step > saved_step) {
      saved_step = step;
      restarts = 0;
      pause = arguments.pause_seconds;
      progress = fmt::format(" after saving step {}", step);
    }
    const std::string reason =
        reason_not_to_restart(status, launcher.stop_signal(), arguments.restarts - restarts);
    if (!reason.empty()) {
      log_line(launcher, fmt::format("the job ended with status {}: {}", status, reason));
      return status;
    }
    log_line(launcher, fmt::format("the job failed with status {}{}; restart {} of {} in {:g} s",
                                   status, progress, ++restarts, arguments.restarts, pause));
    launcher.pause_for(std::chrono::milliseconds(static_cast<std::int64_t>(1000 * pause)));
    if (const int signal = launcher.stop_signal(); signal != 0) {
      log_line(launcher, "not restarting: " + describe_stop(signal));
      return signal == SIGUSR1 ? status_stopped : 128 + signal;
    }
    pause = std::max(pause, std::min(2 * pause, max_pause_seconds));
  }
}

}  // namespace roundel::tool
