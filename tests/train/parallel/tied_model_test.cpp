#include "train/parallel/tied_model.hpp"

#include "train/program_fixture.hpp"

namespace roundel::testing {
namespace {

using TiedModel = ProgramFixture;

TEST_F(TiedModel, TwoRanksEqualOneAndTheFrozenLayerNeverMoves) {
  const nn::Graph tied = build_tied({extent, classes});
  const std::string flags = "--global-batch 9 --lr 0.05 --weight-decay 0.1 --clip-norm 1 ";
  train(1, flags + "--steps 4");
  const std::vector<double> expected = weights(tied);
  const std::vector<double> first = start(tied);
  EXPECT_GT(distance(expected, first), 1e-3);
  const auto frozen = tied.parameters()[0].count() + tied.parameters()[1].count();

  for (const char* strategy : {"", " --shard-optimizer", " --zero 2", " --zero 3"}) {
    train(2, flags + "--steps 2" + strategy);
    const Finished resumed = launch(ranks(2, "--threads 1 --steps 4 --resume --out " + path("")));
    ASSERT_EQ(resumed.status, 0) << resumed.output;
    const std::vector<double> actual = weights(tied);
    EXPECT_LT(distance(actual, expected), 1e-6) << strategy;
    EXPECT_TRUE(std::equal(first.begin(), first.begin() + frozen, actual.begin())) << strategy;
  }
}

}  // namespace
}  // namespace roundel::testing
