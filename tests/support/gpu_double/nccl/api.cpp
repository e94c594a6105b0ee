// NCCL's entry points: handles, groups and error texts.
#include <nccl.h>
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <map>

#include "support/gpu_double/machine.hpp"
#include "support/gpu_double/nccl/communicator.hpp"

using namespace roundel::gpu_double;

namespace {

using Kind = NcclCall::Kind;
using CommunicatorPointer = std::shared_ptr<NcclCommunicator>;

struct Library {
  /// Handles are serial numbers, so a stale one never names a newer communicator.
  std::map<ncclComm_t, CommunicatorPointer> communicators;
  std::uintptr_t handles = 0;
  /// Nodes of a set stay put, so a text that was handed out stays valid.
  std::set<std::string> error_details;
  const char* last_error = "";
};

Library& library() {
  static Library& only = *new Library;
  return only;
}

struct Group {
  int depth = 0;
  std::vector<CommunicatorPointer> members;
};

thread_local Group group;

CommunicatorPointer communicator_of(const char* call, ncclComm_t handle) {
  const auto found = library().communicators.find(handle);
  if (found == library().communicators.end()) {
    violation(std::string(call) + " was given a communicator that does not exist");
  }
  return found->second;
}

ncclResult_t note_error(const NcclCommunicator& communicator, ncclResult_t status) {
  if (status != ncclSuccess && status != ncclInProgress) {
    library().last_error =
        library().error_details.insert(communicator.error_detail()).first->c_str();
  }
  return status;
}

/// NCCL selects the communicator's device and then "restores" the thread's, making a context there.
template <class Body>
ncclResult_t with_communicator(const char* call, ncclComm_t handle, Body body) {
  Lock lock(machine().mutex);
  const CommunicatorPointer communicator = communicator_of(call, handle);
  machine().touch(call);
  return note_error(*communicator, body(communicator, lock));
}

/// NCCL's first call copies its configuration file into the variables that are not yet set.
void load_configuration_file() {
  static std::once_flag once;
  std::call_once(once, [] {
    const char* path = std::getenv("NCCL_CONF_FILE");
    std::ifstream file(path != nullptr ? path : "");
    for (std::string name, value; std::getline(file, name, '=') && std::getline(file, value);) {
      setenv(name.c_str(), value.c_str(), /*replace=*/0);
    }
  });
}

bool is_to_stick() {
  const Lock lock(machine().mutex);
  return machine().nccl_fault == NcclFault::stuck && machine().launches_before_fault-- == 0;
}

ncclResult_t issue(const NcclCall& call, ncclComm_t handle, cudaStream_t stream) {
  if (is_to_stick()) {
    for (;;) pause();
  }
  return with_communicator(call.name(), handle, [&](const CommunicatorPointer& member, Lock&) {
    const ncclResult_t status = member->add(call, machine().stream_of(call.name(), stream));
    if (status != ncclSuccess) return status;
    if (group.depth == 0) return member->launch();
    if (std::count(group.members.begin(), group.members.end(), member) == 0) {
      group.members.push_back(member);
    }
    return ncclSuccess;
  });
}

ncclResult_t remove(const char* call, ncclComm_t handle, bool drains) {
  if (handle == nullptr) return ncclSuccess;
  return with_communicator(call, handle, [&](const CommunicatorPointer& communicator, Lock& lock) {
    if (drains) communicator->drain(lock);
    communicator->close();
    library().communicators.erase(handle);
    return ncclSuccess;
  });
}

}  // namespace

/// Takes the place of the C library's, so that the double sees whether a polling thread yields.
int sched_yield() noexcept {
  this_thread().is_polling = false;
  return static_cast<int>(syscall(SYS_sched_yield));
}

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}

const char* ncclGetErrorString(ncclResult_t result) {
  static constexpr std::array texts{
      "no error",
      "unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
      "unhandled system error (run with NCCL_DEBUG=INFO for details)",
      "internal error - please report this issue to the NCCL developers",
      "invalid argument (run with NCCL_DEBUG=WARN for details)",
      "invalid usage (run with NCCL_DEBUG=WARN for details)",
      "remote process exited or there was a network error",
      "NCCL operation in progress"};
  return result < texts.size() ? texts[result] : "unknown result code";
}

const char* ncclGetLastError(ncclComm_t /*comm*/) {
  const Lock lock(machine().mutex);
  return library().last_error;
}

