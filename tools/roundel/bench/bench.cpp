#include "roundel/bench/bench.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <cstdio>
#include <ctime>
#include <numeric>
#include <thread>

#include "data/formats/strings.hpp"
#include "models/models.hpp"
#include "roundel/common/usage_error.hpp"

namespace roundel::tool {
namespace {

using Sizes = std::vector<std::int64_t>;

std::int64_t bytes_in(const Sizes& sizes) {
  return std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0}) * 4;
}

/// The pattern is irregular, so that data which lands at the wrong offset gives a wrong sum.
std::uint32_t pattern(std::size_t position, int round) {
  return (static_cast<std::uint32_t>(position) + round) * 2654435761U >> 25;
}

std::string name_of(std::size_t index) { return "tensor" + std::to_string(index); }

/// Exchanges declared gradients, which lie in the library's buckets.
class LibraryMemory final : public Workload {
 public:
  LibraryMemory(Context& context, const Sizes& sizes)
      : gradients_(context, declare(sizes), Reduction::sum) {
    for (std::size_t index = 0; index < sizes.size(); ++index) add(gradients_.view<float>(index));
  }

  void exchange() override {
    for (const std::size_t index : order_) gradients_.ready(index);
    gradients_.wait();
  }

 private:
  static std::vector<GradientSpec> declare(const Sizes& sizes) {
    std::vector<GradientSpec> specs;
    for (const std::int64_t size : sizes) specs.push_back({name_of(specs.size()), {size}});
    return specs;
  }

  Gradients gradients_;
};

/// Submits one named allreduce for each of the caller's tensors.
class CallerMemory final : public Workload {
 public:
  CallerMemory(Context& context, const Sizes& sizes) : context_(context) {
    for (const std::int64_t size : sizes) {
      names_.push_back(name_of(names_.size()));
      std::vector<float>& values = values_.emplace_back(size);
      add({values.data(), values.size()});
    }
  }

  void exchange() override {
    if (values_.size() == 1) return context_.allreduce(values_[0], Reduction::sum, names_[0]);
    for (const std::size_t index : order_) {
      works_.push_back(context_.allreduce_async(values_[index], Reduction::sum, names_[index]));
    }
    for (Work& work : works_) work.wait();
    works_.clear();
  }

 private:
  Context& context_;
  std::vector<std::string> names_;
  std::vector<std::vector<float>> values_;
  std::vector<Work> works_;
};

/// Calls MPI_Allreduce once on as many bytes, on MPI_COMM_WORLD.
class PlainMpi final : public Workload {
 public:
  explicit PlainMpi(const Sizes& sizes) : values_(bytes_in(sizes) / sizeof(float)) {
    add({values_.data(), values_.size()});
  }

