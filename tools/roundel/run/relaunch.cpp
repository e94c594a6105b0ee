#include "roundel/run/relaunch.hpp"

#include <fmt/core.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <future>
#include <sstream>
#include <thread>

#include "roundel/bench/bench.hpp"
#include "roundel/common/launcher_process.hpp"

namespace roundel::tool {
namespace {

using Command = std::vector<std::string>;

constexpr int status_bad_input = 2;
constexpr int status_stopped = 75;
constexpr double longest_pause_seconds = 60;

constexpr std::chrono::seconds time_to_list_checkpoints{10};

void say(LauncherProcess& launcher, const std::string& message) {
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

/// The value of the last --out among the words; empty if there is none.
std::filesystem::path run_folder_in(Command::const_iterator word, Command::const_iterator end) {
  std::filesystem::path out;
  for (; word != end; ++word) {
    if (*word == "--out" && word + 1 != end) out = word[1];
    if (word->starts_with("--out=")) out = word->substr(word->find('=') + 1);
  }
  return out;
}

/// The step of the newest checkpoint that can be seen in the folder, or 0. The file system may be
/// what made the job fail, so a thread reads it, and is left behind if it hangs.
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
  return step.wait_for(time_to_list_checkpoints) == std::future_status::ready ? step.get() : 0;
}

/// train would refuse it too, but a first launch that failed before that would be resumed.
void refuse_earlier_run(const std::filesystem::path& out) {
  for (const char* name : {"model.safetensors", "best.safetensors", "checkpoints"}) {
    std::error_code ignored;
    if (out.empty() || !std::filesystem::exists(out / name, ignored)) continue;
    throw BadInput(
        fmt::format("--out {} already holds {} from an earlier run. Pass --resume to "
                    "continue it, choose another folder, or remove it",
                    out.string(), name));
  }
}

/// The command with --resume for each trainer in it; mpirun takes several, between colons. The
/// first launch goes without, so that an earlier run in the folder is refused as usual.
Command resuming(const Command& command, LauncherProcess& launcher) {
  Command result;
  bool has_trainer = false;
  for (auto part = command.begin(); part != command.end();) {
    const auto end = std::find(part + 1, command.end(), ":");
    // A bare "train" gives way to a later match, as in `srun --job-name train ./train`.
    auto trainer = end;
    for (auto word = part; word != end; ++word) {
      if (names_the_trainer(*word) && (trainer == end || *trainer == "train")) trainer = word;
    }
    const auto has_flag = [&](const std::string& flag) {
      return std::any_of(trainer, end, [&](const std::string& word) {
        return word == flag || word.starts_with(flag + "=");
      });
    };
    result.insert(result.end(), part, end);
    part = end;
    if (trainer == end) continue;
    has_trainer = true;
    if (!has_flag("--out")) {
      throw BadInput(*trainer + " needs --out DIR, or a restart could not find its checkpoints");
    }
    if (has_flag("--resume")) continue;
    refuse_earlier_run(run_folder_in(trainer, end));
    result.emplace_back("--resume");
  }
  const auto mentions_resume = [](const std::string& word) {
    return word.find("--resume") != std::string::npos;
  };
  if (!has_trainer && std::ranges::none_of(command, mentions_resume)) {
    say(launcher,
        "this command does not run train directly, so a restart repeats it as it is. It must "
        "resume by itself, as train does with --out DIR --resume");
  }
  return result;
}

std::string describe_stop(int signal) {
  return signal == SIGPIPE ? "standard output was closed"
                           : fmt::format("signal {} asked for a stop", signal);
}

/// Why a job that ended this way is not launched again; empty if it should be.
std::string reason_to_leave(int status, int stop_signal, int restarts_left) {
  if (status == status_bad_input) return "bad flags or input, which a restart would not mend";
  if (status == status_stopped) return "it stopped on request, and can be resumed";
  if (stop_signal != 0) return describe_stop(stop_signal);
  return restarts_left == 0 ? "no restarts are left" : "";
}

}  // namespace

int run_with_restarts(const RunArguments& arguments) {
  if (arguments.command.empty()) {
    throw BadInput(
        "run needs a command after --, such as: roundel run -- mpirun -np 4 train --out DIR");
  }
  LauncherProcess launcher;
  const Command again = arguments.restarts > 0 ? resuming(arguments.command, launcher) : Command{};
  const std::filesystem::path out =
      run_folder_in(arguments.command.begin(), arguments.command.end());
  long long saved_step = newest_checkpoint_step(out);
  double pause = arguments.pause_seconds;
  int restarts = 0;  // Since the last progress.
  for (const Command* command = &arguments.command;; command = &again) {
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
        reason_to_leave(status, launcher.stop_signal(), arguments.restarts - restarts);
    if (!reason.empty()) {
      say(launcher, fmt::format("the job ended with status {}: {}", status, reason));
      return status;
    }
    say(launcher, fmt::format("the job failed with status {}{}; restart {} of {} in {:g} s", status,
                              progress, ++restarts, arguments.restarts, pause));
    launcher.rest(std::chrono::milliseconds(static_cast<std::int64_t>(1000 * pause)));
    if (const int signal = launcher.stop_signal(); signal != 0) {
      say(launcher, "not restarting: " + describe_stop(signal));
      return signal == SIGUSR1 ? status_stopped : 128 + signal;
    }
    pause = std::max(pause, std::min(2 * pause, longest_pause_seconds));
  }
}

}  // namespace roundel::tool
