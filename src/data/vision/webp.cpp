#include <webp/decode.h>
#include <webp/demux.h>

#include <cstring>

#include "data/vision/image.hpp"

namespace roundel::data {
namespace {

/// Like Pillow, this decoder gives the first frame of an animation, on a black canvas.
class WebpDecoder final : public ImageDecoder {
 public:
  explicit WebpDecoder(ByteView bytes) : file_(nullptr, WebPDemuxDelete) {
    const WebPData data{bytes.data(), bytes.size()};
    file_.reset(WebPDemux(&data));
    if (!file_) throw BadImage(unreadable);
    check_claimed_size(size(), bytes.size(), max_image_pixels);
  }

  ImageFormat format() const override { return ImageFormat::webp; }
  ImageSize size() const override {
    return {static_cast<int>(WebPDemuxGetI(file_.get(), WEBP_FF_CANVAS_HEIGHT)),
            static_cast<int>(WebPDemuxGetI(file_.get(), WEBP_FF_CANVAS_WIDTH))};
  }

  int orientation() const override {
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(file_.get(), "EXIF", 1, &exif) == 0) return 1;
    const int found = exif_orientation({exif.chunk.bytes, exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);
    return found;
  }

  DecodedCrop decode(const Region& wanted, ImageSize /*target*/,
                     Resolution /*resolution*/) override {
    Image image(size());
    const std::size_t bytes = size().area() * Image::pixel_bytes;
    WebPIterator frame;
    if (WebPDemuxGetFrame(file_.get(), 1, &frame) == 0) throw BadImage(unreadable);
    const std::unique_ptr<WebPIterator, void (*)(WebPIterator*)> owner(&frame,
                                                                       WebPDemuxReleaseIterator);
    if (ImageSize{frame.height, frame.width} != size()) std::memset(image.row(0), 0, bytes);
    // WebPDemux() has checked that the frame lies within the canvas.
    std::uint8_t* corner = image.row(frame.y_offset) + Image::pixel_bytes * frame.x_offset;
    if (WebPDecodeRGBAInto(frame.fragment.bytes, frame.fragment.size, corner,
                           bytes - (corner - image.row(0)),
                           static_cast<int>(Image::pixel_bytes) * size().width) == nullptr) {
      throw BadImage(unreadable);
    }
    return {std::move(image), wanted};
  }

 private:
  static constexpr const char* unreadable =
      "is a WebP image that cannot be decoded (it is truncated or damaged)";

  std::unique_ptr<WebPDemuxer, void (*)(WebPDemuxer*)> file_;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_webp(ByteView bytes) {
  return std::make_unique<WebpDecoder>(bytes);
}

}  // namespace roundel::data
