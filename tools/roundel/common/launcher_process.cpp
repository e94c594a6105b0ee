#include "roundel/common/launcher_process.hpp"

#include <sched.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/stat.h>
#include <sys/wait.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <system_error>

#include "roundel/common/usage_error.hpp"

namespace roundel::tool {
namespace {

/// `train` prints this when a host is lost. mpirun then waits for its daemon there until TCP gives
/// up, which takes many minutes, so it has to be killed.
constexpr std::string_view lost_host_message = "error: ending the job without ";
constexpr std::chrono::milliseconds abort_grace{2500};
constexpr std::chrono::seconds signal_grace{2};
constexpr std::chrono::seconds orphan_grace{5};
/// mpirun takes two seconds to kill ranks that do not end by themselves.
constexpr std::chrono::seconds quit_grace{4};
/// timeout(1) sends its signal twice, once to its child and once to the process group.
constexpr std::chrono::milliseconds min_interrupt_gap{50};

// With OMP_PROC_BIND set, OpenMP binds this process to one core as soon as it is loaded, and the
// whole job would inherit that. So the affinity is saved from .preinit_array, which runs earlier.
std::array<cpu_set_t, 8> cores_at_start;
void note_cores_at_start(int, char**, char**) {
  ::sched_getaffinity(0, sizeof cores_at_start, cores_at_start.data());
}
[[gnu::used, gnu::section(".preinit_array")]] constexpr auto before_libraries =
    &note_cores_at_start;

int checked(int result, const char* call) {
  if (result < 0) throw std::system_error(errno, std::generic_category(), call);
  return result;
}

/// Signals the outermost mpirun or srun processes of a session, where a script may have started
/// them. Returns whether there are any.
bool signal_mpi_launchers(pid_t session, int signal) {
  constexpr std::array names{"mpirun", "mpiexec", "orterun", "prterun", "srun"};
  std::map<pid_t, pid_t> parents;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const pid_t process = std::atoi(entry.path().filename().c_str());
    if (process <= 0 || ::getsid(process) != session) continue;
    // The line is "PID (NAME) STATE PARENT ...", and Debian's names go on as in "mpirun.openmpi".
    std::string line;
    std::getline(std::ifstream(entry.path() / "stat"), line);
    std::istringstream fields(line);
    std::string name;
    char state = 0;
    pid_t parent = 0;
    std::getline(fields, name, '(');
    std::getline(fields, name, ')') >> state >> parent;
    const auto is_its_name = [&](const std::string& known) {
      return name == known || name == known + ".openmpi" || name == known + ".hydra" ||
             name == known + ".mpich";
    };
    if (std::ranges::any_of(names, is_its_name)) parents[process] = parent;
  }
  for (const auto& [process, parent] : parents) {
    if (!parents.contains(parent)) ::kill(process, signal);
  }
  return !parents.empty();
}

/// A terminal or a file is left to the child, so that train can draw its progress line.
bool output_can_be_closed() {
  struct stat status {};
  return ::fstat(STDOUT_FILENO, &status) == 0 &&
         (S_ISFIFO(status.st_mode) || S_ISSOCK(status.st_mode));
}

}  // namespace

std::optional<std::string> flag_value(std::span<const std::string> flags, const std::string& flag) {
  std::optional<std::string> value;
  for (std::size_t at = 0; at < flags.size(); ++at) {
    if (flags[at] == flag) value = at + 1 < flags.size() ? flags[at + 1] : "";
    if (flags[at].starts_with(flag + "=")) value = flags[at].substr(flag.size() + 1);
  }
  return value;
}

LauncherProcess::LauncherProcess() {
  std::signal(SIGCHLD, SIG_DFL);  // If it is ignored, children leave no status.
  sigset_t handled;
  sigemptyset(&handled);
  for (const int number : {SIGCHLD, SIGPIPE, SIGHUP, SIGINT, SIGTERM, SIGTSTP, SIGUSR1}) {
    // Leave ignored signals ignored, as nohup expects of SIGHUP.
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    if (action.sa_handler != SIG_IGN) sigaddset(&handled, number);
  }
  ::sigprocmask(SIG_BLOCK, &handled, &mask_before_);
  signals_ =
      data::Descriptor(checked(::signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC), "signalfd"));
  // Ranks that outlive their launcher still hold the run's folder, so they must be waited for.
  ::prctl(PR_SET_CHILD_SUBREAPER, 1);
}

int LauncherProcess::run(std::vector<std::string> command) {
  start(command);
  // After a lost host, SIGTERM crashes Open MPI 4.1's mpirun, so it gets SIGKILL. Another launcher
  // gets SIGTERM first, because it may have a job to cancel.
  const bool is_mpirun = std::filesystem::path(command[0]).filename().string().starts_with("mpi");
  bool has_killed = false;
  while (launcher_ != 0) {
    poll_once();
    // mpirun drops a signal that comes before it has started the ranks.
    if (launcher_ != 0 && Clock::now() >= resend_at_) {
      signal_mpi_launchers(launcher_, SIGUSR1);
      resend_at_ = Clock::now() + (resend_interval_ *= 2);
    }
    if (launcher_ != 0 && Clock::now() >= kill_at_) {
      if (is_quitting_) ::kill(-launcher_, SIGKILL);
      ::kill(launcher_, is_mpirun || has_killed ? SIGKILL : SIGTERM);
      has_killed = true;
      kill_at_ = Clock::now() + signal_grace;
    }
  }
  flush_output();
  if (is_quitting_) return 128 + SIGINT;
  return has_killed ? 1 : status_;
}

