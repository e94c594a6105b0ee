#include "comm/engine/point_to_point.hpp"

#include <fmt/core.h>

#include <utility>

#include "base/text.hpp"
#include "comm/health/timeouts.hpp"

namespace roundel::detail {
namespace {

static_assert(protocol::Envelope::any_rank == Context::any_rank);

/// An offer with this much payload still leaves without waiting for its receiver.
constexpr std::size_t max_payload_bytes = 1024;

bool is_send(const Operation& operation) {
  return operation.request.signature.kind == protocol::Kind::send;
}

}  // namespace

PointToPoint::PointToPoint(ProcessGroup& group, OnFinished on_finished, OnFailure on_failure)
    : group_(group),
      on_finished_(std::move(on_finished)),
      on_failure_(std::move(on_failure)),
      channel_(group.ranks(), ControlChannel::Tag::point_to_point),
      matcher_(group.rank(), group.topology().hosts) {}

void PointToPoint::submit(const OperationPointer& operation) {
  const std::lock_guard lock(mutex_);
  if (group_.allows_threads() && !worker_) worker_.emplace("roundel p2p");
  submitted_.push_back(operation);
  unfinished_.insert(operation);
  is_busy_ = was_used_ = true;
  if (!worker_) return;
  if (std::exchange(is_running_, true)) return wake_thread_.notify_one();
  is_alive_ = true;
  worker_->post([this] { run_until_idle(); });
}

void PointToPoint::run_until_idle() {
  // A peer's answer usually comes sooner than a sleep would end.
  const std::chrono::microseconds spin_time(group_.topology().core_share >= 1 ? 200 : 0);
  for (Clock::time_point moved = Clock::now();;) {
    if (serve()) moved = Clock::now();
    std::unique_lock lock(mutex_);
    is_running_ = is_busy_ && !failed_;
    if (!is_running_) return;
    if (const Duration idle = Clock::now() - moved;
        idle > spin_time + std::chrono::microseconds(10)) {
      wake_thread_.wait_for(lock, backoff_after(idle), [&] { return !submitted_.empty(); });
    } else {
      lock.unlock();
      std::this_thread::yield();
    }
  }
}

bool PointToPoint::serve() noexcept {
  const std::unique_lock serving(serving_, std::try_to_lock);
  if (!serving || failed_) return false;
  is_alive_ = true;
  try {
    return advance();
  } catch (const std::exception&) {
    if (!failed_.exchange(true)) on_failure_(std::current_exception());
    return false;
  }
}

bool PointToPoint::advance() {
  group_.select_gpu();
  const Duration now = clock_.elapsed();
  const bool closing = closing_;  // It is read first, so that no submission can follow it.
  std::vector<OperationPointer> submitted;
  {
    const std::lock_guard lock(mutex_);
    submitted.swap(submitted_);
  }
  bool moved = !submitted.empty();
  for (const OperationPointer& operation : submitted) post(operation, now);
  if (closing) matcher_.close();
  while (const std::optional<ControlChannel::Message> message = channel_.receive()) {
    matcher_.handle(message->sender, wire::decode<protocol::MatchPacket>(message->bytes));
    moved = true;
  }
  for (const auto& [peer, packet] : matcher_.take_packets()) {
    if (!finishing_) channel_.send(peer, wire::encode(packet));
  }
  for (protocol::Match& match : matcher_.take_matches()) begin_transfer(std::move(match), now);
  for (auto& entry : transfers_) moved |= advance_transfer(entry.second, now);
  std::erase_if(transfers_, [](const auto& entry) { return entry.second.empty(); });
  if (now >= next_stall_check_) check_for_stalls(now);

  const bool has_sent_all = channel_.has_sent_all();
  const std::lock_guard lock(mutex_);
  is_busy_ = !unfinished_.empty() || !has_sent_all;
  return moved;
}

void PointToPoint::post(const OperationPointer& operation, Duration now) {
  const protocol::Signature& signature = operation->request.signature;
  protocol::Envelope envelope{next_id_++, operation->peer, operation->tag, signature.type,
                              signature.shape};
  Message& message = unmatched_.emplace(envelope.id, Message{operation, now}).first->second;
  if (!is_send(*operation)) return matcher_.recv(std::move(envelope));
  if (signature.memory == Memory::host && signature.bytes() <= max_payload_bytes) {
    message.payload.resize(signature.bytes());
    copy(*operation, reinterpret_cast<std::byte*>(message.payload.data()), {0, signature.bytes()});
    envelope.payload = message.payload;
  }
  matcher_.send(std::move(envelope));
}

void PointToPoint::begin_transfer(protocol::Match match, Duration now) {
  Message message = std::move(unmatched_.at(match.id));
  unmatched_.erase(match.id);
  if (!match.error.empty()) return complete(message.operation, {}, match.error);
  const bool sends = is_send(*message.operation);
  message.since = now;
  if (!sends) {
    message.operation->peer = match.peer;
    message.payload = std::move(match.payload);
  }
  transfers_[{match.peer, sends ? Direction::send : Direction::receive}].push_back(
      std::move(message));
}

bool PointToPoint::advance_transfer(std::deque<Message>& queue, Duration now) {
  Message& message = queue.front();
  Operation& operation = *message.operation;
  const std::size_t bytes = operation.request.signature.bytes();
  const bool sends = is_send(operation);
  if (!message.started) {
    std::erase_if(operation.inputs_ready, [](const EventPointer& event) { return event->query(); });
    if (!operation.inputs_ready.empty()) return false;
    message.started = Clock::now();
    message.stream = std::make_unique<ChunkStream>(group_.ranks(), operation.peer,
                                                   sends ? Direction::send : Direction::receive,
                                                   bytes - message.payload.size(), buffers_);
    if (!sends)
      copy(operation, reinterpret_cast<std::byte*>(message.payload.data()),
           {0, message.payload.size()});
  }
  const bool moved =
      message.stream->advance([&](std::byte* chunk, Range part) { copy(operation, chunk, part); });
  if (moved) message.since = now;
  if (!message.stream->finished()) return moved;

  const Clock::time_point end = Clock::now();
  if (Timeline* timeline = group_.timeline()) {
    timeline->add(fmt::format("{} rank {}", sends ? "to" : "from", operation.peer),
                  describe(operation.request), *message.started, end,
                  fmt::format(R"("bytes":{},"tag":{})", bytes, operation.tag));
  }
  complete(
      message.operation,
      {.operations = 1, .transfers = 1, .bytes = bytes, .transfer_time = end - *message.started});
  queue.pop_front();
  if (!queue.empty()) queue.front().since = now;
  return true;
}

void PointToPoint::copy(const Operation& operation, std::byte* chunk, Range part) {
  if (part.size() == 0) return;
  const std::lock_guard lock(tensors_);
  if (failed_) throw CommunicationError("the context has failed");
  Device& device = group_.device(operation.request.signature.memory);
  if (!device.is_host() && !copy_stream_) copy_stream_ = device.create_stream();
  const Conversion& tensor = operation.tensors[0];
  std::byte* const target = is_send(operation) ? chunk : tensor.target + part.begin;
  const std::byte* const source = is_send(operation) ? tensor.source + part.begin : chunk;
  device.copy(target, source, part.size(), copy_stream_.get());
  // The tensor is ready and the stream has no other work, so this wait is short.
  if (const EventPointer copied = device.record_event(copy_stream_.get()))
    copied->synchronize([] {});
}

void PointToPoint::complete(const OperationPointer& operation, const Statistics& delta,
                            const std::string& error) {
  {
    const std::lock_guard lock(mutex_);
    if (unfinished_.erase(operation) == 0) return;
  }
  if (!error.empty()) operation->error = std::make_exception_ptr(MismatchError(error));
  on_finished_({&operation, 1}, delta);
}

void PointToPoint::check_for_stalls(Duration now) {
  next_stall_check_ = now + wait_check_period;
  const Settings& settings = group_.settings();
  std::vector<std::string> late;
  const auto check = [&](Message& message, bool is_matched) {
    const Operation& operation = *message.operation;
    const Duration waited = now - message.since;
    if (!is_matched && !is_send(operation) && waited >= wait_check_period)
      matcher_.watch(operation.peer);
    const bool overdue = waited >= settings.late_rank_timeout();
    if (!overdue && (message.warned || waited < settings.options.stall_warning)) return;
    const std::string purpose =
        operation.tag == subset_tag
            ? "join a new process set, or for a member that this peer is waiting for"
            : fmt::format("{} a message with tag {}", is_send(operation) ? "receive" : "send",
                          operation.tag);
    const std::string wait =
        fmt::format("waited {} for {} to {}{}", describe_duration(waited),
                    operation.peer == Context::any_rank
                        ? "any rank"
                        : describe_ranks({operation.peer}, group_.topology().hosts),
                    purpose, is_matched ? ", which both ranks have submitted" : "");
    if (overdue) {
      throw CommunicationError(fmt::format("gave up after {} ({}): {}.",
                                           describe_duration(settings.late_rank_timeout()),
                                           settings.late_rank_timeout_name(), wait));
    }
    message.warned = true;
    late.push_back(wait);
  };
  for (auto& entry : unmatched_) check(entry.second, /*is_matched=*/false);
  for (auto& entry : transfers_) check(entry.second.front(), /*is_matched=*/true);
  if (late.empty()) return;
  group_.log().write(
      LogLevel::warning,
      describe_list(late, 8, "; ") +
          ". Every send needs its recv; if a rank is only slow, the job will go on.");
}

void PointToPoint::check_thread() {
  const Duration limit = call_timeout(group_.options());
  {
    const std::lock_guard lock(mutex_);
    const Duration now = watch_clock_.elapsed();
    if (is_alive_.exchange(false) || !is_running_) last_seen_alive_ = now;
    if (now - last_seen_alive_ < limit || failed_.exchange(true)) return;
  }
  on_failure_(std::make_exception_ptr(CommunicationError(
      fmt::format("a send or recv has been stuck in a call to MPI or CUDA for {} ({})",
                  describe_duration(limit), call_timeout_name(group_.options())))));
}

void PointToPoint::finish() {
  CommHierarchy& hierarchy = group_.hierarchy();
  WaitMonitor& monitor = group_.monitor();
  if (hierarchy.on_all_ranks(!was_used_)) return;
  const auto is_idle = [&] {
    serve();
    check_thread();
    monitor.throw_if_requested();
    return !is_busy_;
  };
  while (!hierarchy.on_all_ranks(poll_briefly(monitor, is_idle))) continue;
  // No rank sends any more, so the totals are equal only when everything has arrived.
  const auto surplus = [&] {
    const std::lock_guard serving(serving_);
    finishing_ = true;
    return channel_.sent() - channel_.received();
  };
  poll_until(monitor, [&] {
    is_idle();
    return group_.ranks().allreduce_sum(surplus()) == 0;
  });
  poll_until(monitor, is_idle);
}

std::set<OperationPointer> PointToPoint::abandon() {
  failed_ = true;
  // Only a copy that is stuck inside CUDA keeps this lock for long. ThreadSanitizer does not see
  // a lock that is taken with a deadline on the steady clock.
  const std::unique_lock tensors(tensors_, std::chrono::system_clock::now() + min_stuck_time);
  const std::lock_guard lock(mutex_);
  submitted_.clear();
  return std::exchange(unfinished_, {});
}

bool PointToPoint::stop(Duration limit) {
  failed_ = true;
  return !worker_ || worker_->wait_for(limit);
}

}  // namespace roundel::detail
