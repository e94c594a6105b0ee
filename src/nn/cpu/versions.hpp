// Hides the difference between oneDNN 2, which describes a primitive in two stages, and oneDNN 3.
#pragma once

#include <oneapi/dnnl/dnnl.hpp>

namespace roundel::nn::cpu {

/// `arguments` are those of the primitive's version 2 `desc`.
template <class Primitive, class... Arguments>
typename Primitive::primitive_desc describe_forward(const dnnl::engine& engine,
                                                    const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, arguments...};
#else
  return {typename Primitive::desc(arguments...), engine};
#endif
}

template <class Primitive, class Forward, class... Arguments>
typename Primitive::primitive_desc describe_backward(const dnnl::engine& engine,
                                                     const Forward& forward,
                                                     const Arguments&... arguments) {
#if DNNL_VERSION_MAJOR >= 3
  return {engine, arguments..., forward};
#else
  return {typename Primitive::desc(arguments...), engine, forward};
#endif
}

}  // namespace roundel::nn::cpu
