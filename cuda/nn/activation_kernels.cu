// One forward and one backward kernel, instantiated for each activation.
#include "kernel_parts.cuh"
#include "layer_kernels.hpp"

namespace roundel::nn::gpu {
namespace {

template <class Function, class Pack>
struct ActivationForward {
  const void* input;
  void* output;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    const auto values = Pack::load(input, index);
    Pack::store(output, index,
                Pack::each([&](int lane) { return Function::forward(values[lane]); }));
  }
};

template <class Function, class Pack>
struct ActivationBackward {
  const void* saved;
  const void* output_gradient;
  void* input_gradient;

  ROUNDEL_HOST_DEVICE void operator()(std::size_t index) const {
    const auto values = Pack::load(saved, index);
    const auto gradient = Pack::load(output_gradient, index);
    Pack::store(input_gradient, index, Pack::each([&](int lane) {
                  return Function::backward(values[lane], gradient[lane]);
                }));
  }
};

template <template <class, class> class Kernel, class... Tensors>
void run_activation(Queue queue, const Activation& function, std::size_t count,
                    Tensors... tensors) {
  const auto run_one = [&](auto chosen) {
    with_packs(queue.type, count, [&](auto pack) {
      run(queue.stream, "the activation kernel", count / pack.width,
          Kernel<decltype(chosen), decltype(pack)>{tensors...});
    });
  };
  std::visit(run_one, function);
}

}  // namespace

void activate(Queue queue, const Activation& function, std::size_t count, const void* input,
              void* output) {
  run_activation<ActivationForward>(queue, function, count, input, output);
}

void activate_backward(Queue queue, const Activation& function, std::size_t count,
                       const void* saved, const void* output_gradient, void* input_gradient) {
  run_activation<ActivationBackward>(queue, function, count, saved, output_gradient,
                                     input_gradient);
}

}  // namespace roundel::nn::gpu
