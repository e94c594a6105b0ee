#include "data/vision/augmentation.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <map>
#include <span>
#include <sstream>

#include "data/formats/strings.hpp"
#include "data/vision/transforms.hpp"
#include "nn/graph/random.hpp"

namespace roundel::data {
namespace {

/// Each random choice has its own counter, so that one choice never shifts the others. Counter 1
/// is that of the crop in transforms.cpp.
enum AugmentationDraw : std::uint8_t {
  draw_flip = 0,
  draw_shift_down = 2,
  draw_shift_right,
  draw_color,
  draw_erase,
  draw_partner,
  draw_partner_key,
  draw_mix_kind,
  draw_mix
};

/// Moves `count` items of `bytes` each by `distance` items, and fills the gap with zeros.
void shift_items(std::uint8_t* items, int count, std::size_t bytes, int distance) {
  const std::size_t gap = std::abs(distance) * bytes;
  const std::size_t kept = count * bytes - gap;
  if (distance > 0) {
    std::memmove(items + gap, items, kept);
    std::memset(items, 0, gap);
  } else {
    std::memmove(items, items + gap, kept);
    std::memset(items + kept, 0, gap);
  }
}

template <class Element>
Element rounded_to(float value) {
  if constexpr (std::is_same_v<Element, float>) {
    return value;
  } else {
    const float raised = std::clamp(value, 0.0F, 255.0F) + 0.5F;
    return static_cast<Element>(raised);
  }
}

/// Scales brightness, contrast and saturation by 0.6 to 1.4, as ColorJitter(0.4, 0.4, 0.4) does.
void jitter_colors(nn::SampleShape shape, std::uint64_t key, std::uint8_t* planes) {
  const auto factor = [&](int draw) { return 0.6F + 0.8F * nn::random_uniform(key, draw); };
  const std::int64_t area = shape.area();
  const auto grey = [&](std::int64_t at) {
    const auto plane = [&](int index) { return static_cast<float>(planes[index * area + at]); };
    return shape.channels == 3 ? 0.299F * plane(0) + 0.587F * plane(1) + 0.114F * plane(2)
                               : plane(0);
  };
  const auto blend = [&](float share, const auto& base_at) {
    for (std::int64_t at = 0; at < area; ++at) {
      const float base = (1 - share) * base_at(at);
      for (int channel = 0; channel < shape.channels; ++channel) {
        std::uint8_t& pixel = planes[channel * area + at];
        pixel = rounded_to<std::uint8_t>(base + share * static_cast<float>(pixel));
      }
    }
  };
  blend(factor(0), [](std::int64_t) { return 0.0F; });
  double sum = 0;
  for (std::int64_t at = 0; at < area; ++at) sum += grey(at);
  blend(factor(1),
        [&](std::int64_t) { return static_cast<float>(sum) / static_cast<float>(area); });
  if (shape.channels == 3) blend(factor(2), grey);
}

struct Box {
  int top = 0;
  int left = 0;
  int height = 0;
  int width = 0;

