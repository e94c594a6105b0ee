#include "roundel/bench/bench.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <charconv>
#include <chrono>
#include <cstdio>
#include <ctime>
#include <numeric>
#include <optional>
#include <thread>

#include "roundel/bench/gradient_sizes.hpp"
#include "roundel/bench/workload.hpp"

namespace roundel::tool {
namespace {

using Microseconds = std::chrono::duration<double, std::micro>;

constexpr const char* idle_case = "idle";

std::int64_t bytes_in(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}) * 4;
}

std::optional<std::int64_t> parse_number(std::string_view text) {
  std::int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return number;
}

bool has_count(const std::string& text) { return text.find('x') != std::string::npos; }

Sizes parse_case(const std::string& text) {
  constexpr std::int64_t most_tensors = 1'000'000;
  if (Sizes sizes = gradient_sizes(text); !sizes.empty() || text == idle_case) return sizes;
  const std::size_t cross = text.find('x');
  const auto count = has_count(text) ? parse_number(text.substr(0, cross)) : 1;
  const auto bytes = parse_number(has_count(text) ? text.substr(cross + 1) : text);
  if (!count || !bytes) {
    std::string models;
    for (const std::string& model : benchmark_models()) models.append(", ").append(model);
    throw BadInput(fmt::format("case \"{}\" is neither BYTES, COUNTxBYTES nor one of: {}{}", text,
                               idle_case, models));
  }
  if (*bytes <= 0 || *bytes % 4 != 0) {
    throw BadInput(fmt::format(
        "case \"{}\": a tensor holds floats, so its size must be a positive multiple of 4", text));
  }
  if (*count < 1 || *count > std::min(most_tensors, INT64_MAX / *bytes)) {
    throw BadInput(
        fmt::format("case \"{}\": the count must be from 1 to {}, and the total must fit "
                    "in memory",
                    text, most_tensors));
  }
  return Sizes(*count, *bytes / 4);
}

void check_fits_in_memory(Context& context, const std::string& name, const Sizes& sizes) {
  // MPI_Allreduce takes up to as much again for its temporary buffer.
  std::int64_t most = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / context.local_size() / 2;
  context.allreduce(Tensor(&most, {}), Reduction::min);
  if (bytes_in(sizes) <= most) return;
  throw BadInput(
      fmt::format("case \"{}\" does not fit in memory; the limit here is {} bytes", name, most));
}

/// The median over runs of the slowest rank's time.
double median_microseconds(Context& context, Workload& workload, std::int64_t bytes, bool shuffled,
                           const std::string& label) {
  constexpr int warm_up = 3;
  const auto runs = static_cast<int>(std::clamp<std::int64_t>((1 << 28) / bytes, 15, 1001));
  std::vector<double> times;
  std::uint64_t wrong = 0;
  std::mt19937 random(context.rank());
  for (int run = 0; run < warm_up + runs; ++run) {
    workload.fill(context.rank(), run);
    if (shuffled) workload.shuffle(random);
    MPI_Barrier(MPI_COMM_WORLD);
    const auto start = std::chrono::steady_clock::now();
    workload.exchange();
    const Microseconds taken = std::chrono::steady_clock::now() - start;
    if (run >= warm_up) times.push_back(taken.count());
    wrong += workload.count_wrong(context.size(), run);
  }
  context.allreduce(Tensor(&wrong, {}), Reduction::sum);
  if (wrong > 0) throw std::runtime_error(fmt::format("{} gave {} wrong sums", label, wrong));
  context.allreduce(times, Reduction::max);
  std::nth_element(times.begin(), times.begin() + runs / 2, times.end());
  return times[runs / 2];
}

void time_exchange(Context& context, const BenchArguments& arguments, const std::string& name,
                   const Sizes& sizes) {
  const std::int64_t bytes = bytes_in(sizes);
  const auto make = arguments.own_buffers ? in_own_memory : in_library_memory;
  const double ours =
      median_microseconds(context, *make(context, sizes), bytes, has_count(name), name);
  const double mpi = median_microseconds(context, *through_plain_mpi(sizes), bytes, false,
                                         "MPI_Allreduce of " + name);
  if (context.rank() != 0) return;
  if (arguments.json) {
    fmt::print(R"({{"case": "{}", "bytes": {}, "tensors": {}, "ranks": {}, "own_buffers": {}, )"
               R"("microseconds": {:.3f}, "mpi_microseconds": {:.3f}}})"
               "\n",
               name, bytes, sizes.size(), context.size(), arguments.own_buffers, ours, mpi);
  } else {
    fmt::print("{:>12} {:>12} {:>8} {:>14.1f} {:>14.1f} {:>11.2f}x\n", name, bytes, sizes.size(),
               ours, mpi, mpi / ours);
  }
}

double processor_seconds() { return static_cast<double>(std::clock()) / CLOCKS_PER_SEC; }

void time_idleness(Context& context, bool json) {
  constexpr int seconds = 5;
  context.barrier();
  const double before = processor_seconds();
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
  double percent = 100 * (processor_seconds() - before) / seconds;
  context.allreduce(Tensor(&percent, {}), Reduction::max);
  if (context.rank() != 0) return;
  if (json) {
    fmt::print("{{\"case\": \"idle\", \"ranks\": {}, \"percent_of_core\": {:.4f}}}\n",
               context.size(), percent);
  } else {
    fmt::print("{:>12} {:.3f}% of a core over {} s\n", idle_case, percent, seconds);
  }
}

}  // namespace

void run_bench(Context& context, const BenchArguments& arguments) {
  std::vector<Sizes> cases;
  for (const std::string& name : arguments.cases) {
    check_fits_in_memory(context, name, cases.emplace_back(parse_case(name)));
  }
  // MPI allocates a temporary buffer in every call. Keeping freed memory mapped spares it the page
  // faults, so the comparison is with MPI at its best.
  mallopt(M_MMAP_MAX, 0);
  mallopt(M_TRIM_THRESHOLD, -1);

  if (context.rank() == 0 && !arguments.json) {
    fmt::print("Allreduce on {} rank(s) of {} node(s), in {} memory. Median times; sums checked.\n",
               context.size(), context.nodes(),
               arguments.own_buffers ? "the caller's" : "the library's");
    fmt::print("{:>12} {:>12} {:>8} {:>14} {:>14} {:>12}\n", "case", "bytes", "tensors",
               "Roundel (us)", "MPI (us)", "speed-up");
  }
  for (std::size_t index = 0; index < cases.size(); ++index) {
    if (arguments.cases[index] == idle_case) {
      time_idleness(context, arguments.json);
    } else {
      time_exchange(context, arguments, arguments.cases[index], cases[index]);
    }
    std::fflush(stdout);
  }
}

}  // namespace roundel::tool
