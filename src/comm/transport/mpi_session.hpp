// The life of MPI in this process: it is running while a context is open, and every context closes
// before it is finalised.
#pragma once

#include <mpi.h>

#include <functional>

#include "comm/transport/wait.hpp"

namespace roundel {

/// Starts MPI, asking for MPI_THREAD_MULTIPLE.
void mpi_init();
void mpi_finalize();
/// Returns whether any thread may call MPI at any time.
bool mpi_allows_threads();
int mpi_rank(MPI_Comm comm);
int mpi_world_size();
/// Throws UsageError unless MPI is running and `handle` is Fortran's number for a communicator.
MPI_Comm mpi_comm_from_fortran(int handle);
/// Runs a barrier over MPI_COMM_WORLD, for the time before a context has a communicator.
void mpi_world_barrier(WaitPolicy& wait_policy);

class MpiSession {
 public:
  /// How a context ended. It decides whether to finalise MPI at exit, which waits for every rank.
  enum class EndState {
    unchanged,
    all_ranks_alive,  ///< The whole world closed together, which outweighs earlier failures.
    ranks_may_be_dead,
    mpi_is_stuck,  ///< A thread of this process is still inside a call.
  };

  /// If MPI is not running, calls `start`, or throws UsageError if that is empty. MPI cannot start
  /// twice, so it stays up for later contexts until a clean exit calls `finalize`.
  MpiSession(const std::function<void()>& start, std::function<void()> finalize);
  MpiSession(const MpiSession&) = delete;
  MpiSession& operator=(const MpiSession&) = delete;
  ~MpiSession();

  bool allows_threads() const { return allows_threads_; }
  /// Returns whether MPI is CUDA-aware, and so can send and receive device memory.
  static bool takes_device_pointers();
  struct Closer {
    std::function<void()> begin;  ///< Starts to close the context, and does not wait.
    std::function<void()> close;
  };
  /// Arranges for the context to close if MPI_Finalize or a clean exit comes before end().
  void before_finalize(Closer closer);
  /// Arranges for a clean exit to close open contexts before it tears down the libraries that have
  /// been started so far, such as CUDA.
  static void close_contexts_first_at_exit();
  /// Undoes before_finalize(). Unlike end(), it calls MPI and so may hang.
  void detach() noexcept;
  void end(EndState state) noexcept;

 private:
  static int on_delete(MPI_Comm, int, void* session, void*);

  bool ended_ = false;
  bool allows_threads_ = false;
  int key_ = MPI_KEYVAL_INVALID;
  Closer closer_;
};

}  // namespace roundel
