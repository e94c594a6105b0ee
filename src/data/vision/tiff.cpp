#include <tiffio.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>
#include <cstring>
#include <mutex>
#include <string>

#include "base/text.hpp"
#include "data/vision/image.hpp"

namespace roundel::data {
namespace {

/// Before version 4.5, libtiff has only one error handler for the whole process.
thread_local std::array<char, 1024> first_tiff_error;

void capture_tiff_errors() {
  TIFFSetWarningHandler(nullptr);
  TIFFSetErrorHandler([](const char*, const char* format, va_list arguments) {
    if (first_tiff_error[0] != '\0') return;
    std::vsnprintf(first_tiff_error.data(), first_tiff_error.size(), format, arguments);
  });
}

/// This decoder gives the first page. Like Pillow's convert("RGB"), it drops transparency.
class TiffDecoder final : public ImageDecoder {
 public:
  explicit TiffDecoder(ByteView bytes) : bytes_(bytes), file_(nullptr, TIFFClose) {
    static std::once_flag once;
    std::call_once(once, capture_tiff_errors);
    first_tiff_error[0] = '\0';
    // "m" forbids mapping, and "c" keeps libtiff from cutting a large strip into many.
    file_.reset(TIFFClientOpen(
        "TIFF", "rmc", this, read, [](thandle_t, void*, tmsize_t) { return tmsize_t{0}; }, seek,
        [](thandle_t) { return 0; },
        [](thandle_t self) -> toff_t { return static_cast<TiffDecoder*>(self)->bytes_.size(); },
        nullptr, nullptr));
    if (!file_) fail();
    if (size().height <= 0 || size().width <= 0) fail("its size is not valid");
    check_claimed_size(size(), bytes.size(), 1 << 16);
    TIFF* file = file_.get();
    if ((TIFFIsTiled(file) != 0 ? TIFFTileSize64(file) : TIFFStripSize64(file)) >
        Image::pixel_bytes * max_image_pixels) {
      fail("its tiles or strips are too large");
    }
    first_tiff_error[0] = '\0';  // A damaged tag that did not stop the opening is harmless.
    // Pillow clips such values at 255, which leaves most images black or white.
    if (tag<std::uint16_t>(TIFFTAG_BITSPERSAMPLE) > 16) {
      fail("its samples have over 16 bits and no fixed range; convert it to 8 or 16 bits");
    }
    if (TIFFRGBAImageOK(file, first_tiff_error.data()) == 0) fail();
  }

  ImageFormat format() const override { return ImageFormat::tiff; }
  ImageSize size() const override {
    return {static_cast<int>(tag<std::uint32_t>(TIFFTAG_IMAGELENGTH)),
            static_cast<int>(tag<std::uint32_t>(TIFFTAG_IMAGEWIDTH))};
  }
  int orientation() const override {
    return std::clamp<int>(tag<std::uint16_t>(TIFFTAG_ORIENTATION), 1, 8);
  }

  DecodedCrop decode(const Region& wanted, ImageSize /*target*/,
                     Resolution /*resolution*/) override {
    static_assert(std::endian::native == std::endian::little, "libtiff packs red lowest");
    first_tiff_error[0] = '\0';
    const bool is_premultiplied = keep_alpha_apart();
    Image image(size());
    std::memset(image.row(0), 0, size().area() * Image::pixel_bytes);
    TIFFRGBAImage reader;
    if (TIFFRGBAImageBegin(&reader, file_.get(), 1, first_tiff_error.data()) == 0) fail();
    reader.req_orientation = reader.orientation;  // The pixels stay as they are stored.
    const int status = TIFFRGBAImageGet(&reader, reinterpret_cast<std::uint32_t*>(image.row(0)),
                                        size().width, size().height);
    TIFFRGBAImageEnd(&reader);
    if (status == 0) fail();
    if (is_premultiplied) divide_by_alpha(image);
    return {std::move(image), wanted};
  }

 private:
  static tmsize_t read(thandle_t handle, void* target, tmsize_t wanted) {
    auto& self = *static_cast<TiffDecoder*>(handle);
    const ByteView rest = self.bytes_.subspan(std::min<toff_t>(self.offset_, self.bytes_.size()));
    const tmsize_t count = std::min<tmsize_t>(wanted, std::ssize(rest));
    std::copy_n(rest.begin(), count, static_cast<std::uint8_t*>(target));
    self.offset_ += count;
    return count;
  }

  static toff_t seek(thandle_t handle, toff_t offset, int origin) {
    auto& self = *static_cast<TiffDecoder*>(handle);
    const toff_t start = origin == SEEK_SET   ? 0
                         : origin == SEEK_CUR ? self.offset_
                                              : self.bytes_.size();
    return self.offset_ = start + offset;
  }

  [[noreturn]] static void fail(const char* cause = first_tiff_error.data()) {
    throw BadImage("is a TIFF image that cannot be decoded (" +
                   escape_controls(*cause != '\0' ? cause : "it is truncated or damaged") + ")");
  }

  template <class Value>
  Value tag(ttag_t name) const {
    Value value = 0;
    TIFFGetFieldDefaulted(file_.get(), name, &value);
    return value;
  }

  /// libtiff multiplies colours by their alpha unless it is told that this has been done. Returns
  /// whether it really has.
  bool keep_alpha_apart() {
    std::uint16_t count = 0;
    const std::uint16_t* kinds = nullptr;
    if (TIFFGetField(file_.get(), TIFFTAG_EXTRASAMPLES, &count, &kinds) == 0 || count == 0) {
      return false;
    }
    if (kinds[0] == EXTRASAMPLE_ASSOCALPHA) return true;
    const std::vector<std::uint16_t> associated(count, EXTRASAMPLE_ASSOCALPHA);
    TIFFSetField(file_.get(), TIFFTAG_EXTRASAMPLES, count, associated.data());
    return false;
  }

  static void divide_by_alpha(Image& image) {
    std::uint8_t* pixel = image.row(0);
    for (std::size_t left = image.size().area(); left > 0; --left, pixel += Image::pixel_bytes) {
      for (int channel = 0; channel < 3 && pixel[3] != 0; ++channel) {
        pixel[channel] = static_cast<std::uint8_t>(std::min(255 * pixel[channel] / pixel[3], 255));
      }
    }
  }

  ByteView bytes_;
  toff_t offset_ = 0;
  std::unique_ptr<TIFF, void (*)(TIFF*)> file_;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_tiff(ByteView bytes) {
  return std::make_unique<TiffDecoder>(bytes);
}

}  // namespace roundel::data