void LauncherProcess::pause_for(std::chrono::milliseconds pause) {
  const Clock::time_point start = Clock::now();
  take_signals();
  while (stop_signal_ == 0 &&
         Clock::now() < start + pause + (has_children_ ? orphan_grace : std::chrono::seconds(0))) {
    poll_once();
  }
}

void LauncherProcess::print_line(const std::string& line) {
  errors_.append(line + "\n");
  relay_output();
}

void LauncherProcess::start(std::vector<std::string>& command) {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  std::array<int, 2> output{-1, -1};
  std::array<int, 2> errors{};
  std::array<int, 2> start_failure{};
  if (output_can_be_closed()) checked(::pipe2(output.data(), O_CLOEXEC), "pipe");
  checked(::pipe2(errors.data(), O_CLOEXEC), "pipe");
  checked(::pipe2(start_failure.data(), O_CLOEXEC), "pipe");

  launcher_ = checked(::fork(), "fork");
  if (launcher_ == 0) {
    ::setsid();
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    ::sigprocmask(SIG_SETMASK, &mask_before_, nullptr);
    ::sched_setaffinity(0, sizeof cores_at_start, cores_at_start.data());
    if (output[1] >= 0) ::dup2(output[1], STDOUT_FILENO);
    ::dup2(errors[1], STDERR_FILENO);
    ::execvp(words[0], words.data());
    const int code = errno;
    std::_Exit(::write(start_failure[1], &code, sizeof code) > 0 ? 127 : 126);
  }
  if (output[1] >= 0) ::close(output[1]);
  ::close(errors[1]);
  ::close(start_failure[1]);
  output_.read_from(data::Descriptor(output[0]));
  errors_.read_from(data::Descriptor(errors[0]));
  recent_errors_.clear();
  kill_at_ = Clock::time_point::max();

  int code = 0;
  const bool failed = ::read(start_failure[0], &code, sizeof code) > 0;
  ::close(start_failure[0]);
  if (failed) {
    launcher_ = 0;
    throw UsageError("cannot run " + command[0] + ": " + std::generic_category().message(code));
  }
}

void LauncherProcess::poll_once() {
  std::array events{pollfd{signals_.number(), POLLIN, 0}, output_.input(), output_.output(),
                    errors_.input(), errors_.output()};
  ::poll(events.data(), events.size(), 100);
  relay_output();
  take_signals();
  if (output_.reader_has_gone() && stop_signal_ == 0) request_stop(SIGPIPE);
  reap();
}

void LauncherProcess::take_signals() {
  for (signalfd_siginfo signal{}; ::read(signals_.number(), &signal, sizeof signal) > 0;) {
    const auto number = static_cast<int>(signal.ssi_signo);
    if (number == SIGCHLD || number == SIGPIPE) continue;
    if (number == SIGTSTP) {
      suspend();
    } else if (number != SIGINT || !first_interrupt_) {
      request_stop(number);
    } else if (Clock::now() - *first_interrupt_ >= min_interrupt_gap) {
      quit();
    }
  }
}

void LauncherProcess::request_stop(int signal) {
  stop_signal_ = signal;
  if (signal == SIGINT) first_interrupt_ = Clock::now();
  if (launcher_ == 0) return;
  if (signal_mpi_launchers(launcher_, SIGUSR1)) {
    resend_at_ = Clock::now() + resend_interval_;
  } else if (signal == SIGINT || signal == SIGHUP) {
    ::kill(-launcher_, signal);  // A terminal sends these to the whole process group.
  } else {
    ::kill(launcher_, signal == SIGPIPE ? SIGTERM : signal);
  }
  if (signal == SIGINT) {
    print_line("roundel: asked the job to save and stop. Press Ctrl-C again to quit at once");
  }
}

void LauncherProcess::quit() {
  if (std::exchange(is_quitting_, true) || launcher_ == 0) return;
  if (!signal_mpi_launchers(launcher_, SIGTERM)) ::kill(-launcher_, SIGINT);
  resend_at_ = Clock::time_point::max();
  kill_at_ = std::min(kill_at_, Clock::now() + quit_grace);
}

// Ctrl-Z does not reach the child's session by itself. mpirun passes SIGTSTP on to its ranks.
void LauncherProcess::suspend() const {
  if (launcher_ != 0 && !signal_mpi_launchers(launcher_, SIGTSTP)) ::kill(-launcher_, SIGSTOP);
  std::raise(SIGSTOP);
  if (launcher_ != 0) ::kill(-launcher_, SIGCONT);
}

// After a stop request, a reader that takes nothing must not keep this process from ending.
void LauncherProcess::flush_output() {
  relay_output();
  const Clock::time_point start = Clock::now();
  while ((output_.has_backlog() || errors_.has_backlog()) &&
         (stop_signal_ == 0 || Clock::now() < start + signal_grace)) {
    poll_once();
  }
  relay_output();
}

void LauncherProcess::relay_output() {
  output_.transfer();
  recent_errors_ += errors_.transfer();
  if (recent_errors_.find(lost_host_message) != std::string::npos) {
    kill_at_ = std::min(kill_at_, Clock::now() + abort_grace);
    recent_errors_.clear();
  }
  recent_errors_.erase(
      0, recent_errors_.size() - std::min(recent_errors_.size(), lost_host_message.size()));
}

void LauncherProcess::reap() {
  int status = 0;
  pid_t child = 0;
  while ((child = ::waitpid(-1, &status, WNOHANG)) > 0) {
    if (child != launcher_) continue;
    launcher_ = 0;
    status_ = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
  }
  has_children_ = child == 0;
}

}  // namespace roundel::tool
