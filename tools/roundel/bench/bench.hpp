// `roundel bench`: times allreduce beside plain MPI, and checks every sum that it times.
#pragma once

#include <stdexcept>
#include <string>
#include <vector>

#include "roundel/roundel.hpp"

namespace roundel::tool {

/// Bad arguments, found by every rank alike.
class BadInput : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct BenchArguments {
  std::vector<std::string> cases;
  bool own_buffers = false;
  bool json = false;
};

void run_bench(Context& context, const BenchArguments& arguments);

}  // namespace roundel::tool
