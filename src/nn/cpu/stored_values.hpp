// The types in which the CPU back end keeps activations. All maths on them is done in floats.
#pragma once

#include <cstdint>

#include "base/float16.hpp"
#include "nn/backend/backend.hpp"
#include "nn/cpu/loops.hpp"

namespace roundel::nn::cpu {

template <class Value>
Value* values_in(Activations activations) {
  return reinterpret_cast<Value*>(activations.address());
}

/// Calls `body` with a value of the type, fp32 or bf16.
template <class Body>
auto with_value_type(Precision stored, const Body& body) {
  return stored == Precision::bf16 ? body(BFloat16{}) : body(float{});
}

template <template <class> class Kind, class... Arguments>
std::unique_ptr<Operator> make_operator(Precision stored, const Arguments&... arguments) {
  return with_value_type(stored, [&]<class Value>(Value) -> std::unique_ptr<Operator> {
    return std::make_unique<Kind<Value>>(arguments...);
  });
}

template <class From, class To>
void convert(const From* from, std::int64_t count, To* to) {
  for_each_element(count, [=](std::int64_t index) { to[index] = To(float(from[index])); });
}

}  // namespace roundel::nn::cpu
