// Writes noisy JPEG images of several sizes into a folder for each class, as input for a check.
// Usage: write_jpegs FOLDER
#include <cstdio>
// jpeglib.h needs FILE to be declared first.
#include <jpeglib.h>

#include <filesystem>
#include <random>
#include <string>
#include <vector>

namespace {

constexpr int classes = 3;
constexpr int images_per_class = 40;

/// Each class is bright in one colour. libjpeg ends the process if it fails.
void write_image(std::FILE* file, int label, std::minstd_rand& random) {
  jpeg_error_mgr errors{};
  jpeg_compress_struct jpeg{};
  jpeg.err = jpeg_std_error(&errors);
  jpeg_create_compress(&jpeg);
  jpeg_stdio_dest(&jpeg, file);
  jpeg.image_width = 40 + random() % 60;
  jpeg.image_height = 40 + random() % 60;
  jpeg.input_components = 3;
  jpeg.in_color_space = JCS_RGB;
  jpeg_set_defaults(&jpeg);
  jpeg_start_compress(&jpeg, TRUE);
  std::vector<JSAMPLE> row(std::size_t{3} * jpeg.image_width);
  while (jpeg.next_scanline < jpeg.image_height) {
    for (std::size_t index = 0; index < row.size(); ++index) {
      row[index] = random() % 156 + (static_cast<int>(index % 3) == label ? 100 : 0);
    }
    JSAMPROW rows = row.data();
    jpeg_write_scanlines(&jpeg, &rows, 1);
  }
  jpeg_finish_compress(&jpeg);
  jpeg_destroy_compress(&jpeg);
}

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) {
    std::fputs("usage: write_jpegs FOLDER\n", stderr);
    return 2;
  }
  std::minstd_rand random;  // NOLINT(cert-msc51-cpp): every run is to get the same images.
  for (int index = 0; index < classes * images_per_class; ++index) {
    const std::string folder = std::string(argv[1]) + "/class" + std::to_string(index % classes);
    const std::string path = folder + '/' + std::to_string(index) + ".jpg";
    std::error_code reported_by_fopen;
    std::filesystem::create_directories(folder, reported_by_fopen);
    std::FILE* file = std::fopen(path.c_str(), "wb");
    if (file == nullptr) {
      std::perror(("error: " + path).c_str());
      return 1;
    }
    write_image(file, index % classes, random);
    std::fclose(file);
  }
}
