// Makes sure that MPI is running for a context, and that the context ends before MPI does.
#pragma once

#include <mpi.h>

#include <functional>

namespace roundel {

class MpiSession {
 public:
  /// What the end of a context shows about finalising MPI at exit, which waits for every rank.
  enum class Outlook {
    unchanged,
    all_ranks_alive,  ///< The whole world closed together, which outweighs earlier failures.
    ranks_may_be_dead,
    mpi_is_stuck,  ///< A thread of this process is still inside a call.
  };

  /// If MPI is not running, calls `start`, or throws UsageError if that is empty. MPI cannot start
  /// twice, so it then runs for later contexts to use, until a clean exit calls `finalize`.
  MpiSession(const std::function<void()>& start, std::function<void()> finalize);
  MpiSession(const MpiSession&) = delete;
  MpiSession& operator=(const MpiSession&) = delete;
  ~MpiSession();

  /// Whether any thread may call MPI at any time.
  bool allows_threads() const { return allows_threads_; }
  /// Whether MPI says that it can send and receive device memory.
  static bool takes_device_pointers();
  /// Has `close` run at the start of MPI_Finalize, or of a clean exit that would
  /// finalise MPI, if that comes before end().
  void before_finalize(std::function<void()> close);
  /// Has open contexts closed at a clean exit before the libraries started so far are torn down.
  static void close_contexts_first_at_exit();
  /// Takes back what before_finalize() told MPI. Unlike end(), it calls MPI.
  void detach() noexcept;
  void end(Outlook outlook) noexcept;

 private:
  static int on_delete(MPI_Comm, int, void* session, void*);

  bool ended_ = false;
  bool allows_threads_ = false;
  int key_ = MPI_KEYVAL_INVALID;
  std::function<void()> close_;
};

}  // namespace roundel
