// Runs the CPU back end's own loops on all threads, compiled for the widest vector unit that the
// processor has. The loops add in a fixed order, so neither choice changes a result.
#pragma once

#include <omp.h>

#include <algorithm>
#include <cstdint>
#include <exception>
#include <type_traits>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace roundel::nn::cpu {

/// Floats in a vector: 16, 8 or 4. Follows oneDNN's choice, and so ONEDNN_MAX_CPU_ISA.
int vector_lanes();

/// One thread's part of a loop.
template <int Lanes>
struct Part {
  static constexpr int lanes = Lanes;
  std::int64_t begin;
  std::int64_t end;
  int thread;
};

#if defined(__x86_64__)
/// The momentum of an unused weight decays into denormal numbers and stays there, and many
/// processors take a hundred times as long over those.
class FlushDenormals {
 public:
  FlushDenormals() { _mm_setcsr(saved_ | flush_results | flush_operands); }
  FlushDenormals(const FlushDenormals&) = delete;
  FlushDenormals& operator=(const FlushDenormals&) = delete;
  ~FlushDenormals() { _mm_setcsr(saved_); }

 private:
  static constexpr unsigned flush_results = 0x8000;
  static constexpr unsigned flush_operands = 0x40;
  unsigned saved_ = _mm_getcsr();
};

template <class Body>
[[gnu::target("avx512f,avx512bw,avx512dq,avx512vl"), gnu::flatten]] void run_avx512(
    const Body& body, Part<16> part) {
  body(part);
}

template <class Body>
[[gnu::target("avx2"), gnu::flatten]] void run_avx2(const Body& body, Part<8> part) {
  body(part);
}
#endif

template <class Body>
void run_part(const Body& body, std::int64_t begin, std::int64_t end, int thread) {
#if defined(__x86_64__)
  const FlushDenormals flush;
  if (vector_lanes() == 16) return run_avx512(body, {begin, end, thread});
  if (vector_lanes() == 8) return run_avx2(body, {begin, end, thread});
#endif
  body(Part<4>{begin, end, thread});
}

/// Calls `body(part)` on parts that cover [0, count). `cost` is roughly the elements that one item
/// touches: small loops are not worth waking threads for.
template <class Body>
void parallel_for(std::int64_t count, std::int64_t cost, const Body& body) {
  constexpr std::int64_t worth_sharing = 16384;
  if (omp_get_max_threads() == 1 || count == 1 || count * cost < worth_sharing) {
    return run_part(body, 0, count, 0);
  }
#pragma omp parallel
  {
    const int thread = omp_get_thread_num();
    const int threads = omp_get_num_threads();
    run_part(body, count * thread / threads, count * (thread + 1) / threads, thread);
  }
}

/// Like parallel_for(), for a body that may throw. No exception may leave an OpenMP region.
template <class Body>
void parallel_for_throwing(std::int64_t count, std::int64_t cost, const Body& body) {
  std::exception_ptr failure;
  parallel_for(count, cost, [&](auto part) {
    try {
      body(part);
    } catch (const std::exception&) {
#pragma omp critical
      failure = std::current_exception();
    }
  });
  if (failure) std::rethrow_exception(failure);
}

/// Calls `body(index)` for each index below `count`. The calls must be independent.
template <class Body>
void for_each_element(std::int64_t count, const Body& body) {
  parallel_for(count, 1, [&](auto part) {
    const Body local = body;  // So that its captures are known not to change.
#pragma omp simd
    for (std::int64_t index = part.begin; index < part.end; ++index) local(index);
  });
}

}  // namespace roundel::nn::cpu
