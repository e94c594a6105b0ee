// Trains the manual's recipe for a new task. Nothing in src/ knows of that task.
#include "train/program_fixture.hpp"

namespace roundel::testing {
namespace {

using TaskRecipe = ProgramFixture;

TEST_F(TaskRecipe, LearnsAndReportsItsOwnMetricAlikeOnAnyNumberOfRanks) {
  std::string text;
  for (int copy = 0; copy < 20; ++copy) text += "abcabd";  // The byte after "ab" is worth a bit.
  write_file(folder / "training", text);
  write_file(folder / "validation", text.substr(0, 26));
  const std::string flags = "--global-batch 16 --epochs 3 --optimizer adam --lr 0.05";

  const std::string output = train(3, flags);
  EXPECT_TRUE(mentions(output, {"256 byte values", " bits per byte", "the best weights are"}));
  const double bits = number(summary(), "val_bits_per_byte");
  EXPECT_LT(bits, 1);
  EXPECT_NEAR(bits * std::log(2), number(summary(), "val_loss"), 1e-9);
  EXPECT_EQ(occurrences(summary(), "accuracy"), 0);
  EXPECT_TRUE(mentions(read_file(path("metrics.jsonl")), {"train_bits_per_byte"}));

  train(1, flags);
  EXPECT_NEAR(number(summary(), "val_bits_per_byte"), bits, 1e-3);
}

TEST_F(TaskRecipe, RefusesTheFlagsOfOtherTasks) {
  expect_refused(ranks(1, "--data training --image-size 8"), "does not apply to --model trigram");
}

}  // namespace
}  // namespace roundel::testing
