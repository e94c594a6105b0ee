// Short messages between ranks. They go point to point, outside the order of collectives, so they
// reach ranks wherever those are waiting. Nothing here blocks. One thread at a time.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "comm/transport/communicator.hpp"

namespace roundel {

class Post {
 public:
  enum class Topic { alarm = 911, roll_call };

  struct Letter {
    int sender;
    std::string bytes;
  };

  Post(const Communicator& job, Topic topic) : job_(job), tag_(static_cast<int>(topic)) {}
  Post(const Post&) = delete;
  Post& operator=(const Post&) = delete;
  /// MPI cannot take a message back, so the bytes of any that has not left are never freed.
  ~Post();

  /// Best effort. Up to about 3 KB leave without waiting for the receiver, and arrive whole.
  void send(int peer, const std::string& bytes);
  bool has_sent_all();
  bool has_letter() const { return probe().has_value(); }
  std::optional<Letter> receive();
  /// The totals of this object.
  std::int64_t sent() const { return sent_; }
  std::int64_t received() const { return received_; }

 private:
  struct Outgoing {
    MPI_Request request = MPI_REQUEST_NULL;
    std::string bytes;
  };

  std::optional<MPI_Status> probe() const;

  const Communicator& job_;
  int tag_;
  std::int64_t sent_ = 0;
  std::int64_t received_ = 0;
  std::vector<std::unique_ptr<Outgoing>> outgoing_;
};

}  // namespace roundel
