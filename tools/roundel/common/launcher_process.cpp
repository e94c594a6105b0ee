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

constexpr std::chrono::seconds first_resend_interval{5};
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

std::vector<pid_t> processes_in(pid_t session) {
  std::vector<pid_t> processes;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator("/proc", ignored)) {
    const pid_t process = std::atoi(entry.path().filename().c_str());
    if (process > 0 && ::getsid(process) == session) processes.push_back(process);
  }
  return processes;
}

/// Signals the outermost mpirun or srun processes of a session, where a script may have started
/// them. Returns whether there are any.
bool signal_mpi_launchers(pid_t session, int signal) {
  constexpr std::array names{"mpirun", "mpiexec", "orterun", "prterun", "srun"};
  std::map<pid_t, pid_t> parents;
  for (const pid_t process : processes_in(session)) {
    // The line is "PID (NAME) STATE PARENT ...", and Debian's names go on as in "mpirun.openmpi".
    std::string line;
    std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), line);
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

Pipe::Pipe() {
  std::array<int, 2> ends{};
  checked(::pipe2(ends.data(), O_CLOEXEC), "pipe");
  read_end = data::Descriptor(ends[0]);
  write_end = data::Descriptor(ends[1]);
}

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

int LauncherProcess::run(std::vector<std::string> command, const Observer& observer) {
  start(command);
  // After a lost host, SIGTERM crashes Open MPI 4.1's mpirun, so it gets SIGKILL. Another launcher
  // gets SIGTERM first, because it may have a job to cancel.
  const bool is_mpirun = std::filesystem::path(command[0]).filename().string().starts_with("mpi");
  bool has_killed = false;
  const auto notify = [&] {
    const std::string errors = std::exchange(unobserved_errors_, {});
    if (observer) observer(errors);
  };
  while (launcher_ != 0) {
    poll_once();
    notify();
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
  if (has_killed || (is_mpirun && status_ != 0)) end_leftovers();
  flush_output();
  notify();
  if (is_quitting_) return 128 + SIGINT;
  return has_killed ? 1 : status_;
}

void LauncherProcess::end_leftovers() {
  const pid_t session = std::exchange(session_, 0);
  if (session == 0) return;
  for (const int signal : {is_quitting_ ? SIGKILL : SIGTERM, SIGKILL}) {
    for (const pid_t process : processes_in(session)) ::kill(process, signal);
    for (const auto end = Clock::now() + signal_grace; Clock::now() < end; poll_once()) {
      if (processes_in(session).empty()) return;
    }
  }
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

pid_t LauncherProcess::start_beside(std::vector<std::string> command, int output, int errors) {
  const data::Descriptor no_input(checked(::open("/dev/null", O_RDONLY | O_CLOEXEC), "/dev/null"));
  const pid_t child = spawn(command, {no_input.number(), output, errors});
  side_statuses_[child].reset();
  return child;
}

// mpirun gives each ssh a process group of its own, so killing the child's group would miss them.
void LauncherProcess::end_beside(pid_t child) {
  for (const pid_t process : processes_in(child)) ::kill(process, SIGKILL);
  side_statuses_.erase(child);
}

pid_t LauncherProcess::spawn(std::vector<std::string>& command, std::array<int, 3> streams) const {
  std::vector<char*> words;
  words.reserve(command.size() + 1);
  for (std::string& word : command) words.push_back(word.data());
  words.push_back(nullptr);
  Pipe start_failure;
  const pid_t child = checked(::fork(), "fork");
  if (child == 0) {
    ::setsid();
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    ::sigprocmask(SIG_SETMASK, &mask_before_, nullptr);
    ::sched_setaffinity(0, sizeof cores_at_start, cores_at_start.data());
    for (int stream = 0; stream < 3; ++stream) {
      if (streams[stream] >= 0) ::dup2(streams[stream], stream);
    }
    ::execvp(words[0], words.data());
    const int code = errno;
    std::_Exit(::write(start_failure.write_end.number(), &code, sizeof code) > 0 ? 127 : 126);
  }
  start_failure.write_end.close();
  if (int code = 0; ::read(start_failure.read_end.number(), &code, sizeof code) > 0) {
    throw UsageError("cannot run " + command[0] + ": " + std::generic_category().message(code));
  }
  return child;
}

void LauncherProcess::start(std::vector<std::string>& command) {
  std::optional<Pipe> output;
  if (output_can_be_closed()) output.emplace();
  Pipe errors;
  launcher_ =
      spawn(command, {-1, output ? output->write_end.number() : -1, errors.write_end.number()});
  session_ = launcher_;
  output_.read_from(output ? std::move(output->read_end) : data::Descriptor());
  errors_.read_from(std::move(errors.read_end));
  recent_errors_.clear();
  unobserved_errors_.clear();
  kill_at_ = resend_at_ = Clock::time_point::max();
  resend_interval_ = first_resend_interval;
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
  kill_after(quit_grace);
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
  const std::string errors = errors_.transfer();
  recent_errors_ += errors;
  unobserved_errors_ += errors;
  if (recent_errors_.find(lost_host_message) != std::string::npos) {
    kill_after(abort_grace);
    recent_errors_.clear();
  }
  recent_errors_.erase(
      0, recent_errors_.size() - std::min(recent_errors_.size(), lost_host_message.size()));
}

void LauncherProcess::reap() {
  int status = 0;
  pid_t child = 0;
  while ((child = ::waitpid(-1, &status, WNOHANG)) > 0) {
    const int code = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (side_statuses_.contains(child)) side_statuses_[child] = code;
    if (child != launcher_) continue;
    launcher_ = 0;
    status_ = code;
  }
  has_children_ = child == 0;
}

}  // namespace roundel::tool
