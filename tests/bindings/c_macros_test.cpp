// The C API's macros, used from C++ as a C program uses them.
#include <gtest/gtest.h>

#include <array>
#include <vector>

#include "roundel/roundel.h"

namespace {

TEST(CMacros, OutliveTheirStatementAndTakeAnyIntegers) {
  std::vector<float> values(12);
  const roundel_tensor* first = &ROUNDEL_TENSOR(values.data(), ROUNDEL_FLOAT32, values.size());
  std::vector<roundel_tensor> copies;
  for (const int rows : {2, 3}) {
    copies.push_back(ROUNDEL_TENSOR(values.data(), ROUNDEL_FLOAT32, rows, values.size() / rows));
  }
  EXPECT_EQ(first->struct_size, sizeof *first);
  EXPECT_EQ(first->data, values.data());
  EXPECT_EQ(std::vector(first->shape, first->shape + first->dimensions), std::vector<int64_t>{12});
  EXPECT_EQ(copies[0].dimensions, 2);
  EXPECT_EQ(copies[0].shape[1], 6);
  EXPECT_EQ(copies[1].shape[1], 4);
}

TEST(CMacros, ServeTheFunctions) {
  roundel_context* job = nullptr;
  ASSERT_EQ(roundel_context_create(nullptr, &job), ROUNDEL_OK);
  const std::array<float, 2> input{1, 2};
  std::array<float, 2> output{};
  EXPECT_EQ(roundel_allreduce(job, &ROUNDEL_TENSOR(input.data(), ROUNDEL_FLOAT32, 2),
                              &ROUNDEL_TENSOR(output.data(), ROUNDEL_FLOAT32, 2),
                              &ROUNDEL_REDUCE(ROUNDEL_SUM), nullptr),
            ROUNDEL_OK);
  EXPECT_EQ(output[1], 2 * roundel_size(job));

  const std::array specs{ROUNDEL_GRADIENT("w", ROUNDEL_FLOAT32, 784, 10),
                         ROUNDEL_GRADIENT("b", ROUNDEL_FLOAT32, 10)};
  roundel_gradients* gradients = nullptr;
  ASSERT_EQ(roundel_gradients_create(job, specs.data(), 2, nullptr, &gradients), ROUNDEL_OK);
  roundel_tensor tensor{};
  tensor.struct_size = sizeof tensor;
  ASSERT_EQ(roundel_gradients_tensor(gradients, 0, &tensor), ROUNDEL_OK);
  EXPECT_EQ(tensor.shape[0] * tensor.shape[1], 7840);
  EXPECT_EQ(roundel_gradients_destroy(gradients), ROUNDEL_OK);
  EXPECT_EQ(roundel_context_destroy(job), ROUNDEL_OK);
}

}  // namespace
