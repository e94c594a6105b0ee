// jpeglib.h uses FILE and size_t without declaring them.
#include <cstdio>
// clang-format off
#include <jpeglib.h>
#include <jerror.h>
// clang-format on

#include <algorithm>
#include <array>
#include <cmath>
#include <csetjmp>
#include <cstdlib>
#include <string>
#include <string_view>

#include "data/vision/image.hpp"

namespace roundel::data {
namespace {

/// Turns libjpeg's errors into exceptions without unwinding through C.
class JpegErrors : public jpeg_error_mgr {
 public:
  JpegErrors() {
    jpeg_std_error(this);
    error_exit = [](j_common_ptr codec) {
      char text[JMSG_LENGTH_MAX];
      codec->err->format_message(codec, text);
      fail(codec, text);
    };
    // libjpeg only warns when it makes up pixels. Its other warnings are about harmless oddities.
    emit_message = [](j_common_ptr codec, int /*level*/) {
      const int code = codec->err->msg_code;
      if (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
          code == JWRN_MUST_RESYNC) {
        codec->err->error_exit(codec);
      }
    };
  }

  [[noreturn]] static void fail(j_common_ptr codec, const char* text) {
    auto* errors = static_cast<JpegErrors*>(codec->err);
    std::snprintf(errors->text_.data(), errors->text_.size(), "%s", text);
    std::longjmp(errors->escape_, 1);
  }

  /// libjpeg may leave `calls` by longjmp, so it must own nothing that has a destructor.
  template <class Calls>
  void guard(const char* what, const Calls& calls) {
    if (setjmp(escape_) != 0) throw BadImage(std::string(what) + " (" + text_.data() + ")");
    calls();
  }

 private:
  std::jmp_buf escape_{};
  std::array<char, JMSG_LENGTH_MAX> text_{};
};

template <class Codec>
struct OwnedCodec : Codec {
  OwnedCodec() : Codec{} {}
  OwnedCodec(const OwnedCodec&) = delete;
  OwnedCodec& operator=(const OwnedCodec&) = delete;
  ~OwnedCodec() { jpeg_destroy(reinterpret_cast<j_common_ptr>(static_cast<Codec*>(this))); }
};

/// Each scan of a progressive file costs a pass over the image but may take only a few bytes, so a
/// small file could keep the decoder busy for hours.
void refuse_endless_scans(j_common_ptr codec) {
  if (reinterpret_cast<j_decompress_ptr>(codec)->input_scan_number > 100) {
    JpegErrors::fail(codec, "it has over 100 scans");
  }
}

/// CMYK is stored inverted, as Photoshop writes it and Pillow and OpenCV read it.
void cmyk_to_rgb(Image& image) {
  std::uint8_t* pixel = image.row(0);
  for (std::size_t left = image.size().area(); left > 0; --left, pixel += Image::pixel_bytes) {
    for (int channel = 0; channel < 3; ++channel) {
      pixel[channel] = static_cast<std::uint8_t>((pixel[channel] * pixel[3] + 127) / 255);
    }
  }
}

struct PixelRun {
  JDIMENSION first;
  JDIMENSION count;
};

/// Returns the pixels that resizing a range to `target` reads, and two more on each side, since
/// libjpeg treats the edges of a cropped decode as the image's when it upsamples colour.
PixelRun run_around(double start, double length, int target, JDIMENSION total) {
  const double margin = std::max(length / target, 1.0) + 2;
  const auto first = static_cast<JDIMENSION>(std::clamp(start - margin, 0.0, total - 1.0));
  const double end = std::min(std::ceil(start + length + margin), 1.0 * total);
  return {first, static_cast<JDIMENSION>(end) - first};
}

/// Takes an image that was given an end marker, and returns whether the marker comes after all its
/// pixels. libjpeg notices one in the middle of a scan, but not one between scans.
bool has_all_pixels(ByteView bytes) {
  JpegErrors errors;
  jpeg_progress_mgr progress{refuse_endless_scans, 0, 0, 0, 0};
  OwnedCodec<jpeg_decompress_struct> codec;
  codec.err = &errors;
  try {
    errors.guard("", [&] {
      jpeg_create_decompress(&codec);
      codec.progress = &progress;
      jpeg_mem_src(&codec, bytes.data(), bytes.size());
      jpeg_read_header(&codec, TRUE);
      jpeg_read_coefficients(&codec);
    });
  } catch (const BadImage&) {
    return false;
  }
  for (int component = 0; component < codec.num_components; ++component) {
    if (codec.comp_info[component].quant_table == nullptr) return false;
    if (codec.coef_bits != nullptr &&
        std::ranges::count(codec.coef_bits[component], 0) < DCTSIZE2) {
      return false;
    }
  }
  return codec.arith_code == 0;  // Arithmetic coding may stop anywhere, so nothing shows a cut.
}

class JpegDecoder final : public ImageDecoder {
 public:
  explicit JpegDecoder(ByteView bytes) {
    codec_.err = &errors_;
    errors_.guard(unreadable, [&] {
      jpeg_create_decompress(&codec_);
      jpeg_save_markers(&codec_, JPEG_APP0 + 1, 0xFFFF);
      jpeg_mem_src(&codec_, bytes.data(), bytes.size());
      jpeg_read_header(&codec_, TRUE);
    });
    codec_.progress = &progress_;
    // With Huffman coding, a block of 64 pixels takes at least one bit.
    check_claimed_size(size(), bytes.size(), codec_.arith_code != 0 ? max_image_pixels : 512);
    // Decoding stops below the crop, so it would often miss a truncated end.
    const std::string_view scans(reinterpret_cast<const char*>(codec_.src->next_input_byte),
                                 codec_.src->bytes_in_buffer);
    if (scans.rfind("\xFF\xD9") == std::string_view::npos) add_end_marker(bytes, scans.size());
  }

