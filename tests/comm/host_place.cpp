#include <algorithm>
#include <cstdlib>

#include "comm/place.hpp"

namespace roundel::testing::place {

Memory memory() { return Memory::host; }

std::vector<Variant> variants() {
  std::vector<Variant> all;
  for (const Layout layout : distinct_layouts()) all.push_back({name_of(layout), layout});
  return all;
}

Options options_for(const Variant& variant) { return testing::options_for(variant.layout); }

Stream stream(int /*index*/) { return nullptr; }

void* allocate(std::size_t bytes) { return std::malloc(bytes); }
void release(void* data, std::size_t /*bytes*/) { std::free(data); }

void write(void* target, const void* source, std::size_t bytes, Stream /*stream*/) {
  std::copy_n(static_cast<const char*>(source), bytes, static_cast<char*>(target));
}

void read(void* target, const void* source, std::size_t bytes, Stream stream) {
  write(target, source, bytes, stream);
}

}  // namespace roundel::testing::place
