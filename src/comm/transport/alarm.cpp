#include "comm/transport/alarm.hpp"

#include <algorithm>

#include "base/wire.hpp"
#include "comm/transport/post.hpp"

namespace roundel {
namespace {

// These keep an alarm within what the post carries.
constexpr std::size_t longest_message = 2000;
constexpr std::size_t most_lost_hosts = 8;

}  // namespace

void raise_alarm(const Communicator& job, Alarm alarm, const std::vector<int>& silent) noexcept {
  try {
    alarm.message.resize(std::min(alarm.message.size(), longest_message));
    alarm.lost_hosts.resize(std::min(alarm.lost_hosts.size(), most_lost_hosts));
    const std::string bytes = wire::encode(alarm);
    Post post(job, Post::Topic::alarm);
    for (int peer = 0; peer < job.size(); ++peer) {
      if (peer != job.rank() && !std::ranges::binary_search(silent, peer)) post.send(peer, bytes);
    }
    poll_for_at_most(std::chrono::seconds(1), [&] { return post.has_sent_all(); });
  } catch (const std::exception&) {
    // Ranks that were not reached give up by their own deadline.
  }
}

bool alarm_is_waiting(const Communicator& job) {
  return Post(job, Post::Topic::alarm).has_letter();
}

std::optional<Alarm> receive_alarm(const Communicator& job) {
  const std::optional<Post::Letter> letter = Post(job, Post::Topic::alarm).receive();
  return letter ? std::optional(wire::decode<Alarm>(letter->bytes)) : std::nullopt;
}

}  // namespace roundel
