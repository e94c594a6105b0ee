// CSV files of images and their labels.
#include <fmt/core.h>

#include "data/image_fixtures.hpp"

namespace roundel::testing {
namespace {

using namespace data;
using namespace std::string_literals;
using Strings = std::vector<std::string>;
using Floats = std::vector<float>;

const ReadOptions for_bce{.labels = LabelKind::several_classes};
const ReadOptions for_mse{.labels = LabelKind::numbers};

class LabelCsv : public ::testing::Test {
 protected:
  LabelCsv() {
    for (const char* name : {"a", "b", "c"}) {
      write_file(folder_ / fmt::format("img/{}.png", name), shade_png(name[0]));
    }
  }

  std::unique_ptr<ImageSet> open(const std::string& bytes, const ReadOptions& options = {}) const {
    return open_images(locate(write_file(folder_ / "x.csv", bytes), Split::training), options);
  }
  Catalogue read(const std::string& bytes, const ReadOptions& options = {}) const {
    return open(bytes, options)->catalogue;
  }
  std::string refusal(const std::string& bytes, const ReadOptions& options = {}) const {
    return error_from<InputError>([&] { open(bytes, options); });
  }
  /// Gives the likes of "a.png=dog b.png=cat ".
  std::string samples(const std::string& bytes, const ReadOptions& options = {}) const {
    const auto images = open(bytes, options);
    std::string text;
    for (std::int64_t index = 0; index < images->size(); ++index) {
      EXPECT_FALSE(images->fetch(index).empty());
      text += fmt::format("{}={} ", fs::path(images->position(index)).filename().string(),
                          images->catalogue.class_names.at(images->catalogue.labels[index]));
    }
    return text;
  }