  /// Calls `visit(channel, offset)` with the start of each of its rows.
  template <class Visit>
  void each_row(nn::SampleShape shape, const Visit& visit) const {
    for (int channel = 0; channel < shape.channels; ++channel) {
      for (std::int64_t row = top; row < top + height; ++row) {
        visit(channel, channel * shape.area() + row * shape.width + left);
      }
    }
  }
};

/// Draws as RandomErasing(p=0.25) does. The box is empty for a sample that is spared.
Box box_to_erase(nn::SampleShape shape, std::uint64_t key) {
  if (nn::random_uniform(key, 0) >= 0.25F) return {};
  for (int attempt = 1; attempt <= 10; ++attempt) {
    const std::uint64_t own = random_bits(key, attempt);
    const double area =
        static_cast<double>(shape.area()) * (0.02 + 0.31 * nn::random_uniform(own, 0));
    const double aspect = std::pow(3.3, 2.0 * nn::random_uniform(own, 1) - 1);
    const auto height = static_cast<int>(std::lround(std::sqrt(area * aspect)));
    const auto width = static_cast<int>(std::lround(std::sqrt(area / aspect)));
    if (height >= shape.height || width >= shape.width) continue;
    return {random_below(own, 2, shape.height - height + 1),
            random_below(own, 3, shape.width - width + 1), height, width};
  }
  return {};
}

/// The box covers a uniform share of the picture before the edges clip it (Yun et al. 2019).
Box box_to_paste(nn::SampleShape shape, std::uint64_t key) {
  const float ratio = std::sqrt(nn::random_uniform(key, 0));
  const auto range = [&](int draw, int side) {
    const int centre = random_below(key, draw, side);
    const auto half = static_cast<int>(ratio * static_cast<float>(side) / 2);
    const int first = std::max(centre - half, 0);
    return std::pair{first, std::min(centre + half, side) - first};
  };
  const auto [top, height] = range(1, shape.height);
  const auto [left, width] = range(2, shape.width);
  return {top, left, height, width};
}

/// Draws from Beta(0.2, 0.2) by Jöhnk's method, and returns the smaller of the two shares.
float mixup_share(std::uint64_t key) {
  for (std::uint64_t draw = 0;; draw += 2) {
    const double first = std::pow(nn::random_uniform(key, draw), 5.0);
    const double second = std::pow(nn::random_uniform(key, draw + 1), 5.0);
    const double sum = first + second;
    if (sum > 0 && sum <= 1) return static_cast<float>(std::min(first, second) / sum);
  }
}

template <class Element>
class AugmentedDataset final : public DatasetView {
 public:
  AugmentedDataset(const SharedDataset& dataset, Contents contents,
                   const Augmentations& augmentations, const nn::Normalization& normalization)
      : DatasetView(dataset, std::move(contents)),
        augmentations_(augmentations),
        normalization_(normalization) {}

  void read_augmented(std::int64_t index, std::uint64_t key, std::byte* target) const override {
    DatasetView::read_augmented(index, key, target);
    auto* planes = reinterpret_cast<std::uint8_t*>(target);
    if (augmentations_.crop) shift_at_random(extent(), sizeof(Element), key, planes);
    if (augmentations_.flip) flip_at_random(extent(), sizeof(Element), key, planes);
    if (augmentations_.color) jitter_colors(extent(), random_bits(key, draw_color), planes);
    if (augmentations_.erase) erase(key, reinterpret_cast<Element*>(target));
  }

  void read_with_targets(std::int64_t index, std::optional<std::uint64_t> key, std::byte* sample,
                         float* targets) const override {
    key ? read_augmented(index, *key, sample) : read(index, sample);
    std::fill_n(targets, target_count(), 0.0F);
    float share = 0;
    if (key && augmentations_.mixes()) {
      const auto partner = static_cast<std::int64_t>(random_bits(*key, draw_partner) % size());
      share = mix(partner, *key, reinterpret_cast<Element*>(sample));
      add_targets(partner, share, targets);
    }
    add_targets(index, 1 - share, targets);
  }

  bool is_costly_to_read() const override {
    return DatasetView::is_costly_to_read() || augmentations_.color || augmentations_.mixes();
  }

 private:
  /// The box gets the value that the network sees as zero.
  void erase(std::uint64_t key, Element* planes) const {
    const Box box = box_to_erase(extent(), random_bits(key, draw_erase));
    box.each_row(extent(), [&](int channel, std::int64_t offset) {
      const bool is_photo = type() == nn::SampleType::photo;
      const float zero = is_photo ? 255 * normalization_.mean[std::min(channel, 2)] : 0;
      std::fill_n(planes + offset, box.width, rounded_to<Element>(zero));
    });
  }

  /// Returns the partner's share of the result.
  float mix(std::int64_t partner, std::uint64_t key, Element* planes) const {
    std::vector<Element> other(extent().count());
    try {
      read_augmented(partner, random_bits(key, draw_partner_key),
                     reinterpret_cast<std::byte*>(other.data()));
    } catch (const CorruptSample&) {
      return 0;  // The partner is reported when its own turn comes.
    }
    const bool pastes = augmentations_.cutmix &&
                        (!augmentations_.mixup || random_below(key, draw_mix_kind, 2) == 0);
    if (pastes) {
      const Box box = box_to_paste(extent(), random_bits(key, draw_mix));
      box.each_row(extent(), [&](int, std::int64_t offset) {
        std::copy_n(other.data() + offset, box.width, planes + offset);
      });
      return static_cast<float>(box.height * box.width) / static_cast<float>(extent().area());
    }
    const float share = mixup_share(random_bits(key, draw_mix));
    for (std::size_t at = 0; at < other.size(); ++at) {
      planes[at] = rounded_to<Element>((1 - share) * static_cast<float>(planes[at]) +
                                       share * static_cast<float>(other[at]));
    }
    return share;
  }

