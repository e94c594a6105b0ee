// Augmentation, and the held-out share of a data set.
#include "data/vision/augmentation.hpp"

#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <set>

namespace roundel::data {
namespace {

/// Every element of a sample is 100 times its label, plus 10.
class FlatPictures final : public Dataset {
 public:
  explicit FlatPictures(const std::vector<std::int32_t>& labels, std::vector<float> targets = {})
      : Dataset({"flat",
                 "flat",
                 {3, 16, 16},
                 nn::SampleType::pixel,
                 labels,
                 {},
                 static_cast<int>(targets.size() / labels.size()),
                 std::move(targets)}) {}

  void read(std::int64_t index, std::byte* target) const override {
    if (index == corrupt) throw CorruptSample("flat", "is damaged");
    std::fill_n(target, extent().count(), static_cast<std::byte>(100 * labels()[index] + 10));
  }

  std::int64_t corrupt = -1;
};

struct Drawn {
  std::vector<std::uint8_t> pixels;
  std::vector<float> targets;

  double mean() const {
    return std::accumulate(pixels.begin(), pixels.end(), 0.0) / static_cast<double>(pixels.size());
  }
};

/// Draws sample 0 of a set of the labels 0 and 1, under 400 keys.
std::vector<Drawn> draw_many(const std::string& list, std::int64_t corrupt = -1) {
  const auto pictures = std::make_shared<FlatPictures>(std::vector{0, 1});
  pictures->corrupt = corrupt;
  const auto dataset = with_augmentations(pictures, parse_augmentations(list), 2, {});
  std::vector<Drawn> all;
  for (std::uint64_t key = 0; key < 400; ++key) {
    Drawn& drawn = all.emplace_back(Drawn{std::vector<std::uint8_t>(dataset->extent().count()),
                                          std::vector<float>(dataset->target_count())});
    dataset->read_with_targets(0, key, reinterpret_cast<std::byte*>(drawn.pixels.data()),
                               drawn.targets.data());
  }
  return all;
}

TEST(Augmentation, MixedTargetsHaveTheSharesOfThePixels) {
  for (const std::string list : {"mixup", "cutmix"}) {
    int mixed = 0;
    for (const Drawn& drawn : draw_many(list)) {
      EXPECT_NEAR(drawn.targets[0] + drawn.targets[1], 1, 1e-6);
      EXPECT_NEAR(drawn.mean(), 10 + 100 * drawn.targets[1], 0.51) << list;
      if (drawn.targets[1] < 0.05) continue;
      ++mixed;
      EXPECT_EQ(std::set(drawn.pixels.begin(), drawn.pixels.end()).size(),
                list == "mixup" ? 1U : 2U);
    }
    EXPECT_GT(mixed, 50) << list;
  }
}

TEST(Augmentation, ACorruptPartnerLeavesASampleAsItIs) {
  for (const Drawn& drawn : draw_many("mixup,cutmix", 1)) {
    EXPECT_EQ(drawn.mean(), 10);
    EXPECT_EQ(drawn.targets[1], 0);
  }
}

TEST(Augmentation, ErasingTakesUpToAThirdOfAQuarterOfTheSamples) {
  int erased = 0;
  for (const Drawn& drawn : draw_many("erase")) {
    EXPECT_GT(drawn.mean(), 6);
    erased += drawn.mean() < 10 ? 1 : 0;
  }
  EXPECT_NEAR(erased, 100, 30);
}

TEST(Augmentation, BrightnessCoversItsRange) {
  std::set<double> levels;
  for (const Drawn& drawn : draw_many("color")) levels.insert(drawn.mean());
  EXPECT_EQ(levels, (std::set<double>{6, 7, 8, 9, 10, 11, 12, 13, 14}));
}

TEST(Augmentation, FlipsMoveWholeFloats) {
  std::set<std::vector<float>> results;
  for (std::uint64_t key = 0; key < 20; ++key) {
    std::vector<float> values{1, 2, 3, 4, 5, 6};
    flip_at_random({1, 2, 3}, sizeof(float), key, reinterpret_cast<std::uint8_t*>(values.data()));
    results.insert(values);
  }
  EXPECT_EQ(results, (std::set<std::vector<float>>{{1, 2, 3, 4, 5, 6}, {3, 2, 1, 6, 5, 4}}));
}

std::set<std::string> positions_in(const Dataset& dataset) {
  std::set<std::string> positions;
  for (std::int64_t index = 0; index < dataset.size(); ++index)
    positions.insert(dataset.position(index));
  return positions;
}

TEST(HoldOut, EveryClassIsInBothPartsAndNoSampleIs) {
  std::vector<std::int32_t> labels(20, 0);
  labels.insert(labels.end(), {2, 2});
  const auto [training, validation] = hold_out(std::make_shared<FlatPictures>(labels), 0.2);
  EXPECT_EQ(validation->labels(), (std::vector{0, 0, 0, 0, 2}));
  std::set<std::string> positions = positions_in(*training);
  EXPECT_EQ(positions.size(), 17U);
  positions.merge(positions_in(*validation));
  EXPECT_EQ(positions.size(), 22U);
  // A checkpoint resumes only if the same samples are held out.
  EXPECT_EQ(positions_in(*validation),
            (std::set<std::string>{"flat, sample 0", "flat, sample 2", "flat, sample 15",
                                   "flat, sample 17", "flat, sample 21"}));
}

TEST(HoldOut, ARareLabelAmongSeveralReachesBothParts) {
  std::vector<float> targets;
  for (int sample = 0; sample < 50; ++sample)
    targets.insert(targets.end(), {1, sample < 2 ? 1.0F : 0.0F});
  const auto [training, validation] =
      hold_out(std::make_shared<FlatPictures>(std::vector<std::int32_t>(50), targets), 0.02);
  EXPECT_EQ(validation->targets(), (std::vector<float>{1, 1, 1, 0}));
  EXPECT_EQ(std::ranges::count(training->targets(), 1), 49);
}

}  // namespace
}  // namespace roundel::data
