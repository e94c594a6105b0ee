// The seeds of tests/data/fuzz. An input that it finds belongs among them.
#include <cstdlib>

#include "data/fuzz_files.hpp"
#include "data/image_fixtures.hpp"
#include "data/index/index_session.hpp"

namespace roundel::testing {
namespace {

std::string stored_index() {
  const data::Index index = data::open_index({}, [](data::IndexWriter& writer) {
    writer.append({"a\0b", 3});
    writer.add("starts", std::vector<std::uint64_t>{0, 2});
    writer.add_value("value", 1);
    writer.add_strings("stamps", {"\2", "path", "stamp"});
  });
  return index.file()->read_up_to(0, index.file()->size());
}

std::vector<std::string> fuzz_seeds() {
  using namespace std::string_literals;
  const TemporaryFolder folder;
  const std::string png = shade_png(1);
  const std::string record = record_part(image_payload(1, png));
  const std::string parts = record_part(image_payload(0, "", {2, 3}).substr(0, 8), 1) +
                            record_part(image_payload(0, png, {2, 3}).substr(12), 3);
  const std::string tar = tar_member("pax", "14 path=a.cls\n10 size=1\n", 'x') +
                          tar_member("x", "1") + tar_member("long", "a.png", 'L') +
                          tar_member("y", png) + std::string(512, '\0');
  const std::string images = idx_bytes({2, 2, 3}, "abcdefghijkl");
  const Picture waves = wavy_picture({17, 40});
  const Picture small = wavy_picture({5, 6});
  const std::string unended = with_orientation(jpeg_file(small), small.size, 8);
  return {"\0"s + record + parts,
          "\0"s + record_part(image_payload(0, jpeg_file(waves))),
          "\0"s + record_part(image_payload(0, jpeg_file(waves, JpegKind::progressive))),
          "\0"s + record_part(image_payload(0, jpeg_file(flat_picture({9, 9}, {1, 2, 3, 4})))),
          "\1" + record + parts + "||0\t0\n1\t" + std::to_string(record.size()),
          "\2" + record + "||ant\r\nbée\n",
          "\2" + record + "||\xFF\xFE\xE9\0\n\0\x3D\xD8\x08\xDC"s,
          "\3" + tar,
          "\3" + gzipped(tar),
          "\4\1" + std::string(3072, 'c'),
          "\5" + images + "||" + idx_bytes({2}, "ab"),
          "\5" + gzipped(images) + "||" + idx_bytes({2}, "ab"),
          "\6" + read_file(write_dataset(folder / "x", {1, 2, 2}, {0, 1})),
          "\0"s + record_part(image_payload(0, bmp_file(small))),
          "\0"s + record_part(image_payload(
                      0, bmp_file({2, 5}, 8, 1, "abcdefgh", "\5\1\0\0\0\3\1\0\1\0\0\2\1\0\0\1"s))),
          "\0"s + record_part(image_payload(0, gif_file(flat_picture({5, 5}, {7}), true, 1))),
          "\0"s + record_part(image_payload(0, tiff_file(small, 5, 6))),
          "\0"s + record_part(image_payload(0, with_orientation(webp_file(small), small.size, 7))),
          "\0"s + record_part(image_payload(0, with_orientation(png, {8, 8}, 3))),
          "\0"s + record_part(image_payload(0, unended.substr(0, unended.size() - 2))),
          "\3" + tar_member("a.json", R"({"label": ["ant"]})") + tar_member("a.png", png) +
              std::string(512, '\0'),
          "\7title\r\n,image,a,b\n0,h,1,\"0,5\"\n||" + png,
          "\7sep=;\nh.png;['a', 'b']\n||" + png,
          "\10{a,{0..2}}::b\nquestion,answer\n\"a\n\"\"b\",c\nd,e\n",
          "\11PK\3\4h.png,a\n",
          "\12" + stored_index()};
}

TEST(Fuzz, ChangedSeedsAreReadOrRefused) {
  const TemporaryFolder folder;
  const char* corpus = std::getenv("ROUNDEL_TEST_FUZZ_CORPUS");
  int number = 0;
  for (const std::string& seed : fuzz_seeds()) {
    if (corpus != nullptr) write_file(corpus + ("/seed" + std::to_string(number)), seed);
    EXPECT_NO_THROW(read_as_data_files(seed, folder.path())) << number;
    for (std::size_t at = 1; at < seed.size(); at += 1 + seed.size() / 200) {
      std::string changed = seed;
      changed[at] = static_cast<char>(~changed[at]);
      EXPECT_NO_THROW(read_as_data_files(changed, folder.path())) << number << " at " << at;
    }
    ++number;
  }
}

}  // namespace
}  // namespace roundel::testing
