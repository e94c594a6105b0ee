#include "train/launch/signals.hpp"

#include <omp.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>

namespace roundel::train {
namespace {

std::atomic<int> received_signal{0};
std::atomic<std::chrono::steady_clock::time_point> first_interrupt{};
sem_t signal_posted;  // A semaphore is the one way in which a handler may wake a thread.

void record_signal(int number) {
  if (int none = 0; received_signal.compare_exchange_strong(none, number)) {
    ::sem_post(&signal_posted);
  }
}

/// `timeout` and other wrappers signal both the process and its group, which counts as one Ctrl-C.
bool is_second_interrupt() {
  constexpr std::chrono::milliseconds same_interrupt{50};
  const auto now = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point first{};
  return !first_interrupt.compare_exchange_strong(first, now) && now - first > same_interrupt;
}

/// A SIGPIPE may also come from one of MPI's sockets, and MPI reports that itself.
bool output_is_closed() {
  std::array<pollfd, 2> outputs{{{STDOUT_FILENO, 0, 0}, {STDERR_FILENO, 0, 0}}};
  return ::poll(outputs.data(), outputs.size(), 0) > 0;
}

void handle_stop_signal(int number) {
  const int saved_errno = errno;
  if (number == SIGINT && is_second_interrupt()) {
    std::signal(SIGINT, SIG_DFL);
    std::raise(SIGINT);
  }
  if (number != SIGPIPE || output_is_closed()) record_signal(number);
  errno = saved_errno;
}

void catch_signal(int number) {
  struct sigaction action {};
  action.sa_handler = handle_stop_signal;
  action.sa_flags = SA_RESTART;
  ::sigaction(number, &action, nullptr);
}

bool is_ignored(int number) {
  struct sigaction action {};
  return ::sigaction(number, nullptr, &action) == 0 && action.sa_handler == SIG_IGN;
}

}  // namespace

void install_stop_signals() {
  ::sem_init(&signal_posted, 0, 0);
  catch_signal(SIGUSR1);
  // A checkpoint over `ulimit -f` then fails as it would on a full disk, and training goes on.
  std::signal(SIGXFSZ, SIG_IGN);
}

void defer_termination() {
  catch_signal(SIGTERM);
  catch_signal(SIGPIPE);
  // nohup and a shell's `&` ignore these, so that the job outlives its terminal.
  for (const int number : {SIGINT, SIGHUP}) {
    if (!is_ignored(number)) catch_signal(number);
  }
}

int received_stop_signal() {
  // A thread that SignalThread has masked may raise a signal on itself, which then stays pending.
  sigset_t pending;
  ::sigpending(&pending);
  for (const int number : {SIGUSR1, SIGTERM}) {
    if (sigismember(&pending, number) == 1) record_signal(number);
  }
  return received_signal;
}

StopSignalWatcher::StopSignalWatcher(std::function<void(int)> on_signal)
    : thread_([this, on_signal = std::move(on_signal)] {
        while (!ending_ && received_signal == 0) ::sem_wait(&signal_posted);
        if (!ending_) on_signal(received_signal);
      }) {}

StopSignalWatcher::~StopSignalWatcher() {
  ending_ = true;
  ::sem_post(&signal_posted);
  thread_.join();
}

SignalThread::SignalThread() : thread_([ended = end_.get_future()] { ended.wait(); }) {
  sigset_t asynchronous;
  sigfillset(&asynchronous);
  // These are caused by the thread that receives them, so no other thread can take them.
  for (const int number : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT, SIGPIPE,
                           SIGXFSZ, SIGTTIN, SIGTTOU}) {
    sigdelset(&asynchronous, number);
  }
  pthread_sigmask(SIG_BLOCK, &asynchronous, &previous_mask_);
  omp_pause_resource_all(omp_pause_soft);  // End OpenMP's workers, which have the previous mask.
}

SignalThread::~SignalThread() {
  pthread_sigmask(SIG_SETMASK, &previous_mask_, nullptr);
  end_.set_value();
  thread_.join();
}

}  // namespace roundel::train
