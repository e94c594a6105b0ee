#include "comm/transport/shared_memory.hpp"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/mman.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include <random>
#include <system_error>

#include "base/arithmetic.hpp"
#include "base/text.hpp"

namespace roundel {
namespace {

/// MPI's own segments in /dev/shm are sparse, and it would crash if we took the last of the space.
constexpr std::size_t spare_bytes_per_rank = std::size_t{4} << 20;

std::string system_failure(const char* call, int code = errno) {
  return fmt::format("{} failed: {}", call, std::generic_category().message(code));
}

class SharedFile {
 public:
  SharedFile() = default;
  SharedFile(const SharedFile&) = delete;
  SharedFile& operator=(const SharedFile&) = delete;
  ~SharedFile() {
    unlink();
    if (descriptor_ >= 0) close(descriptor_);
  }

  int descriptor() const { return descriptor_; }

  /// These three return why they failed, or nothing.
  std::string create(const std::string& name, std::size_t bytes, std::size_t spare) {
    descriptor_ = shm_open(name.c_str(), O_RDWR | O_CREAT | O_EXCL, 0600);
    if (descriptor_ < 0) return system_failure("creating a file in /dev/shm");
    name_ = name;
    struct statvfs space {};
    if (fstatvfs(descriptor_, &space) != 0) return system_failure("fstatvfs");
    const std::size_t available = space.f_bavail * space.f_frsize;
    if (space.f_blocks != 0 && available < bytes + spare) {  // No blocks means no limit.
      return fmt::format("/dev/shm has {} free and {} are needed", describe_bytes(available),
                         describe_bytes(bytes + spare));
    }
    if (ftruncate(descriptor_, static_cast<off_t>(bytes)) != 0) return system_failure("ftruncate");
    return {};
  }

  std::string open(const std::string& name) {
    descriptor_ = shm_open(name.c_str(), O_RDWR, 0);
    return descriptor_ < 0 ? system_failure("opening another rank's file in /dev/shm") : "";
  }

  std::string reserve(std::size_t offset, std::size_t bytes) const {
    int code = EINTR;
    while (code == EINTR) {
      code = posix_fallocate(descriptor_, static_cast<off_t>(offset), static_cast<off_t>(bytes));
    }
    return code != 0 ? system_failure("reserving space in /dev/shm", code) : "";
  }

  void unlink() {
    if (!name_.empty()) shm_unlink(name_.c_str());
    name_.clear();
  }

 private:
  int descriptor_ = -1;
  std::string name_;  ///< It is set while this rank has the file to unlink.
};

std::string first_failure(const Communicator& members, const std::string& mine) {
  for (std::string& failure : members.allgather_object(mine)) {
    if (!failure.empty()) return std::move(failure);
  }
  return {};
}

}  // namespace

SharedMemory::Attempt SharedMemory::create(const Communicator& members, std::size_t part_bytes) {
  const std::size_t stride = round_up(std::max<std::size_t>(part_bytes, 1), sysconf(_SC_PAGESIZE));
  const std::size_t total = stride * members.size();
  const bool creator = members.rank() == 0;

  SharedFile file;
  std::string name = fmt::format("/roundel-{}-{:08x}", getpid(), std::random_device{}());
  std::string failure;
  if (creator) failure = file.create(name, total, spare_bytes_per_rank * members.size());
  name = members.broadcast(name);
  if (!creator) failure = file.open(name);
  failure = first_failure(members, failure);
  file.unlink();
  if (!failure.empty()) return {nullptr, failure};

  // Each rank reserves its own part, which puts those pages on its NUMA node.
  std::shared_ptr<SharedMemory> memory;
  failure = file.reserve(stride * members.rank(), stride);
  void* base = mmap(nullptr, total, PROT_READ | PROT_WRITE, MAP_SHARED, file.descriptor(), 0);
  if (base == MAP_FAILED) {
    failure = system_failure("mmap");
  } else {
    memory = std::make_shared<SharedMemory>(static_cast<std::byte*>(base), stride, members.size());
  }
  failure = first_failure(members, failure);
  return {failure.empty() ? memory : nullptr, failure};
}

SharedMemory::~SharedMemory() { munmap(base_, stride_ * parts_); }

}  // namespace roundel
