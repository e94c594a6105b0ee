// Cameras store pixels as the sensor saw them, and note in EXIF how a viewer should turn them.
#include <libexif/exif-data.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <string_view>
#include <utility>

#include "data/vision/image.hpp"

namespace roundel::data {
namespace {

/// The stored image is mirrored as needed, and then transposed. Only the crop is decoded and
/// turned.
class UprightDecoder final : public ImageDecoder {
 public:
  UprightDecoder(std::unique_ptr<ImageDecoder> stored, int orientation)
      : stored_(std::move(stored)),
        mirrors_rows_(orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7),
        mirrors_columns_(orientation == 2 || orientation == 3 || orientation >= 7),
        transposes_(orientation >= 5) {}

  ImageFormat format() const override { return stored_->format(); }
  ImageSize size() const override { return transposed(stored_->size()); }

  DecodedCrop decode(const Region& wanted, ImageSize target, Resolution resolution) override {
    const DecodedCrop crop = stored_->decode(mirrored(transposed(wanted), stored_->size()),
                                             transposed(target), resolution);
    const ImageSize size = crop.image.size();
    Image image(transposed(size));
    // Strips of rows keep a transposed copy within the cache.
    constexpr int strip = 16;
    for (int first = 0; first < size.height; first += strip) {
      for (int column = 0; column < size.width; ++column) {
        const int across = mirrors_columns_ ? size.width - 1 - column : column;
        for (int row = first; row < std::min(first + strip, size.height); ++row) {
          const int down = mirrors_rows_ ? size.height - 1 - row : row;
          std::memcpy(image.row(transposes_ ? across : down) +
                          Image::pixel_bytes * (transposes_ ? down : across),
                      crop.image.row(row) + Image::pixel_bytes * column, Image::pixel_bytes);
        }
      }
    }
    return {std::move(image), transposed(mirrored(crop.region, size))};
  }

 private:
  ImageSize transposed(ImageSize size) const {
    return transposes_ ? ImageSize{size.width, size.height} : size;
  }

  Region transposed(const Region& region) const {
    return transposes_ ? Region{region.left, region.top, region.width, region.height} : region;
  }

  Region mirrored(Region region, ImageSize whole) const {
    if (mirrors_rows_) region.top = std::max(whole.height - region.top - region.height, 0.0);
    if (mirrors_columns_) region.left = std::max(whole.width - region.left - region.width, 0.0);
    return region;
  }

  std::unique_ptr<ImageDecoder> stored_;
  bool mirrors_rows_;
  bool mirrors_columns_;
  bool transposes_;
};

}  // namespace

int exif_orientation(ByteView exif) {
  // libexif wants the prefix that JPEG has. PNG and WebP files come with and without it.
  Bytes block(exif.begin(), exif.end());
  if (!has_signature(exif, exif_prefix)) {
    block.insert(block.begin(), exif_prefix.begin(), exif_prefix.end());
  }
  const std::unique_ptr<ExifData, void (*)(ExifData*)> tags(exif_data_new(), exif_data_unref);
  if (!tags) throw std::bad_alloc();
  exif_data_unset_option(tags.get(), EXIF_DATA_OPTION_FOLLOW_SPECIFICATION);
  exif_data_load_data(tags.get(), block.data(), block.size());
  const ExifEntry* entry = exif_content_get_entry(tags->ifd[EXIF_IFD_0], EXIF_TAG_ORIENTATION);
  if (entry == nullptr || entry->data == nullptr) return 1;
  const ExifByteOrder order = exif_data_get_byte_order(tags.get());
  ExifLong value = 1;
  if (entry->format == EXIF_FORMAT_SHORT && entry->size >= 2) {
    value = exif_get_short(entry->data, order);
  } else if (entry->format == EXIF_FORMAT_LONG && entry->size >= 4) {
    value = exif_get_long(entry->data, order);
  }
  return value >= 1 && value <= 8 ? static_cast<int>(value) : 1;
}

std::unique_ptr<ImageDecoder> turned_upright(std::unique_ptr<ImageDecoder> decoder) {
  const int orientation = decoder->orientation();
  if (orientation == 1) return decoder;
  return std::make_unique<UprightDecoder>(std::move(decoder), orientation);
}

}  // namespace roundel::data