  void exchange() override {
    for (std::size_t first = 0; first < values_.size(); first += INT_MAX) {
      const auto count = static_cast<int>(std::min<std::size_t>(values_.size() - first, INT_MAX));
      MPI_Allreduce(MPI_IN_PLACE, &values_[first], count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
  }

 private:
  std::vector<float> values_;
};

constexpr const char* idle_case = "idle";

/// Returns the element count of each parameter in forward order, or nothing for an unknown model.
Sizes gradient_sizes(const std::string& model) {
  Sizes sizes;
  for (const nn::Parameter& parameter : models::parameter_shapes(model)) {
    if (parameter.role == nn::Role::statistic) continue;
    sizes.push_back(static_cast<std::int64_t>(parameter.count()));
  }
  return sizes;
}

bool has_count(const std::string& text) { return text.find('x') != std::string::npos; }

Sizes parse_case(const std::string& text) {
  constexpr std::int64_t max_tensors = 1'000'000;
  if (Sizes sizes = gradient_sizes(text); !sizes.empty() || text == idle_case) return sizes;
  const std::size_t cross = text.find('x');
  const auto count = has_count(text) ? data::to_number<std::int64_t>(text.substr(0, cross)) : 1;
  const auto bytes = data::to_number<std::int64_t>(has_count(text) ? text.substr(cross + 1) : text);
  if (!count || !bytes) {
    throw UsageError(fmt::format("case \"{}\" is neither BYTES, COUNTxBYTES nor one of: {}, {}",
                                 text, idle_case, model_names()));
  }
  if (*bytes <= 0 || *bytes % 4 != 0) {
    throw UsageError(fmt::format(
        "case \"{}\": a tensor holds floats, so its size must be a positive multiple of 4", text));
  }
  if (*count < 1 || *count > std::min(max_tensors, INT64_MAX / *bytes)) {
    throw UsageError(
        fmt::format("case \"{}\": the count must be from 1 to {}, and the total must fit "
                    "in memory",
                    text, max_tensors));
  }
  return Sizes(*count, *bytes / 4);
}

void check_fits_in_memory(Context& context, const std::string& name, const Sizes& sizes) {
  // MPI_Allreduce takes up to as much again for its temporary buffer.
  std::int64_t max_bytes =
      sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / context.local_size() / 2;
  context.allreduce(Tensor(&max_bytes, {}), Reduction::min);
  if (bytes_in(sizes) <= max_bytes) return;
  throw UsageError(fmt::format("case \"{}\" does not fit in memory; the limit here is {} bytes",
                               name, max_bytes));
}

/// Returns the median, over the runs, of the slowest rank's time.
double median_microseconds(Context& context, Workload& workload, int runs, bool shuffled,
                           const std::string& label) {
  constexpr int warm_up = 3;
  std::vector<double> times;
  std::uint64_t wrong = 0;
  std::mt19937 random(context.rank());
  for (int run = 0; run < warm_up + runs; ++run) {
    workload.fill(context.rank(), run);
    if (shuffled) workload.shuffle(random);
    MPI_Barrier(MPI_COMM_WORLD);
    const auto start = std::chrono::steady_clock::now();
    workload.exchange();
    const std::chrono::duration<double, std::micro> taken =
        std::chrono::steady_clock::now() - start;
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
  const auto usual_runs = static_cast<int>(std::clamp<std::int64_t>((1 << 28) / bytes, 15, 1001));
  const int runs = arguments.runs > 0 ? arguments.runs : usual_runs;
  const auto time = [&](Workload&& workload) {
    return median_microseconds(context, workload, runs, has_count(name), name);
  };
  const double ours = arguments.own_buffers ? time(CallerMemory(context, sizes))
                                            : time(LibraryMemory(context, sizes));
  PlainMpi baseline(sizes);
  const double mpi =
      median_microseconds(context, baseline, runs, false, "MPI_Allreduce of " + name);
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

void time_idleness(Context& context, bool json) {
  constexpr int seconds = 5;
  context.barrier();
  const std::clock_t before = std::clock();
  std::this_thread::sleep_for(std::chrono::seconds(seconds));
  double percent = 100 * static_cast<double>(std::clock() - before) / CLOCKS_PER_SEC / seconds;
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

void Workload::add(Span<float> tensor) {
  order_.push_front(tensors_.size());
  tensors_.push_back(tensor);
}

void Workload::fill(int rank, int round) {
  std::size_t position = 0;
  for (const Span<float> tensor : tensors_) {
    for (float& value : tensor) value = static_cast<float>(pattern(position++, round) + rank + 1);
  }
}

std::uint64_t Workload::count_wrong(int ranks, int round) const {
  const int from_ranks = ranks * (ranks + 1) / 2;
  std::uint64_t wrong = 0;
  std::size_t position = 0;
  for (const Span<float> tensor : tensors_) {
    for (const float value : tensor) {
      wrong += value != static_cast<float>(pattern(position++, round) * ranks + from_ranks);
    }
  }
  return wrong;
}

std::string model_names() {
  std::string names;
  for (const models::Model& model : models::all_models())
    names += (names.empty() ? "" : ", ") + std::string(model.name);
  return names;
}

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
