// Runs sends and receives beside the rounds of negotiation, so that neither waits for the other.
// The MessageMatcher pairs them up, and a ChunkStream moves each one's bytes through MPI. Device
// tensors are staged on a stream of their own, so they need no place in the order of NCCL's
// kernels.
//
// A thread of its own does all this while there is work, so no caller can get stuck in MPI. If MPI
// allows no threads, callers do it by serve(). Any thread may call any method but finish().
#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <set>
#include <span>
#include <vector>

#include "base/thread.hpp"
#include "comm/engine/operation.hpp"
#include "comm/engine/process_group.hpp"
#include "comm/protocol/message_matcher.hpp"
#include "comm/transport/chunk_stream.hpp"
#include "comm/transport/control_channel.hpp"

namespace roundel::detail {

class PointToPoint {
 public:
  using OnFinished = std::function<void(std::span<const OperationPointer>, const Statistics&)>;
  /// Must have the context fail, which leads to abandon().
  using OnFailure = std::function<void(std::exception_ptr)>;

  PointToPoint(ProcessGroup& group, OnFinished on_finished, OnFailure on_failure);

  void submit(const OperationPointer& operation);
  /// No more submissions will come.
  void close() { closing_ = true; }
  /// Whether the driver of the rounds must call serve(), as no thread of this class is listening.
  bool needs_serving() const { return closing_ || (!group_.allows_threads() && is_busy_); }
  /// Does what can be done without waiting for a peer, and returns whether anything moved.
  bool serve() noexcept;
  /// Fails the context if the thread has been stuck in a call for too long.
  void check_thread();

  /// Collective, on the driving thread, once all ranks have closed. Ends all operations, and
  /// receives every packet, since some MPI libraries fail in MPI_Finalize if one is left.
  void finish();
  /// Returns the operations that have not ended, whose tensors are never touched again.
  std::set<OperationPointer> abandon();
  /// Call this after finish() or abandon(). Returns false if the thread is stuck.
  bool stop(Duration limit);

 private:
  using Direction = ChunkStream::Direction;

  struct Message {
    OperationPointer operation;
    Duration since;  ///< When it last made progress.
    bool warned = false;
    std::string payload{};  ///< The tensor's bytes, if they travel with the offer.
    std::optional<Clock::time_point> started{};
    std::unique_ptr<ChunkStream> stream{};
  };

  void run_until_idle();
  bool advance();
  void post(const OperationPointer& operation, Duration now);
  void begin_transfer(protocol::Match match, Duration now);
  bool advance_transfer(std::deque<Message>& queue, Duration now);
  /// Copies between a part of the operation's tensor and the host, in the operation's direction.
  void copy(const Operation& operation, std::byte* chunk, Range part);
  void complete(const OperationPointer& operation, const Statistics& delta,
                const std::string& error = {});
  void check_for_stalls(Duration now);

  ProcessGroup& group_;
  OnFinished on_finished_;
  OnFailure on_failure_;

  std::mutex serving_;  ///< Guards this block, and is held during calls to MPI.
  ControlChannel channel_;
  protocol::MessageMatcher matcher_;
  AwakeClock clock_;
  Duration next_stall_check_{0};
  protocol::RequestId next_id_ = 0;
  std::map<protocol::RequestId, Message> unmatched_;
  std::vector<ChunkStream::Buffer> buffers_;
  /// Both ranks queue their messages in the order of the matches, and move only the first.
  std::map<std::pair<int, Direction>, std::deque<Message>> transfers_;
  OwnedStream copy_stream_;
  bool finishing_ = false;

  std::mutex mutex_;  ///< Guards this block, and is never held during a call to MPI or CUDA.
  std::condition_variable wake_thread_;
  std::vector<OperationPointer> submitted_;
  std::set<OperationPointer> unfinished_;
  bool is_running_ = false;
  AwakeClock watch_clock_;
  Duration last_seen_alive_{0};

  std::timed_mutex tensors_;  ///< It is held while a caller's tensor is touched.
  std::atomic<bool> is_busy_{false};
  std::atomic<bool> is_alive_{false};  ///< Every pass sets it, and check_thread() clears it.
  std::atomic<bool> was_used_{false};
  std::atomic<bool> closing_{false};
  std::atomic<bool> failed_{false};
  std::optional<Worker> worker_;
};

}  // namespace roundel::detail