ncclResult_t ncclGetUniqueId(ncclUniqueId* uniqueId) {
  load_configuration_file();
  *uniqueId = {};
  std::random_device entropy;
  std::snprintf(uniqueId->internal, sizeof uniqueId->internal, "roundel-gpu-double-%08x%08x",
                entropy(), entropy());
  return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank,
                                    ncclConfig_t* config) {
  const ncclConfig_t defaults = NCCL_CONFIG_INITIALIZER;
  const std::string id(commId.internal, strnlen(commId.internal, sizeof commId.internal));
  if (!id.starts_with("roundel-gpu-double-")) violation("an id did not come from ncclGetUniqueId");
  if (group.depth > 0) violation("starting a communicator inside a group is not simulated");
  if (rank < 0 || rank >= nranks || (config != nullptr && config->magic != defaults.magic)) {
    return ncclInvalidArgument;
  }
  load_configuration_file();
  Lock lock(machine().mutex);
  if (machine().driver_status() != cudaSuccess) return ncclUnhandledCudaError;
  machine().touch("ncclCommInitRank");
  if (machine().settings.trace) {
    std::fprintf(stderr, "gpu double: rank %d starts a communicator\n", machine().settings.rank);
  }
  bool blocking = config == nullptr || config->blocking != 0;
  if (const char* forced = std::getenv("NCCL_COMM_BLOCKING")) blocking = *forced != '0';
  const auto communicator = std::make_shared<NcclCommunicator>(id, rank, nranks, blocking);
  machine().scheduler.add(communicator);
  *comm = reinterpret_cast<ncclComm_t>(++library().handles);
  library().communicators[*comm] = communicator;
  return note_error(*communicator, communicator->conclude(lock));
}

ncclResult_t ncclCommInitRank(ncclComm_t* comm, int nranks, ncclUniqueId commId, int rank) {
  return ncclCommInitRankConfig(comm, nranks, commId, rank, nullptr);
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* asyncError) {
  Lock lock(machine().mutex);
  if (std::exchange(machine().next_nccl_poll_hangs, false)) {
    lock.unlock();
    for (;;) pause();
  }
  const CommunicatorPointer communicator = communicator_of("ncclCommGetAsyncError", comm);
  *asyncError = note_error(*communicator, communicator->poll());
  return ncclSuccess;
}

ncclResult_t ncclCommFinalize(ncclComm_t comm) {
  return with_communicator("ncclCommFinalize", comm,
                           [](const CommunicatorPointer& communicator, Lock& lock) {
                             communicator->finalize();
                             return communicator->conclude(lock);
                           });
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  return remove("ncclCommDestroy", comm, /*drains=*/true);
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  return remove("ncclCommAbort", comm, /*drains=*/false);
}

ncclResult_t ncclGroupStart() {
  ++group.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (group.depth == 0) return ncclInvalidUsage;
  if (--group.depth > 0) return ncclSuccess;
  const Lock lock(machine().mutex);
  ncclResult_t result = ncclSuccess;
  for (const CommunicatorPointer& member : std::exchange(group.members, {})) {
    const ncclResult_t status = note_error(*member, member->launch());
    if (status != ncclSuccess) result = status;
  }
  return result;
}

ncclResult_t ncclAllReduce(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                           cudaStream_t stream) {
  return issue({Kind::allreduce, sendbuff, recvbuff, count, datatype, op}, comm, stream);
}

ncclResult_t ncclReduce(const void* sendbuff, void* recvbuff, size_t count, ncclDataType_t datatype,
                        ncclRedOp_t op, int root, ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::reduce, sendbuff, recvbuff, count, datatype, op, root}, comm, stream);
}

ncclResult_t ncclBroadcast(const void* sendbuff, void* recvbuff, size_t count,
                           ncclDataType_t datatype, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return issue({Kind::broadcast, sendbuff, recvbuff, count, datatype, ncclSum, root}, comm, stream);
}

ncclResult_t ncclAllGather(const void* sendbuff, void* recvbuff, size_t sendcount,
                           ncclDataType_t datatype, ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::allgather, sendbuff, recvbuff, sendcount, datatype}, comm, stream);
}

ncclResult_t ncclReduceScatter(const void* sendbuff, void* recvbuff, size_t recvcount,
                               ncclDataType_t datatype, ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return issue({Kind::reduce_scatter, sendbuff, recvbuff, recvcount, datatype, op}, comm, stream);
}

ncclResult_t ncclSend(const void* sendbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::send, sendbuff, nullptr, count, datatype, ncclSum, peer}, comm, stream);
}

ncclResult_t ncclRecv(void* recvbuff, size_t count, ncclDataType_t datatype, int peer,
                      ncclComm_t comm, cudaStream_t stream) {
  return issue({Kind::receive, nullptr, recvbuff, count, datatype, ncclSum, peer}, comm, stream);
}
