// oneDNN's matrix kernels point the stack register at the start of a heap block. A signal handler
// that runs on such a thread writes its frame below that block, and corrupts the heap. So handlers,
// ours or the program's, get a thread of their own.
#pragma once

#include <omp.h>
#include <pthread.h>

#include <csignal>
#include <future>
#include <thread>

namespace roundel::train {

/// While it lives, signals sent to the process reach neither this thread nor those that it starts.
class SignalShelter {
 public:
  SignalShelter() : listener_([ended = end_.get_future()] { ended.wait(); }) {
    sigset_t sent;
    sigfillset(&sent);
    // A thread brings these on itself.
    for (const int own : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS, SIGABRT, SIGPIPE,
                          SIGXFSZ, SIGTTIN, SIGTTOU}) {
      sigdelset(&sent, own);
    }
    pthread_sigmask(SIG_BLOCK, &sent, &before_);
    omp_pause_resource_all(omp_pause_soft);  // Workers that exist already have the old mask.
  }
  SignalShelter(const SignalShelter&) = delete;
  SignalShelter& operator=(const SignalShelter&) = delete;
  ~SignalShelter() {
    pthread_sigmask(SIG_SETMASK, &before_, nullptr);
    end_.set_value();
    listener_.join();
  }

 private:
  std::promise<void> end_;
  std::thread listener_;
  sigset_t before_{};
};

}  // namespace roundel::train
