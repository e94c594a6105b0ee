#include "roundel/bench/workload.hpp"

#include <algorithm>
#include <climits>
#include <numeric>
#include <string>

namespace roundel::tool {
namespace {

/// Irregular, so that data landing at the wrong offset shows.
std::uint32_t pattern(std::size_t position, int round) {
  return (static_cast<std::uint32_t>(position) + round) * 2654435761U >> 25;
}

std::string name_of(std::size_t index) { return "tensor" + std::to_string(index); }

class LibraryMemory final : public Workload {
 public:
  LibraryMemory(Context& context, const Sizes& sizes)
      : gradients_(context, declare(sizes), Reduction::sum) {
    for (std::size_t index = 0; index < sizes.size(); ++index) {
      add(gradients_.view<float>(index));
    }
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

class OwnMemory final : public Workload {
 public:
  OwnMemory(Context& context, const Sizes& sizes) : context_(context) {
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

class PlainMpi final : public Workload {
 public:
  explicit PlainMpi(const Sizes& sizes)
      : values_(std::accumulate(sizes.begin(), sizes.end(), std::int64_t{0})) {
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

}  // namespace

void Workload::add(Span<float> tensor) {
  order_.push_front(tensors_.size());
  tensors_.push_back(tensor);
}

void Workload::shuffle(std::mt19937& random) { std::shuffle(order_.begin(), order_.end(), random); }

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

std::unique_ptr<Workload> in_library_memory(Context& context, const Sizes& sizes) {
  return std::make_unique<LibraryMemory>(context, sizes);
}

std::unique_ptr<Workload> in_own_memory(Context& context, const Sizes& sizes) {
  return std::make_unique<OwnMemory>(context, sizes);
}

std::unique_ptr<Workload> through_plain_mpi(const Sizes& sizes) {
  return std::make_unique<PlainMpi>(sizes);
}

}  // namespace roundel::tool
