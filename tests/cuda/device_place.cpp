// Uses nothing but the CUDA runtime's own API, so that it serves a real GPU as well as the double.
#include <cuda_runtime_api.h>

#include <array>
#include <bit>
#include <cstdlib>
#include <map>
#include <stdexcept>

#include "comm/place.hpp"

namespace roundel::testing::place {
namespace {

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorString(status));
}

/// Blocks are cached by size, because cudaFree waits for the whole GPU: it would hide a missing
/// wait, and could deadlock with a collective in flight.
std::map<std::size_t, std::vector<void*>>& spare_blocks() {
  static std::map<std::size_t, std::vector<void*>> blocks;
  return blocks;
}

}  // namespace

Memory memory() { return Memory::device; }

std::vector<Variant> variants() {
  // The variable overrides whatever path a variant asks for.
  const bool is_forced = std::getenv("ROUNDEL_GPU_PATH") != nullptr;
  std::vector<Variant> all;
  for (const Layout layout : distinct_layouts()) {
    const auto add = [&](const std::string& path_name, GpuPath path) {
      all.push_back({path_name + name_of(layout), layout, path});
    };
    if (is_forced) {
      add("Forced", GpuPath::automatic);
      continue;
    }
    add("Nccl", GpuPath::nccl);
    add("NcclAndMpi", GpuPath::nccl_and_mpi);
    add("Mpi", GpuPath::mpi);
  }
  return all;
}

Options options_for(const Variant& variant) {
  Options options = testing::options_for(variant.layout);
  options.device = DeviceChoice::cuda;
  options.gpu_path = variant.path;
  options.fusion_threshold = 1 << 20;  // Tensors of a modest size then overflow the buffer.
  // The made-up nodes share one machine's GPUs. Where there is none, the library says why.
  int count = 0;
  if (cudaGetDeviceCount(&count) == cudaSuccess && count > 0) options.gpu = world_rank() % count;
  return options;
}

Stream stream(int index) {
  static std::array<cudaStream_t, stream_count> streams{};
  if (index > 0 && streams.at(index) == nullptr) {
    check(cudaStreamCreateWithFlags(&streams[index], cudaStreamNonBlocking));
  }
  return streams[index];
}

void* allocate(std::size_t bytes) {
  std::vector<void*>& spare = spare_blocks()[std::bit_ceil(bytes)];
  if (spare.empty()) check(cudaMalloc(&spare.emplace_back(), std::bit_ceil(bytes)));
  void* data = spare.back();
  spare.pop_back();
  return data;
}

void release(void* data, std::size_t bytes) {
  spare_blocks()[std::bit_ceil(bytes)].push_back(data);
}

void write(void* target, const void* source, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyHostToDevice,
                        static_cast<cudaStream_t>(stream)));
}

void read(void* target, const void* source, std::size_t bytes, Stream stream) {
  if (bytes == 0) return;
  auto* const queue = static_cast<cudaStream_t>(stream);
  check(cudaMemcpyAsync(target, source, bytes, cudaMemcpyDeviceToHost, queue));
  check(cudaStreamSynchronize(queue));
}

}  // namespace roundel::testing::place
