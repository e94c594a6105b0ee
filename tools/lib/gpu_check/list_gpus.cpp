// Prints the model of each visible GPU on a line, or fails and says why there is none.
#include <cstdio>
#include <exception>

#include "runtime/gpu.hpp"

int main() {
  try {
    const roundel::GpuInventory inventory = roundel::find_gpus();
    for (int ordinal = 0; ordinal < inventory.count; ++ordinal) {
      std::printf("gpu: %s\n", roundel::identify_gpu(ordinal).model.c_str());
    }
    if (inventory.count > 0) return 0;
    std::printf("error: %s\n", inventory.why_none.c_str());
  } catch (const std::exception& error) {
    std::printf("error: %s\n", error.what());
  }
  return 1;
}
