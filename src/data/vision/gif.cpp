#include <gif_lib.h>

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "data/vision/image.hpp"

namespace roundel::data {
namespace {

/// Like Pillow, this decoder gives the first frame, and draws a transparent pixel in its colour.
class GifDecoder final : public ImageDecoder {
 public:
  explicit GifDecoder(ByteView bytes)
      : unread_(bytes), file_(nullptr, [](GifFileType* file) { DGifCloseFile(file, nullptr); }) {
    int code = 0;
    file_.reset(DGifOpen(this, take, &code));
    if (!file_) fail(code);
    for (GifRecordType record = UNDEFINED_RECORD_TYPE; record != IMAGE_DESC_RECORD_TYPE;) {
      check(DGifGetRecordType(file_.get(), &record));
      if (record == TERMINATE_RECORD_TYPE) fail(D_GIF_ERR_NO_IMAG_DSCR);
      if (record == EXTENSION_RECORD_TYPE) read_extension();
    }
    check(DGifGetImageDesc(file_.get()));
    if (file_->Image.Width <= 0 || file_->Image.Height <= 0) fail(D_GIF_ERR_IMAGE_DEFECT);
    check_claimed_size(size(), bytes.size(), 1 << 16);
  }

  ImageFormat format() const override { return ImageFormat::gif; }
  ImageSize size() const override {
    const GifImageDesc& frame = file_->Image;
    return {std::max(file_->SHeight, frame.Top + frame.Height),
            std::max(file_->SWidth, frame.Left + frame.Width)};
  }

  DecodedCrop decode(const Region& wanted, ImageSize /*target*/,
                     Resolution /*resolution*/) override {
    const GifImageDesc& frame = file_->Image;
    Bytes indices(size().area(), background_);
    const auto read_rows = [&](int first, int step) {
      for (int row = first; row < frame.Height; row += step) {
        const std::size_t start = ImageSize{frame.Top + row, size().width}.area() + frame.Left;
        check(DGifGetLine(file_.get(), &indices[start], frame.Width));
      }
    };
    if (frame.Interlace) {
      for (const auto& [first, step] : {std::pair(0, 8), {4, 8}, {2, 4}, {1, 2}}) {
        read_rows(first, step);
      }
    } else {
      read_rows(0, 1);
    }
    const ColorMapObject* palette = frame.ColorMap != nullptr ? frame.ColorMap : file_->SColorMap;
    Image image(size());
    std::uint8_t* pixel = image.row(0);
    for (const std::uint8_t index : indices) {
      const GifColorType colour = palette == nullptr            ? GifColorType{index, index, index}
                                  : index < palette->ColorCount ? palette->Colors[index]
                                                                : GifColorType{};
      pixel =
          std::ranges::copy(std::array{colour.Red, colour.Green, colour.Blue, GifByteType{}}, pixel)
              .out;
    }
    return {std::move(image), wanted};
  }

 private:
  static int take(GifFileType* file, GifByteType* target, int count) {
    auto& self = *static_cast<GifDecoder*>(file->UserData);
    if (std::ssize(self.unread_) >= count) {
      std::copy_n(self.unread_.begin(), count, target);
      self.unread_ = self.unread_.subspan(count);
      return count;
    }
    // giflib insists on the empty block that follows the pixels, even if it has them all.
    *target = 0;
    return !std::exchange(self.has_run_out_, true) && count == 1 ? 1 : 0;
  }

  void read_extension() {
    int kind = 0;
    GifByteType* block = nullptr;
    check(DGifGetExtension(file_.get(), &kind, &block));
    GraphicsControlBlock control{};
    if (kind == GRAPHICS_EXT_FUNC_CODE && block != nullptr &&
        DGifExtensionToGCB(block[0], block + 1, &control) == GIF_OK) {
      background_ = static_cast<std::uint8_t>(std::max(control.TransparentColor, 0));
    }
    while (block != nullptr) check(DGifGetExtensionNext(file_.get(), &block));
  }

  void check(int status) const {
    if (status == GIF_ERROR) fail(file_->Error);
  }

  [[noreturn]] void fail(int code) const {
    const char* cause = has_run_out_ ? "it is truncated" : GifErrorString(code);
    throw BadImage(std::string("is a GIF image that cannot be decoded (") +
                   (cause != nullptr ? cause : "it is damaged") + ")");
  }

  ByteView unread_;
  bool has_run_out_ = false;
  std::uint8_t background_ = 0;  ///< This index fills what the frame leaves uncovered.
  std::unique_ptr<GifFileType, void (*)(GifFileType*)> file_;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_gif(ByteView bytes) {
  return std::make_unique<GifDecoder>(bytes);
}

}  // namespace roundel::data
