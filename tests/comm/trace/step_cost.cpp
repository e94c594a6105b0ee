// For tools/diagnosis_cost.py: the microseconds of a step that only exchanges one small gradient.
// Its arguments are "bare" or "timed", and the layers of a step, forward and backward together.
#include <cstdio>
#include <roundel/roundel.hpp>

#include "train/metrics/step_timer.hpp"

int main(int argc, char** argv) try {
  using namespace roundel;
  if (argc != 3) throw UsageError("usage: step_cost bare|timed LAYERS");
  const bool timed = std::string(argv[1]) == "timed";
  const int layers = std::stoi(argv[2]);
  Context context;
  Gradients gradients(context, {{"conv1.weight", {16}}});
  const auto kernels = nn::make_cpu_backend(1);
  train::StepTimer timer(context, [&] { return kernels->make_stopwatch(); });
  timer.watch_buckets(gradients.buckets());
  const std::string layer = "conv1: convolution + relu + max pool";
  const auto exchange = [&] {
    gradients.ready(0);
    gradients.wait();
  };

  constexpr int steps = 5000;
  context.barrier();
  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < steps; ++step) {
    if (!timed) {
      exchange();
      continue;
    }
    timer.begin_step();
    timer.end_phase(&roundel::PhaseTimes::data);
    for (int done = 0; done < layers; ++done) timer.end_layer(layer, 2 * done >= layers);
    timer.gradient_ready(0);
    timer.end_phase(&roundel::PhaseTimes::compute);
    timer.exchange(exchange);
    timer.end_step(1);
  }
  const std::chrono::duration<double, std::micro> taken = std::chrono::steady_clock::now() - start;
  if (!context.options().timeline.empty() && !context.records_timeline()) {
    throw UsageError("the timeline was cut, so part of its cost is missing");
  }
  if (context.rank() == 0) std::printf("%f\n", taken.count() / steps);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
