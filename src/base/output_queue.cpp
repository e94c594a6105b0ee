#include "base/output_queue.hpp"

#include <fmt/core.h>
#include <poll.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "base/thread.hpp"

namespace roundel {
namespace {

void write_all(int descriptor, std::string_view text) {
  while (!text.empty()) {
    const ssize_t written = ::write(descriptor, text.data(), text.size());
    if (written >= 0) {
      text.remove_prefix(written);
    } else if (errno == EAGAIN) {
      pollfd output{descriptor, POLLOUT, 0};
      ::poll(&output, 1, -1);
    } else if (errno != EINTR) {
      return;  // Nobody can read the output, so there is nowhere to report this.
    }
  }
}

}  // namespace

OutputQueue::OutputQueue(int descriptor, Writer writer, std::size_t max_bytes,
                         const char* drop_notice)
    : descriptor_(descriptor), writer_(writer), max_bytes_(max_bytes), drop_notice_(drop_notice) {
  if (writer == Writer::on_demand) return;
  std::thread([this] {
    for (Lock lock(mutex_);; drain(lock)) changed_.wait(lock, [&] { return writing_; });
  }).detach();
}

void OutputQueue::push(const std::string& text, Duration limit) {
  Lock lock(mutex_);
  if (blocked_ && backlog_.size() >= max_bytes_) {
    ++dropped_;
    return;
  }
  const std::uint64_t goal = queued_ + 1;
  enqueue(lock, text);
  if (!blocked_ && !changed_.wait_for(lock, limit, [&] { return written_ >= goal; }))
    blocked_ = true;
}

bool OutputQueue::push_if_idle(const std::string& text) {
  Lock lock(mutex_);
  if (writing_) return false;
  enqueue(lock, text);
  return true;
}

bool OutputQueue::flush(Duration limit) {
  Lock lock(mutex_);
  return changed_.wait_for(lock, limit, [&] { return !writing_; });
}

void OutputQueue::enqueue(Lock& lock, const std::string& text) {
  backlog_ += text;
  ++queued_;
  if (std::exchange(writing_, true)) return;
  if (writer_ == Writer::resident) return changed_.notify_all();
  try {
    start_thread_without_signals("roundel log", [this] {
      Lock own_lock(mutex_);
      drain(own_lock);
    }).detach();
  } catch (const std::system_error&) {
    drain(lock);  // A process that is out of threads must still be able to say so.
  }
}

void OutputQueue::drain(Lock& lock) {
  while (written_ < queued_) {
    std::string text = std::exchange(backlog_, {});
    if (dropped_ > 0) text += fmt::format(fmt::runtime(drop_notice_), std::exchange(dropped_, 0));
    const std::uint64_t taken = queued_;
    lock.unlock();
    write_all(descriptor_, text);
    lock.lock();
    written_ = taken;
    changed_.notify_all();
  }
  writing_ = blocked_ = false;
}

}  // namespace roundel
