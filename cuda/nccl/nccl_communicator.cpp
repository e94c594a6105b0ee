// Every call that Roundel makes to NCCL. The communicator is non-blocking, because only that kind
// can be aborted safely.
#include <fmt/core.h>
#include <nccl.h>
#include <nvtx3/nvToolsExt.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <cstring>
#include <future>
#include <list>
#include <mutex>
#include <optional>
#include <stdexcept>
#include <thread>
#include <utility>
#include <vector>

#include "roundel/errors.hpp"
#include "runtime/nccl_communicator.hpp"

namespace roundel::cuda {
namespace {

ncclDataType_t to_nccl(DataType type) {
  switch (type) {
    case DataType::int8:
      return ncclInt8;
    case DataType::uint8:
      return ncclUint8;
    case DataType::int32:
      return ncclInt32;
    case DataType::uint32:
      return ncclUint32;
    case DataType::int64:
      return ncclInt64;
    case DataType::uint64:
      return ncclUint64;
    case DataType::float16:
      return ncclFloat16;
    case DataType::bfloat16:
      return ncclBfloat16;
    case DataType::float32:
      return ncclFloat32;
    case DataType::float64:
      return ncclFloat64;
    default:
      throw std::logic_error(to_string(type) + " must be widened for NCCL");
  }
}

ncclRedOp_t to_nccl(Reduction reduction) {
  switch (reduction) {
    case Reduction::sum:
      return ncclSum;
    case Reduction::average:
      return ncclAvg;
    case Reduction::min:
      return ncclMin;
    case Reduction::max:
      return ncclMax;
    case Reduction::product:
      return ncclProd;
    default:
      throw std::logic_error(to_string(reduction) + " is built from other reductions");
  }
}

void check_nccl(ncclResult_t result, const char* call, ncclComm_t comm) {
  if (result == ncclSuccess || result == ncclInProgress) return;
  const char* detail = ncclGetLastError(comm);
  const bool has_detail = detail != nullptr && *detail != '\0';
  throw CommunicationError(fmt::format("{} failed: {}{}{}", call, ncclGetErrorString(result),
                                       has_detail ? ". " : "", has_detail ? detail : ""));
}

/// The rank that makes a communicator's id sends this to the others.
struct CommunicatorId {
  ncclUniqueId unique_id;
  bool excludes_nvls;
};

/// Turns NVLS off for the communicators that start while this object exists, because NVSwitch adds
/// in a varying order. Only NCCL_ALGO can do that for one communicator, so it is set for that long.
class NvlsExclusion {
 public:
  NvlsExclusion() {
    const std::lock_guard lock(mutex);
    if (holders == 0 && std::getenv(variable) != nullptr) return;
    if (holders++ == 0) publish(/*excluding=*/true);
    holds_ = true;
  }
  NvlsExclusion(const NvlsExclusion&) = delete;
  NvlsExclusion& operator=(const NvlsExclusion&) = delete;
  ~NvlsExclusion() {
    const std::lock_guard lock(mutex);
    if (holds_ && --holders == 0) publish(/*excluding=*/false);
  }

  static bool user_has_chosen() {
    const std::lock_guard lock(mutex);
    return holders == 0 && std::getenv(variable) != nullptr;
  }

 private:
  // NCCL's, MPI's and the program's threads may be inside getenv. setenv may free the array that
  // they read and unsetenv shifts it, so `environ` is pointed at a copy that is never freed.
  static void publish(bool excluding) {
    static auto& copies = *new std::list<std::vector<char*>>;
    char* const ours = const_cast<char*>(setting);
    std::vector<char*>& copy = copies.emplace_back();
    for (char** entry = environ; entry != nullptr && *entry != nullptr; ++entry) {
      if (*entry != ours) copy.push_back(*entry);
    }
    if (excluding) copy.push_back(ours);
    copy.push_back(nullptr);
    std::atomic_ref(environ).store(copy.data());
  }