  void add_targets(std::int64_t index, float share, float* sums) const {
    if (target_count() == 0) return;
    if (shared_targets().empty()) {
      sums[shared_labels()[index]] += share;
      return;
    }
    for (int output = 0; output < target_count(); ++output) {
      sums[output] += share * shared_targets()[index * target_count() + output];
    }
  }

  Augmentations augmentations_;
  nn::Normalization normalization_;
};

void check_augmentations_suit(const Dataset& dataset, Augmentations wanted) {
  const auto refuse = [&](const char* what) {
    throw InputError("--augment", fmt::format("{} holds {}", dataset.source(), what));
  };
  if (dataset.type() == nn::SampleType::token) refuse("tokens, which cannot be augmented");
  const int channels = dataset.extent().channels;
  if (wanted.color &&
      (dataset.type() == nn::SampleType::float32 || channels == 2 || channels > 3)) {
    refuse("arrays that are not grey or RGB pixels, so color does not apply");
  }
  wanted.mixup = false;
  if (dataset.extent().area() == 1 && wanted != Augmentations{}) {
    refuse("vectors and not pictures, so only mixup applies");
  }
}

}  // namespace

Augmentations parse_augmentations(const std::string& list) {
  const std::map<std::string, bool Augmentations::*> fields{
      {"crop", &Augmentations::crop},   {"flip", &Augmentations::flip},
      {"color", &Augmentations::color}, {"erase", &Augmentations::erase},
      {"mixup", &Augmentations::mixup}, {"cutmix", &Augmentations::cutmix}};
  Augmentations chosen;
  if (list == "none") return chosen;
  std::istringstream words(list);
  for (std::string word; std::getline(words, word, ',');) {
    const auto found = fields.find(std::string(trimmed(word)));
    if (found == fields.end()) {
      throw InputError("--augment", quoted_excerpt(word) +
                                        " is none of crop, flip, color, erase, mixup and cutmix");
    }
    chosen.*found->second = true;
  }
  return chosen;
}

void shift_at_random(nn::SampleShape shape, std::size_t element_bytes, std::uint64_t key,
                     std::uint8_t* planes) {
  const auto distance = [&](AugmentationDraw draw, int side) {
    return random_below(key, draw, side / 8 * 2 + 1) - side / 8;
  };
  const int down = distance(draw_shift_down, shape.height);
  const int right = distance(draw_shift_right, shape.width);
  const std::size_t row_bytes = shape.width * element_bytes;
  for (std::size_t channel = 0; std::cmp_less(channel, shape.channels); ++channel) {
    shift_items(planes + channel * shape.height * row_bytes, shape.height, row_bytes, down);
  }
  for (int row = 0; row < shape.channels * shape.height; ++row, planes += row_bytes) {
    shift_items(planes, shape.width, element_bytes, right);
  }
}

void flip_at_random(nn::SampleShape shape, std::size_t element_bytes, std::uint64_t key,
                    std::uint8_t* planes) {
  if (random_below(key, draw_flip, 2) == 0) return;
  const auto flip = [&](auto* row) {
    for (int left = shape.channels * shape.height; left > 0; --left, row += shape.width) {
      std::reverse(row, row + shape.width);
    }
  };
  element_bytes == 1 ? flip(planes) : flip(reinterpret_cast<float*>(planes));
}

std::unique_ptr<Dataset> with_augmentations(const SharedDataset& dataset,
                                            const Augmentations& augmentations, int outputs,
                                            const nn::Normalization& normalization) {
  check_augmentations_suit(*dataset, augmentations);
  DatasetView::Contents contents = DatasetView::contents_of(*dataset);
  if (augmentations.mixes()) contents.target_count = outputs;
  if (dataset->type() == nn::SampleType::float32) {
    return std::make_unique<AugmentedDataset<float>>(dataset, std::move(contents), augmentations,
                                                     normalization);
  }
  return std::make_unique<AugmentedDataset<std::uint8_t>>(dataset, std::move(contents),
                                                          augmentations, normalization);
}

}  // namespace roundel::data
