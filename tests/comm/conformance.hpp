// The fixture of the conformance suite, which runs once for each of place::variants().
// ROUNDEL_TEST_SEED changes its random cases.
#pragma once

#include <gtest/gtest.h>

#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "comm/place.hpp"
#include "comm/serial.hpp"

#define EXPECT_VALUES(actual, ...) EXPECT_EQ(difference(actual, __VA_ARGS__), "")

namespace roundel::testing {

std::string read_bytes(const ConstTensor& tensor, Stream stream);
Values read_values(const ConstTensor& tensor, Stream stream);
void write_values(const Tensor& tensor, const Values& values, Stream stream);

GradientOptions in_the_place(Reduction reduction);

/// A tensor in the suite's place, between guard bytes, and at an address aligned only for its type.
/// Its contents are written on its stream, so they may not be there yet.
class Buffer {
 public:
  Buffer(const std::string& bytes, DataType type, Shape shape, Stream stream);

  const Tensor& tensor() const { return tensor_; }
  Stream stream() const { return tensor_.stream(); }
  /// These also check the guards.
  std::string bytes() const;
  Values values() const { return from_bytes(bytes(), tensor_.type()); }

 private:
  std::shared_ptr<char> block_;
  Tensor tensor_;
};

class Collectives : public ::testing::TestWithParam<Variant> {
 protected:
  Collectives();
  ~Collectives() override;

 public:
  static void TearDownTestSuite();

 protected:
  // Every rank draws the same from `random`, as long as all of them make these calls.
  std::int64_t below(std::int64_t limit);
  /// Often empty, tiny or odd.
  std::int64_t random_count();
  Shape random_row_shape();
  /// With scales, for some of the floats.
  ReduceOptions random_options(DataType type, Reduction reduction);
  /// One for each rank; some are 0.
  std::vector<double> random_weights();
  std::vector<Values> values_of_each_rank(std::size_t count, DataType type);

  // These draw from `own_random`, since ranks need not agree on streams or on how to wait.
  Stream any_stream();
  Buffer buffer_of(const Values& values, DataType type, const Shape& shape);
  Buffer buffer_of(const Values& values, DataType type = DataType::float32);
  /// To be overwritten.
  Buffer blank(DataType type, const Shape& shape);
  /// Waits in one of the four ways, after which the streams may use the operation's tensors.
  void finish(Work& work, const std::vector<Stream>& streams);

  /// One step in which this rank gives `parts[gradient][rank]`. Returns the stream that may read
  /// it.
  Stream exchange(Gradients& gradients, const std::vector<std::vector<Values>>& parts);
  std::vector<std::vector<Values>> values_for(const Gradients& gradients);

  /// Runs `body` on a context of the first `ranks` ranks, or skips the test if there are fewer. If
  /// there are more, device tensors go by MPI, as in any second context.
  void on_first_ranks(int ranks, const std::function<void(Context&)>& body);

  /// On a GPU the tests of a variant share it, since NCCL takes seconds to start.
  Context& context;
  const int rank = context.rank();
  const int size = context.size();
  std::mt19937_64 random;
  std::mt19937_64 own_random;
};

/// `row_shape` with a first dimension.
Shape with_rows(std::int64_t rows, Shape row_shape);

}  // namespace roundel::testing