  static constexpr const char* variable = "NCCL_ALGO";
  static constexpr const char* setting = "NCCL_ALGO=^NVLS,NVLSTree";
  static inline std::mutex mutex;
  static inline int holders = 0;
  bool holds_ = false;
};

class NonBlockingCommunicator final : public NcclCommunicator {
 public:
  NonBlockingCommunicator(const std::string& id, int rank, int size, int ordinal, Device& device)
      : rank_(rank), ordinal_(ordinal), stream_(static_cast<cudaStream_t>(device.stream())) {
    CommunicatorId shared{};
    if (id.size() != sizeof shared) throw CommunicationError("NCCL's id has the wrong size");
    std::memcpy(&shared, id.data(), sizeof shared);
    if (shared.excludes_nvls) nvls_exclusion_.emplace();
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    config.blocking = 0;
    try {
      check_nccl(ncclCommInitRankConfig(&comm_, size, shared.unique_id, rank, &config),
                 "starting NCCL", nullptr);
    } catch (const Error&) {
      abort();
      throw;
    }
  }
  NonBlockingCommunicator(const NonBlockingCommunicator&) = delete;
  NonBlockingCommunicator& operator=(const NonBlockingCommunicator&) = delete;
  ~NonBlockingCommunicator() override { abort(); }

  // NCCL makes each call of a non-blocking communicator on a new thread. mpirun often binds a rank
  // to one core, where that thread cannot run while this one spins.
  bool poll_async_error() override {
    std::unique_lock lock(mutex_);
    if (comm_ == nullptr) return true;
    ncclResult_t state = ncclSuccess;
    check_nccl(ncclCommGetAsyncError(comm_, &state), "ncclCommGetAsyncError", comm_);
    check_nccl(state, "NCCL", comm_);
    if (state == ncclSuccess) {
      nvls_exclusion_.reset();
      return true;
    }
    lock.unlock();
    std::this_thread::yield();
    return false;
  }

  void allreduce(std::byte* data, std::size_t count, DataType type, Reduction reduction) override {
    call_nccl("ncclAllReduce", [&] {
      return ncclAllReduce(data, data, count, to_nccl(type), to_nccl(reduction), comm_, stream_);
    });
  }

  void reduce(std::span<const RootedOp> parts, DataType type, Reduction reduction) override {
    const ncclDataType_t element = to_nccl(type);
    const ncclRedOp_t operation = to_nccl(reduction);
    call_in_group("ncclReduce", parts.size(), [&](std::size_t index) {
      const RootedOp& part = parts[index];
      if (part.count == 0) return ncclSuccess;
      // Only the root's target is written, but NCCL's argument checks like a valid pointer.
      void* target = part.root == rank_ ? part.target : const_cast<std::byte*>(part.source);
      return ncclReduce(part.source, target, part.count, element, operation, part.root, comm_,
                        stream_);
    });
  }

  void reduce_scatter(const std::byte* source, std::byte* target, std::size_t count, DataType type,
                      Reduction reduction) override {
    call_nccl("ncclReduceScatter", [&] {
      return ncclReduceScatter(source, target, count, to_nccl(type), to_nccl(reduction), comm_,
                               stream_);
    });
  }

  void broadcast(std::span<const RootedOp> parts) override {
    call_in_group("ncclBroadcast", parts.size(), [&](std::size_t index) {
      const RootedOp& part = parts[index];
      if (part.count == 0) return ncclSuccess;
      return ncclBroadcast(part.root == rank_ ? part.source : part.target, part.target, part.count,
                           ncclUint8, part.root, comm_, stream_);
    });
  }

  void allgather(const std::byte* source, std::byte* target, std::size_t bytes) override {
    call_nccl("ncclAllGather",
              [&] { return ncclAllGather(source, target, bytes, ncclUint8, comm_, stream_); });
  }