  TemporaryFolder folder_;
};

TEST_F(LabelCsv, EverySpellingGivesTheSameSamples) {
  for (const std::string& table : Strings{
           "image,label\na.png,dog\nb.png,café\n", "a.png,dog\nb.png,café",
           "\xEF\xBB\xBF\"File Name\";\"CLASS\"\r\n\"a.png\";\"dog\"\r\nb.png;café\r\n",
           "File Name;CLASS\r\na.png;dog\r\n b.png ; cafe\u0301\u00A0\r\n",
           "sep=|\rArt|Bild\rdog|a\rcafé|B.PNG\r",
           "My pets\t\t\n\t\t\n\tBild\t\tArt\n\n\ta.png\t\tdog\n\t\t\n\tb.png\t\tcafé\t\n",
           "Exported,2024-05-01\nBild,Art\na,dog\nBild,Art\nb,café\n",
           "My pets\na.png,dog\nb.png,café\n", ",0,1\n7,a.png,dog\n3,b.png,café\n",
           "1,a.png,dog\n2,b.png,café\n", "id,breed\na,dog\nb,café\n",
           "Unnamed: 0,url,path,label\n0,http://x/a.png,img\\a.png,dog\n1,,.\\img\\b.png,café\n",
           fmt::format("{0}/img/a.png,dog\n{0}/img/b.png,café\n", folder_.path()),
           "\xFF\xFE"s + "a\0\t\0d\0o\0g\0\r\0\n\0b\0\t\0c\0a\0f\0\xE9\0"s}) {
    EXPECT_EQ(samples(table), "a.png=dog b.png=café ") << table;
  }
  EXPECT_EQ(read("image,label\na.png,dog\nb.png,cat\n").notes, Strings{});
  EXPECT_EQ(samples("a.png,caf\xE9\n", {"cp1252"}), "a.png=café ");
  EXPECT_TRUE(mentions(refusal("a.png,dog\nb.png,caf\xE9\n"), {"row 2", "--encoding"}));
  EXPECT_EQ(samples("a.png,\"tench, \"\"Tinca\"\"\"\nb.png,5\" nail\n"),
            "a.png=tench, \"Tinca\" b.png=5\" nail ");
}

TEST_F(LabelCsv, FlagsNameTheFolderAndTheColumns) {
  write_file(folder_ / "other/a.png", shade_png(1));
  EXPECT_TRUE(mentions(refusal("a.png,x\n"), {"both", "img", "other", "--image-dir"}));
  const ReadOptions in_other{.image_dir = folder_ / "other"};
  EXPECT_EQ(open("C:\\Users\\me\\a.png,x\n", in_other)->position(0), folder_ / "other/a.png");
  EXPECT_TRUE(mentions(refusal("a.png,x\n", {.image_dir = "none"}), {"--image-dir", "none"}));

  const std::string table = "left,right,Colour,Kind\nimg/a.png,img/b.png,red,dog\n";
  EXPECT_TRUE(mentions(refusal(table), {"1 \"left\", 2 \"right\"", "--image-column"}));
  EXPECT_TRUE(mentions(refusal(table, {.image_column = "2"}),
                       {"3 \"Colour\", 4 \"Kind\"", "--label-columns"}));
  EXPECT_EQ(samples(table, {.image_column = "RIGHT", .label_columns = "kind"}), "b.png=dog ");
  EXPECT_TRUE(mentions(refusal(table, {.image_column = "left", .label_columns = "size"}),
                       {"--label-columns", "no column \"size\"", "4 \"Kind\""}));
  const Catalogue chosen = read("image,by,label,split\nb.png,me,x,train\n");
  EXPECT_TRUE(mentions(chosen.notes.at(0), {"4 \"split\"", "every row is read"}));
  EXPECT_TRUE(mentions(chosen.notes.at(1), {"from column 3 \"label\"", "not from 2 \"by\""}));
}

TEST_F(LabelCsv, AFaultGivesItsRowAndTheCount) {
  write_file(folder_ / "img/c.jpg", "");
  write_file(folder_ / "img/0b4e8d.jpg", "");
  EXPECT_TRUE(mentions(read("lost,z\na,y\n").notes.at(0), {"\"lost\"", "taken for a heading"}));
  const std::pair<const char*, Strings> cases[] = {
      {"image,label\n\na.png,x\nd.png,y\ne.png,y\n", {"row 4", "\"d.png\"", "2 of 3 rows", "4, 5"}},
      {"lost,x\na,y\nb,x\n", {"row 1", "\"lost\"", "1 of 3 rows"}},
      {"Bild,Art\nlost,x\na,y\nb,x\n", {"row 2", "\"lost\""}},
      {"id,Art\nlost,z\na,y\nb,x\n", {"row 2", "\"lost\""}},
      {"0a3f9c,z\n0b4e8d,y\n", {"row 1", "1 of 2 rows"}},
      {"a.png,x\n,y\n", {"row 2 names no image"}},
      {"a.png,x\nb.png,\nc.png\n", {"row 2 is empty", "2 of 3 rows with no label"}},
      {"a.png,x\nb.png,y\n./A,y\n", {"row 3", "a.png\" again", "row 1", "1 of 3 rows"}},
      {"a,x\nc,y\n", {"row 2", "c.jpg or c.png"}},
      {"image,label\na.png,x\nb.png,x,y\n", {"row 3 has 3 cells", "quotes"}},
      {"a.png,x\nb.png,\"y\nc.png,z\n", {"row 2", "quote"}},
      {"a.png\nb.png\n", {"only one column"}},
      {"image,label\n", {"no rows"}},
      {"question,answer\nHi,Hello\n", {"\"question\"", "--model seq2seq"}},
      {"a.png,1.5\nb.png,2.25\n", {"measurements", "--loss mse"}},
      {"a.png,x;y\nb.png,y\n", {"\"x;y\"", "--loss bce"}},
      {"image,x,y\na.png,1,0\nb.png,1,1\n", {"row 3", "--loss bce"}}};
  for (const auto& [table, parts] : cases) {
    const std::string message = refusal(table);
    for (const std::string& part : parts) EXPECT_TRUE(mentions(message, {part})) << table;
  }
}

TEST_F(LabelCsv, ClassesAreSortedAsFoldersAreOrByValue) {
  EXPECT_EQ(read("a,bee\nb,Zebra\nc,10\n").class_names, (Strings{"10", "Zebra", "bee"}));
  const Catalogue numbered = read("a,10\nb,2.0\nc,1.0e+01\n");
  EXPECT_EQ(numbered.class_names, (Strings{"2", "10"}));
  EXPECT_EQ(numbered.labels, (std::vector{1, 0, 1}));
  EXPECT_EQ(samples("image,y,x\na,1,0\nb,0,1\n"), "a.png=y b.png=x ");
  EXPECT_EQ(samples("a,hot dog\nb,dog\nc,cat\n"), "a.png=hot dog b.png=dog c.png=cat ");
  EXPECT_TRUE(mentions(read("a,Sea_lion\nb,sea lion.\n").notes.at(0), {"two classes"}));
  EXPECT_TRUE(mentions(read("a,x\nb,#N/A\n").notes.at(0), {"#N/A", "read as a class"}));
  const Catalogue repeated = read("a,1\na,1\nb,2\n", for_mse);
  EXPECT_EQ(repeated.targets, (Floats{1, 2}));
  EXPECT_TRUE(mentions(repeated.notes.at(0), {"row 2", "left out"}));
}

TEST_F(LabelCsv, SeveralClassesComeAsListsOrColumns) {
  for (const char* table :
       {"a.png,dog;cat\nb.png,dog;\nc.png,[]\n", "image,tags\na,cat dog\nb,dog\nc,[]\n",
        "a;cat, dog\nb;dog\nc;[]\n", "a,\"['cat', 'dog']\"\nb,['dog']\nc,[]\n",
        "id,cat,dog,by\na,1,1.0,me\nb,0,1,me\nc,0,0,me\n", "id;cat;dog\na;x;X\nb;;x\nc;;\n",
        "id,cat,dog\na,TRUE,yes\nb,FALSE,yes\nc,false,no\n",
        "id,cat,dog\na,1,1\nb,-1,1\nc,-1,-1"}) {
    const Catalogue found = read(table, for_bce);
    EXPECT_EQ(found.class_names, (Strings{"cat", "dog"})) << table;
    EXPECT_EQ(found.targets, (Floats{1, 1, 0, 1, 0, 0})) << table;
    EXPECT_EQ(found.labels, (std::vector{0, 0, 0}));
  }
  EXPECT_EQ(read("a,16 0\nb,1\n", for_bce).class_names, (Strings{"0", "1", "16"}));
  EXPECT_EQ(read("id,ill\na,0.25\nb,1\n", for_bce).targets, (Floats{0.25, 1}));
  EXPECT_TRUE(mentions(refusal("a,x\nb,cat\nc,\n", for_bce), {"row 3", "[]"}));
  EXPECT_TRUE(mentions(refusal("id,x,y\na,1,0\nb,0,1\nc,-1,1\n", for_bce), {"row 4", "\"-1\""}));
}

TEST_F(LabelCsv, NumbersHaveEitherDecimalMarkUnlessThatIsAmbiguous) {
  for (const char* table :
       {"image,x,y\na,1.5,-2\nb,1234,0.125\n", "image;x;y\na;1,5;\u22122\nb;1.234;0,125\n",
        ",image,x,by,y\n0,a,+1.5,me,-2e0\n1,b,\"1,234\",me,.125\n",
        "x\timage\ty\n1,50\ta\t-2\n1 234\tb\t1,25E-1\n"}) {
    const Catalogue found = read(table, for_mse);
    EXPECT_EQ(found.class_names, (Strings{"x", "y"})) << table;
    EXPECT_EQ(found.targets, (Floats{1.5, -2, 1234, 0.125})) << table;
  }
  EXPECT_EQ(read("a,1.125\n", for_mse).targets, Floats{1.125});
  EXPECT_EQ(read("a,1,2,3,4\n", {.labels = LabelKind::numbers, .label_columns = "5,2-3"}).targets,
            (Floats{4, 1, 2}));
  EXPECT_TRUE(mentions(refusal("a;7\nb;1,234\n", for_mse), {"row 2", "1234 or 1.234"}));
  for (const char* cell : {"NaN", "1e39", "5 kg", "1,2,3"}) {
    EXPECT_TRUE(mentions(refusal(fmt::format("a;1\nb;{}\nc;2\n", cell), for_mse), {"row 2", cell}));
  }
}

}  // namespace
}  // namespace roundel::testing
