#include "support/gpu_double/nccl/call.hpp"

#include <algorithm>
#include <array>
#include <cstring>

#include "support/gpu_double/machine.hpp"
#include "support/gpu_double/nccl/arithmetic.hpp"

namespace roundel::gpu_double {

const char* NcclCall::name() const {
  return std::array{"ncclAllReduce",     "ncclReduce", "ncclBroadcast", "ncclAllGather",
                    "ncclReduceScatter", "ncclSend",   "ncclRecv"}
      .at(static_cast<std::size_t>(kind));
}

std::size_t NcclCall::part_bytes() const { return count * size_of(type); }

std::size_t NcclCall::input_bytes() const {
  if (kind == Kind::receive || (kind == Kind::broadcast && rank != root_or_peer)) return 0;
  return part_bytes() * (kind == Kind::reduce_scatter ? size : 1);
}

std::size_t NcclCall::output_bytes() const {
  if (kind == Kind::send || (kind == Kind::reduce && rank != root_or_peer)) return 0;
  return part_bytes() * (kind == Kind::allgather ? size : 1);
}

std::string NcclCall::signature() const {
  std::string text = is_collective() ? name() : "a transfer";
  text += " of " + std::to_string(count) + ' ' + name_of(type);
  if (kind == Kind::allreduce || kind == Kind::reduce || kind == Kind::reduce_scatter) {
    text += ", " + name_of(operation);
  }
  if (kind == Kind::reduce || kind == Kind::broadcast) {
    text += ", root " + std::to_string(root_or_peer);
  }
  return text;
}

void NcclCall::check_buffers() const {
  const std::byte* from = machine().reach_from_device(name(), input, input_bytes());
  const std::byte* to = machine().reach_from_device(name(), output, output_bytes());
  if (from == nullptr || to == nullptr) return;
  if (to >= from + input_bytes() || from >= to + output_bytes()) return;
  const std::size_t own_part = rank * part_bytes();
  if (from + (kind == Kind::reduce_scatter ? own_part : 0) !=
      to + (kind == Kind::allgather ? own_part : 0)) {
    violation(std::string(name()) + "'s buffers overlap, but not at the in-place offset");
  }
}

std::vector<Address> NcclCall::awaited_messages() const {
  if (kind == Kind::send) return {{root_or_peer, Channel::received, sequence}};
  if (kind == Kind::receive) return {{root_or_peer, Channel::sent, sequence}};
  std::vector<Address> addresses(size);
  for (int peer = 0; peer < size; ++peer) addresses[peer] = {peer, Channel::collective, sequence};
  return addresses;
}

void NcclCall::send_input(Mesh& mesh) const {
  const std::span all(machine().reach_from_device(name(), input, input_bytes()), input_bytes());
  if (!is_collective()) {
    const Channel channel = kind == Kind::send ? Channel::sent : Channel::received;
    mesh.send({root_or_peer, channel, sequence}, signature(), all);
    return;
  }
  // An allreduce sends zeros as an empty message, which keeps the library's start-up trial cheap.
  const bool sends_zeros = kind == Kind::allreduce && all[0] == std::byte{0} &&
                           std::memcmp(all.data(), all.data() + 1, all.size() - 1) == 0;
  for (const Address& to : awaited_messages()) {
    std::span part = sends_zeros ? all.first(0) : all;
    if (kind == Kind::reduce_scatter) part = all.subspan(to.peer * part_bytes(), part_bytes());
    if (kind == Kind::reduce && to.peer != root_or_peer) part = {};
    mesh.send(to, signature(), part);
  }
}

void NcclCall::write_output(Mesh& mesh) const {
  std::vector<std::string> parts;
  for (const Address& from : awaited_messages()) {
    Message message = mesh.take(from);
    if (message.label != signature()) {
      violation("NCCL calls do not match: number " + std::to_string(sequence) + " is " +
                signature() + " on rank " + std::to_string(rank) + " but " + message.label +
                " on rank " + std::to_string(from.peer));
    }
    parts.push_back(std::move(message.data));
  }
  std::byte* to = machine().reach_from_device(name(), output, output_bytes());
  if (to == nullptr) return;
  if (kind == Kind::allreduce || kind == Kind::reduce || kind == Kind::reduce_scatter) {
    if (std::ranges::all_of(parts, &std::string::empty)) {
      std::memset(to, 0, output_bytes());
      return;
    }
    for (std::string& part : parts) part.resize(part_bytes());
    if (uses_nvls) {
      std::rotate(parts.begin(), std::next(parts.begin(), static_cast<int>(sequence % size)),
                  parts.end());
    }
    reduce(parts, type, operation, to);
    return;
  }
  for (const std::string& part : parts) {
    std::memcpy(to, part.data(), part.size());
    to += part.size();
  }
}

}  // namespace roundel::gpu_double