  ImageFormat format() const override { return ImageFormat::jpeg; }
  ImageSize size() const override {
    return {static_cast<int>(codec_.image_height), static_cast<int>(codec_.image_width)};
  }

  bool has_end_marker() const override { return mended_.empty(); }

  int orientation() const override {
    for (auto* marker = codec_.marker_list; marker != nullptr; marker = marker->next) {
      const ByteView block(marker->data, marker->data_length);
      if (has_signature(block, exif_prefix)) return exif_orientation(block);
    }
    return 1;
  }

  DecodedCrop decode(const Region& wanted, ImageSize target, Resolution resolution) override {
    const bool is_cmyk = codec_.num_components == 4;
    codec_.out_color_space = is_cmyk ? JCS_CMYK : JCS_EXT_RGBX;
    // Downscaling by 2, 4 or 8 inside the inverse DCT is cheaper than a full decode.
    const double room = resolution == Resolution::full
                            ? 1
                            : std::min(wanted.height / target.height, wanted.width / target.width);
    const int shrink = room >= 8 ? 8 : room >= 4 ? 4 : room >= 2 ? 2 : 1;
    codec_.scale_num = 1;
    codec_.scale_denom = shrink;
    Region region{wanted.top / shrink, wanted.left / shrink, wanted.height / shrink,
                  wanted.width / shrink};

    PixelRun rows{};
    PixelRun columns{};
    errors_.guard(unreadable, [&] {
      jpeg_start_decompress(&codec_);
      rows = run_around(region.top, region.height, target.height, codec_.output_height);
      columns = run_around(region.left, region.width, target.width, codec_.output_width);
      if (has_common_sampling()) {
        jpeg_crop_scanline(&codec_, &columns.first, &columns.count);  // Widens it to whole blocks.
        jpeg_skip_scanlines(&codec_, rows.first);
      } else {
        columns = {0, codec_.output_width};
        rows = {0, rows.first + rows.count};
      }
    });
    Image image({static_cast<int>(rows.count), static_cast<int>(columns.count)});
    errors_.guard(unreadable, [&] {
      for (int row = 0; row < image.size().height; ++row) {
        JSAMPROW pixels = image.row(row);
        if (jpeg_read_scanlines(&codec_, &pixels, 1) != 1) ERREXIT(&codec_, JERR_INPUT_EOF);
      }
    });
    if (is_cmyk) cmyk_to_rgb(image);
    region.top -= rows.first;
    region.left -= columns.first;
    return {std::move(image), region};
  }

 private:
  static constexpr const char* unreadable = "is a JPEG image that cannot be decoded";

  void add_end_marker(ByteView bytes, std::size_t scan_bytes) {
    // A broken download may be filled up with zeros, which would decode as pixels. Data seldom
    // ends in more than a few.
    const std::size_t header_bytes = bytes.size() - scan_bytes;
    std::size_t end = bytes.size();
    while (end > header_bytes && bytes[end - 1] == 0) --end;
    mended_.assign(bytes.data(), bytes.data() + std::min(end + 4, bytes.size()));
    mended_.push_back(0xFF);
    mended_.push_back(JPEG_EOI);
    if (!has_all_pixels(mended_)) {
      throw BadImage("is a truncated JPEG image: it ends after " + std::to_string(end) +
                     " bytes, before its last pixels");
    }
    codec_.src->next_input_byte = &mended_[header_bytes];
    codec_.src->bytes_in_buffer = mended_.size() - header_bytes;
  }

  /// Before version 3.0, libjpeg-turbo garbles the colour of a cropped and scaled image that is
  /// sampled 4x2 or 2x4. Rare samplings are therefore all decoded from the top left corner.
  bool has_common_sampling() const {
    return codec_.max_h_samp_factor <= 2 && codec_.max_v_samp_factor <= 2;
  }

  Bytes mended_;  ///< It is a copy with an end marker, if the file has none.
  JpegErrors errors_;
  jpeg_progress_mgr progress_{refuse_endless_scans, 0, 0, 0, 0};
  OwnedCodec<jpeg_decompress_struct> codec_;
};

}  // namespace

std::unique_ptr<ImageDecoder> open_jpeg(ByteView bytes) {
  return std::make_unique<JpegDecoder>(bytes);
}

Bytes encode_jpeg(ByteView planes, ImageSize size, int quality) {
  Bytes pixels = interleave(planes, size);
  const std::size_t channels = planes.size() / size.area();
  struct Output {
    unsigned char* bytes = nullptr;
    unsigned long size = 0;
    ~Output() { std::free(bytes); }
  } output;
  JpegErrors errors;
  OwnedCodec<jpeg_compress_struct> codec;
  codec.err = &errors;
  errors.guard("cannot be written as JPEG", [&] {
    jpeg_create_compress(&codec);
    codec.image_height = size.height;
    codec.image_width = size.width;
    codec.input_components = static_cast<int>(channels);
    codec.in_color_space = channels == 1 ? JCS_GRAYSCALE : JCS_RGB;
    jpeg_set_defaults(&codec);
    jpeg_set_quality(&codec, quality, TRUE);
    codec.optimize_coding = TRUE;
    jpeg_mem_dest(&codec, &output.bytes, &output.size);
    jpeg_start_compress(&codec, TRUE);
    while (codec.next_scanline < codec.image_height) {
      JSAMPROW row = pixels.data() + channels * size.width * codec.next_scanline;
      jpeg_write_scanlines(&codec, &row, 1);
    }
    jpeg_finish_compress(&codec);
  });
  return {output.bytes, output.bytes + output.size};
}

}  // namespace roundel::data
