#include "data/loader/dataset.hpp"

#include "data/formats/safetensors.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {

nn::Extent sample_extent(const std::string& source, const std::vector<std::int64_t>& shape) {
  const std::string has = "has the shape " + describe(shape);
  if (shape.size() < 2 || shape.size() > 4) {
    throw InputError(source,
                     has + ", but samples must be N x C x H x W, N x H x W or N x features");
  }
  if (shape[0] == 0) throw InputError(source, "holds no samples");
  std::int64_t elements = 1;
  for (std::size_t axis = 1; axis < shape.size(); ++axis) {
    if (shape[axis] == 0) throw InputError(source, has + ", so its samples are empty");
    if (shape[axis] > most_sample_elements / elements) {
      throw InputError(source, has + ", but the limit for a sample is " +
                                   std::to_string(most_sample_elements) + " elements");
    }
    elements *= shape[axis];
  }
  const auto size = [&](std::size_t axis) { return static_cast<int>(shape[axis]); };
  if (shape.size() == 2) return {size(1)};
  if (shape.size() == 3) return {1, size(1), size(2)};
  return {size(1), size(2), size(3)};
}

}  // namespace roundel::data
