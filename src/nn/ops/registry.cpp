// Collects the ops of the files that meson.build lists.
#include "nn/graph/op.hpp"
#include "nn/ops/op_list.hpp"

namespace roundel::nn {

#define ROUNDEL_DECLARE(file) void register_##file(OpRegistry& ops);
ROUNDEL_OP_FILES(ROUNDEL_DECLARE)

const OpDef& find_op(const std::string& name) {
  static const OpRegistry registry = [] {
    OpRegistry ops;
#define ROUNDEL_REGISTER(file) register_##file(ops);
    ROUNDEL_OP_FILES(ROUNDEL_REGISTER)
    return ops;
  }();
  if (const auto found = registry.find(name); found != registry.end()) return found->second;
  std::string message = "no op is called " + name + ". There are:";
  for (const auto& entry : registry) message += " " + entry.first;
  throw ShapeError(message);
}

}  // namespace roundel::nn
