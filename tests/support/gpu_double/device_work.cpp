#include "support/gpu_double/device_work.hpp"

#include <cstdio>
#include <cstdlib>

#include "support/gpu_double/machine.hpp"

namespace roundel::gpu_double {

cudaError_t enqueue(const char* call, cudaStream_t stream, std::function<void()> work) {
  return with_context(call, [&](Machine& state, Lock&) {
    Stream& queue = state.stream_of(call, stream);
    if (queue.device != this_thread().device) return cudaErrorInvalidResourceHandle;
    if (!state.settings.has_code) return cudaErrorNoKernelImageForDevice;
    StreamOp kernel;
    kernel.work = std::move(work);
    kernel.opens_device_memory = true;
    state.scheduler.submit(queue, std::move(kernel));
    ++state.counters.kernels;
    return cudaSuccess;
  });
}

cudaError_t touch_device(const char* call) {
  return with_context(call, [](Machine&, Lock&) { return cudaSuccess; });
}

void require_device_memory(const char* call, const void* data, std::size_t bytes) {
  const Lock lock(machine().mutex);
  machine().reach_from_device(call, data, bytes);
}

void violation(const std::string& message) {
  std::fprintf(stderr, "gpu double: %s\n", message.c_str());
  std::_Exit(violation_status);
}

}  // namespace roundel::gpu_double