  void alltoallv(const AlltoallvArgs& args) override {
    call_in_group("ncclSend and ncclRecv", 2 * args.incoming.size(), [&](std::size_t index) {
      const auto peer = static_cast<int>(index / 2);
      const bool sends = index % 2 == 0;
      const Range part = sends ? args.outgoing[peer] : args.incoming[peer];
      if (peer == rank_ || part.size() == 0) return ncclSuccess;
      if (sends) {
        return ncclSend(args.source + part.begin, part.size(), ncclUint8, peer, comm_, stream_);
      }
      return ncclRecv(args.target + part.begin, part.size(), ncclUint8, peer, comm_, stream_);
    });
  }

  void finalise() override {
    call_nccl("ncclCommFinalize", [&] { return ncclCommFinalize(comm_); });
  }

  void destroy() override {
    const std::lock_guard lock(mutex_);
    check_nccl(ncclCommDestroy(std::exchange(comm_, nullptr)), "ncclCommDestroy", nullptr);
  }

  // ncclCommAbort has been seen to hang, so it gets a thread that can be left behind.
  bool abort() noexcept override {
    std::unique_lock lock(mutex_);
    if (comm_ == nullptr) return true;
    try {
      std::packaged_task<void()> task([comm = std::exchange(comm_, nullptr), ordinal = ordinal_] {
        cudaSetDevice(ordinal);
        ncclCommAbort(comm);
      });
      lock.unlock();
      const std::future<void> ended = task.get_future();
      std::thread aborting(std::move(task));
      const bool in_time = ended.wait_for(std::chrono::seconds(10)) == std::future_status::ready;
      in_time ? aborting.join() : aborting.detach();
      return in_time;
    } catch (const std::exception&) {
      return false;
    }
  }

 private:
  template <class Call>
  void call_nccl(const char* name, Call call) {
    const std::lock_guard lock(mutex_);
    nvtxRangePushA(name);
    const ncclResult_t result = call();
    nvtxRangePop();
    check_nccl(result, name, comm_);
  }

  /// The group is ended even if a call fails, as an open one would swallow the thread's later
  /// calls.
  template <class Call>
  void call_in_group(const char* name, std::size_t calls, Call call) {
    call_nccl(name, [&] {
      ncclResult_t result = ncclGroupStart();
      if (result != ncclSuccess) return result;
      const auto fine = [&] { return result == ncclSuccess || result == ncclInProgress; };
      for (std::size_t index = 0; index < calls && fine(); ++index) result = call(index);
      const ncclResult_t ended = ncclGroupEnd();
      return fine() ? ended : result;
    });
  }

  int rank_;
  int ordinal_;
  cudaStream_t stream_;
  std::mutex mutex_;  ///< NCCL allows one thread at a time in a communicator.
  ncclComm_t comm_ = nullptr;
  std::optional<NvlsExclusion> nvls_exclusion_;
};

}  // namespace
}  // namespace roundel::cuda

namespace roundel {

int built_nccl_version() { return NCCL_VERSION_CODE; }

std::string loaded_nccl_version() {
  int version = 0;
  cuda::check_nccl(ncclGetVersion(&version), "ncclGetVersion", nullptr);
  return fmt::format("{}.{}.{}", version / 10000, version / 100 % 100, version % 100);
}

std::string new_nccl_id(bool deterministic) {
  cuda::CommunicatorId id{};
  cuda::check_nccl(ncclGetUniqueId(&id.unique_id), "ncclGetUniqueId", nullptr);
  // That call has copied nccl.conf into the environment, so only this rank sees the user's choice.
  id.excludes_nvls = deterministic && !cuda::NvlsExclusion::user_has_chosen();
  return {reinterpret_cast<const char*>(&id), sizeof id};
}

std::unique_ptr<NcclCommunicator> open_nccl_communicator(const std::string& id, int rank, int size,
                                                         int ordinal, Device& device) {
  return std::make_unique<cuda::NonBlockingCommunicator>(id, rank, size, ordinal, device);
}

}  // namespace roundel
