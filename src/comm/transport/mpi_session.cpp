#include "comm/transport/mpi_session.hpp"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <mutex>
#include <utility>
#include <vector>

#include "comm/transport/communicator.hpp"

namespace roundel {
namespace {

/// MPI belongs to the whole process, so this state is global too.
struct ProcessMpi {
  std::mutex mutex;
  /// A forked child inherits the exit handlers, and must not run them.
  std::atomic<pid_t> owner{0};
  std::atomic<bool> ranks_may_be_dead{false};
  std::atomic<bool> is_stuck{false};
  std::function<void()> finalize;
  std::vector<MpiSession::Closer*> closers;  ///< Those of the open contexts, oldest first.
};

ProcessMpi& process_mpi() {
  static auto* const state = new ProcessMpi;  // Exit handlers outlive static objects.
  return *state;
}

void close_at_exit(int status, void*) {
  ProcessMpi& process = process_mpi();
  if (status != 0 || getpid() != process.owner) return;
  std::unique_lock lock(process.mutex);
  // Another rank may be closing its contexts in any order, so none may wait for its turn here.
  for (const MpiSession::Closer* closer : process.closers) closer->begin();
  for (; !process.closers.empty(); lock.lock()) {
    const std::function<void()> close = process.closers.back()->close;
    process.closers.pop_back();
    lock.unlock();
    close();
  }
}

// After a failure, MPI_Finalize could wait for a dead rank, so it is skipped. The launcher then
// ends the job, as it does whenever a rank exits unfinalised. Closing comes first, since it may
// reveal a failure.
void finalize_at_exit(int status, void*) {
  close_at_exit(status, nullptr);
  const ProcessMpi& process = process_mpi();
  if (status != 0 || getpid() != process.owner) return;
  if (process.ranks_may_be_dead || process.is_stuck) return;
  int finalised = 0;
  MPI_Finalized(&finalised);
  if (finalised == 0) process.finalize();
}

}  // namespace

void mpi_init() {
  int level = 0;
  check_mpi(MPI_Init_thread(nullptr, nullptr, MPI_THREAD_MULTIPLE, &level), "MPI_Init_thread");
}

void mpi_finalize() { MPI_Finalize(); }

bool mpi_allows_threads() {
  int level = MPI_THREAD_SINGLE;
  check_mpi(MPI_Query_thread(&level), "MPI_Query_thread");
  return level == MPI_THREAD_MULTIPLE;
}

int mpi_rank(MPI_Comm comm) {
  int rank = 0;
  check_mpi(MPI_Comm_rank(comm, &rank), "MPI_Comm_rank");
  return rank;
}

int mpi_world_size() {
  int size = 0;
  check_mpi(MPI_Comm_size(MPI_COMM_WORLD, &size), "MPI_Comm_size");
  return size;
}

MPI_Comm mpi_comm_from_fortran(int handle) {
  int initialised = 0;
  int finalised = 0;
  MPI_Initialized(&initialised);
  MPI_Finalized(&finalised);
  if (initialised == 0 || finalised != 0) {
    throw UsageError("a Context was given a communicator, but MPI is not running");
  }
  MPI_Comm comm = MPI_Comm_f2c(handle);
  if (comm == MPI_Comm{}) {
    throw UsageError(std::to_string(handle) + " is not the Fortran handle of a communicator");
  }
  return comm;
}

void mpi_world_barrier(WaitPolicy& wait_policy) {
  Requests requests(wait_policy, nullptr);
  check_mpi(MPI_Ibarrier(MPI_COMM_WORLD, requests.add()), "MPI_Ibarrier");
  requests.wait();
}

MpiSession::MpiSession(const std::function<void()>& start, std::function<void()> finalize) {
  if (const pid_t owner = process_mpi().owner; owner != 0 && owner != getpid()) {
    throw UsageError("a forked child cannot make a Context, because MPI belongs to its parent");
  }
  const std::lock_guard lock(process_mpi().mutex);
  int initialised = 0;
  int finalised = 0;
  MPI_Initialized(&initialised);
  MPI_Finalized(&finalised);
  if (finalised != 0) {
    throw UsageError(
        "MPI has been finalised and cannot start again. Call MPI_Finalize after the last Context.");
  }
  if (initialised == 0) {
    if (!start) {
      throw UsageError(
          "a Context was given a communicator before MPI was started. Call MPI_Init_thread first, "
          "or construct the Context without one.");
    }
    start();
    process_mpi().finalize = std::move(finalize);
    on_exit(finalize_at_exit, nullptr);
  }
  process_mpi().owner = getpid();
  allows_threads_ = mpi_allows_threads();
}

MpiSession::~MpiSession() {
  if (ended_) return;
  detach();
  end(EndState::ranks_may_be_dead);
}

// The symbol is looked up at run time, because a program may run with another MPI than it was built
// with.
bool MpiSession::takes_device_pointers() {
  const auto query = reinterpret_cast<int (*)()>(dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support"));
  return query != nullptr && query() == 1;
}

// MPI_Finalize begins by deleting the attributes of MPI_COMM_SELF, while MPI still works.
void MpiSession::before_finalize(Closer closer) {
  closer_ = std::move(closer);
  {
    const std::lock_guard lock(process_mpi().mutex);
    process_mpi().closers.push_back(&closer_);
  }
  check_mpi(MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, on_delete, &key_, nullptr),
            "MPI_Comm_create_keyval");
  check_mpi(MPI_Comm_set_attr(MPI_COMM_SELF, key_, this), "MPI_Comm_set_attr");
}

// Exit handlers run newest first, so this one precedes those that are registered already.
void MpiSession::close_contexts_first_at_exit() {
  static std::once_flag registered;
  std::call_once(registered, [] { on_exit(close_at_exit, nullptr); });
}

int MpiSession::on_delete(MPI_Comm, int, void* session, void*) {
  auto& self = *static_cast<MpiSession*>(session);
  if (self.key_ == MPI_KEYVAL_INVALID) return MPI_SUCCESS;  // detach() is removing the attribute.
  self.key_ = MPI_KEYVAL_INVALID;
  self.closer_.close();
  return MPI_SUCCESS;
}

void MpiSession::detach() noexcept {
  if (int key = std::exchange(key_, MPI_KEYVAL_INVALID); key != MPI_KEYVAL_INVALID) {
    MPI_Comm_delete_attr(MPI_COMM_SELF, key);
    MPI_Comm_free_keyval(&key);
  }
}

void MpiSession::end(EndState state) noexcept {
  ended_ = true;
  if (state == EndState::all_ranks_alive) process_mpi().ranks_may_be_dead = false;
  if (state == EndState::ranks_may_be_dead) process_mpi().ranks_may_be_dead = true;
  if (state == EndState::mpi_is_stuck) process_mpi().is_stuck = true;
  const std::lock_guard lock(process_mpi().mutex);
  std::erase(process_mpi().closers, &closer_);
}

}  // namespace roundel
