// Where the conformance suite keeps its tensors. A program links host_place.cpp or
// ../cuda/device_place.cpp, so the same tests run on both. For the test's main thread only.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "roundel/roundel.hpp"
#include "support/mpi_world.hpp"

namespace roundel::testing {

/// One way to make a context.
struct Variant {
  std::string name;
  Layout layout;
  GpuPath path = GpuPath::automatic;
};

namespace place {

Memory memory();
std::vector<Variant> variants();
Options options_for(const Variant& variant);

inline constexpr int stream_count = 3;
/// Streams that do not wait for each other. The first is the default stream.
Stream stream(int index);

void* allocate(std::size_t bytes);
void release(void* data, std::size_t bytes);
/// Only queues the copy, so whatever uses `target` has to wait for `stream`.
void write(void* target, const void* source, std::size_t bytes, Stream stream);
/// Waits for `stream`, and for nothing else.
void read(void* target, const void* source, std::size_t bytes, Stream stream);

}  // namespace place
}  // namespace roundel::testing
