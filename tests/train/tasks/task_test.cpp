#include "train/tasks/task.hpp"

#include <gtest/gtest.h>

#include <cmath>

#include "models/models.hpp"
#include "support/text_checks.hpp"

namespace roundel::testing {
namespace {

TEST(Task, IsChosenByTheModelAndAnUnknownOneIsRefused) {
  EXPECT_EQ(train::task_of(*models::find_model("cnn")).output_noun(), "classes");
  EXPECT_EQ(train::task_of(*models::find_model("seq2seq")).output_noun(), "words");
  models::Model model = *models::find_model("cnn");
  model.task = "juggling";
  EXPECT_TRUE(mentions(error_from<data::InputError>([&] { train::task_of(model); }),
                       {"'juggling'", "classification, language, seq2seq"}));
}

TEST(Task, FormatsAScoreInItsOwnMetrics) {
  const train::Score score{4 * std::log(3), 1, 3, 4, 4, 0};
  const train::Task& classification = train::find_task("classification");
  EXPECT_EQ(classification.describe_score(score, 10), "loss 1.0986, accuracy 25.00%");
  EXPECT_EQ(classification.describe_score(score, 11), "loss 1.0986, accuracy 25.00%, top-5 75.00%");
  EXPECT_EQ(train::find_task("seq2seq").describe_score(score, 11), "loss 1.0986, perplexity 3.0");
  EXPECT_EQ(classification.metrics(score).at(1).value, 0.75);
  EXPECT_FALSE(classification.metrics({}).at(1).value);
}

TEST(Task, TheBuiltInOnesRankByAccuracyAndThenByLoss) {
  for (const char* name : {"classification", "seq2seq"}) {
    const train::Task& task = train::find_task(name);
    EXPECT_TRUE(task.is_better({9, 3, 0, 4}, {1, 2, 0, 4}));
    EXPECT_TRUE(task.is_better({1, 2, 0, 4}, {2, 2, 0, 4}));
    EXPECT_FALSE(task.is_better({1, 2, 0, 4}, {1, 2, 0, 4}));
  }
}

}  // namespace
}  // namespace roundel::testing
