#include "support/gpu_double/control.hpp"

#include "support/gpu_double/machine.hpp"

namespace roundel::gpu_double {

Counters counters() {
  const Lock lock(machine().mutex);
  Counters totals = machine().counters;
  totals.device_bytes = machine().device_memory.bytes_in_use();
  totals.pinned_bytes = machine().pinned_memory.bytes_in_use();
  return totals;
}

std::set<int> touched_gpus() {
  const Lock lock(machine().mutex);
  return machine().touched_gpus;
}

std::size_t set_memory_size(std::size_t bytes) {
  const Lock lock(machine().mutex);
  return std::exchange(machine().memory_size, bytes);
}

void fail_next_nccl_launch() {
  const Lock lock(machine().mutex);
  machine().nccl_fault = NcclFault::error;
  machine().launches_before_fault = 0;
}

void cancel_nccl_fault() {
  const Lock lock(machine().mutex);
  machine().nccl_fault = NcclFault::none;
}

void hang_next_nccl_poll() {
  const Lock lock(machine().mutex);
  machine().next_nccl_poll_hangs = true;
}

char** environment_read_by_nccl() {
  const Lock lock(machine().mutex);
  return machine().nccl_environment;
}

void finish(cudaStream_t stream) {
  Lock lock(machine().mutex);
  Scheduler& scheduler = machine().scheduler;
  scheduler.wait(lock, scheduler.submit(machine().stream_of("finish", stream), {}));
}

Pause::Pause() {
  const Lock lock(machine().mutex);
  machine().scheduler.pause();
}

Pause::~Pause() {
  const Lock lock(machine().mutex);
  machine().scheduler.resume();
}

}  // namespace roundel::gpu_double
