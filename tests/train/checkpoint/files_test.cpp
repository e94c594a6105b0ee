// Files of weights and a run's folder, without MPI.
#include <gtest/gtest.h>

#include <cmath>

#include "support/fixtures.hpp"
#include "support/text_checks.hpp"
#include "train/checkpoint/run_folder.hpp"
#include "train/checkpoint/weights_file.hpp"

namespace roundel::testing {
namespace {

using namespace train;

void expect_error(const auto& action, const std::string& wanted) {
  EXPECT_TRUE(mentions(error_from<data::InputError>(action), {wanted}));
}

TEST(WeightsFile, MustHoldExactlyTheModelsFiniteParameters) {
  const TemporaryFolder folder;
  const std::string path = folder / "weights";
  const auto layer = [](int outputs, const char* name) {
    return nn::Graph({2}).add(nn::Linear{outputs}, name);
  };
  save_weights(path, layer(1, "a"), std::vector<float>{1, 2, 3});
  EXPECT_EQ(load_weights(path, layer(1, "a")), (std::vector<float>{1, 2, 3}));
  expect_error([&] { load_weights(path, layer(1, "b")); }, "has no tensor \"b.weight\"");
  expect_error([&] { load_weights(path, layer(3, "a")); }, "a.weight has the shape [1, 2]");
  save_weights(path, layer(1, "a"), std::vector<float>{1, 2, NAN});
  expect_error([&] { load_weights(path, layer(1, "a")); }, "a.bias holds NaN");
  save_weights(path, layer(1, "a").add(nn::Linear{1}, "b"), std::vector<float>{1, 2, 3, 4, 5});
  expect_error([&] { load_weights(path, layer(1, "a")); }, "holds b.bias");
}

TEST(RunFolder, BelongsToOneRun) {
  const TemporaryFolder folder;
  const auto create = [](const std::string& path) { return RunFolder::create(path, "cnn"); };
  {
    const RunFolder first = create(folder / "a/b");
    expect_error([&] { create(folder / "a/b"); }, "is in use by another job");
  }
  expect_error([&] { create(folder / "a/b"); }, "already holds metrics.jsonl");
  expect_error([&] { create(write_file(folder / "file", "") + "/c"); }, "cannot create the folder");
}

}  // namespace
}  // namespace roundel::testing
