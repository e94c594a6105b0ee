// Decoding text, cutting it into words, and reading dialogues from it.
#include <fmt/core.h>

#include <sstream>

#include "data/formats/text_file.hpp"
#include "data/image_fixtures.hpp"
#include "data/text/dialogues.hpp"
#include "data/text/tokenizer.hpp"
#include "data/vision/image_set.hpp"

namespace roundel::testing {
namespace {

using namespace data;
using namespace std::string_literals;
using Words = std::vector<std::string>;
using Pairs = std::vector<Conversation>;

const ReadOptions as_version_1{.resumes_version_1 = true};

std::string repeated(const std::string& text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

class DialogueFile : public ::testing::Test {
 protected:
  Conversations read(const std::string& bytes, const ReadOptions& options = {}) const {
    return read_conversations(write_file(folder_ / "talk.tsv", bytes), 1'000'000, options);
  }
  std::string refusal(const std::string& bytes, const ReadOptions& options = {}) const {
    return error_from<InputError>([&] { read(bytes, options); });
  }

  TemporaryFolder folder_;
};

TEST_F(DialogueFile, OnlyTheLinesThatAreNotUtf8AreWindows1252) {
  const Conversations found = read("café\tdéjà\r\nl\x92un\tdeux\r\nb\xE9\tc\r\n");
  EXPECT_EQ(found.all, (Pairs{{"café", "déjà"}, {"l’un", "deux"}, {"bé", "c"}}));
  ASSERT_EQ(found.notes.size(), 1U);
  EXPECT_TRUE(mentions(found.notes[0], {"talk.tsv", "2 lines", "line 2", "--encoding"}));
}

TEST_F(DialogueFile, AByteOrderMarkOrTheFlagNamesTheEncoding) {
  EXPECT_EQ(read("\xC4\xE3\t\xBA\xC3\n", {"gbk"}).all, (Pairs{{"你", "好"}}));
  EXPECT_EQ(read("\xE4\xE0\t\xF2\xFB", {"windows-1251"}).all, (Pairs{{"да", "ты"}}));
  EXPECT_EQ(read("a\t\xF9", {"cp1255"}).all, (Pairs{{"a", "ש"}}));
  EXPECT_EQ(read("\xE9\0\t\0b\0"s, {"utf-16le"}).all, (Pairs{{"é", "b"}}));
  EXPECT_EQ(read("\xFF\xFE\x3D\xD8\x08\xDC\t\0b\0"s).all, (Pairs{{"🐈", "b"}}));
  EXPECT_EQ(read("\xFF\xFE\0\0\xE9\0\0\0\t\0\0\0b\0\0\0"s).all, (Pairs{{"é", "b"}}));
  EXPECT_EQ(read("\xEF\xBB\xBFé\tb", {"gbk"}).all, (Pairs{{"é", "b"}}));
  EXPECT_TRUE(mentions(refusal("a\0\t\0b\0"s), {"is not text", "--encoding utf-16le"}));
  for (const char* name : {"klingon", "utf-8//IGNORE", ""}) {
    EXPECT_TRUE(mentions(refusal("a\tb", {name}), {"--encoding", fmt::format("'{}'", name)}));
  }
}

TEST_F(DialogueFile, ALineThatDoesNotDecodeIsCorrupt) {
  const std::string plain = repeated("a\tb\n", 50);
  const std::string wide = repeated("a\0\t\0b\0\n\0"s, 50);
  const std::pair<std::string, Encoding> cases[] = {
      {plain + "\xE9\tx\n" + plain, "utf-8"},
      {plain + "\x81\tx\n" + plain, std::nullopt},  // Windows-1252 has no such byte either.
      {plain + "x\t\xC4\n" + plain, "gbk"},
      {"\xFF\xFE" + wide + "\x3D\xD8\t\0x\0\n\0"s + wide, std::nullopt}};
  for (const auto& [bytes, encoding] : cases) {
    const Conversations found = read(bytes, {encoding});
    EXPECT_EQ(found.all, Pairs(100, {"a", "b"}));
    EXPECT_TRUE(mentions(found.notes.at(0), {"line 51 is not valid", "--encoding", "skipped"}));
  }
  EXPECT_TRUE(mentions(refusal("a\tb\n\xE9\tx\n", {"utf-8"}), {"line 2", "--encoding"}));
}

TEST_F(DialogueFile, ClassListsFollowTheSameRules) {
  const std::string list = write_file(folder_ / "classes.txt", "rosé\n\xEA\xEE\xF2\n");
  Words notes;
  EXPECT_EQ(read_class_names(list, {}, &notes), (Words{"rosé", "êîò"}));
  EXPECT_TRUE(mentions(notes.at(0), {"classes.txt", "line 2", "--encoding"}));
  EXPECT_TRUE(mentions(error_from<InputError>([&] { read_class_names(list, "utf-8"); }),
                       {"line 2", "--encoding"}));
  const std::string records =
      write_file(folder_ / "a.rec", record_part(image_payload(1, shade_png(1))));
  EXPECT_TRUE(mentions(notes_on(records), {"classes.txt", "Windows-1252"}));
  EXPECT_EQ(open_images(locate(records, Split::training), {"cp1251"})->catalogue.class_names[1],
            "кот");
}

TEST_F(DialogueFile, ColumnsAreFoundByHeadingOrAfterRowNumbers) {
  for (const char* table :
       {"id\tquestion\tanswer\n0\tq\ta\n1\tr\tb\n", "\tquestion\tanswer\n0\tq\ta\n1\tr\tb\n",
        "Reply\ttopic\tcontext\tQuestion\na\tx\tx\tq\nb\tx\tx\tr\n",
        "My dialogues\t\n\nquestion\tanswer\nq\ta\nr\tb\n", "1\tq\ta\n2\tr\tb\n",
        "\tNr\tFrage\tAntwort\n0\tQ7\tq\ta\n1\tQ9\tr\tb\n"}) {
    const Conversations found = read(table);
    EXPECT_EQ(found.all, (Pairs{{"q", "a"}, {"r", "b"}})) << table;
    EXPECT_TRUE(mentions(found.notes.at(0), {"the questions are in column"}));
  }
  EXPECT_TRUE(mentions(refusal("id\tanswer\n1\ta\n2\tb\n"), {"row numbers", "no two columns"}));
  EXPECT_EQ(read("1\tone\n2\ttwo\n").all, (Pairs{{"1", "one"}, {"2", "two"}}));
  EXPECT_EQ(read("3\t9\tsquare\n4\t16\tsquare\n").all, (Pairs{{"3", "9"}, {"4", "16"}}));
  EXPECT_TRUE(mentions(refusal("id\tquestion\tanswer\n0\tq\n"), {"line 2 has 2 of its 3 columns"}));
}

TEST_F(DialogueFile, AQuotedCellMayHoldTabsAndLineBreaks) {
  EXPECT_EQ(read("\"a\tb\"\tc\nd\t\"e \"\"f\"\"\r\n\r\ng\"\r\n\"h\ni\"\tj").all,
            (Pairs{{"a\tb", "c"}, {"d", "e \"f\"\r\n\r\ng"}, {"h\ni", "j"}}));
  EXPECT_EQ(read("\"a\tb\"\nc\t\"d\ne\tf\"\n").all,
            (Pairs{{"\"a", "b\""}, {"c", "\"d"}, {"e", "f\""}}));
  EXPECT_TRUE(mentions(refusal("a\t\"b\nc\"\nd\n"), {"line 3 is not"}));
  EXPECT_EQ(read("\"a\tb\"\tc\n", as_version_1).all, (Pairs{{"\"a", "b\""}}));
}

TEST_F(DialogueFile, APairWithAnEmptyCellIsLeftOut) {
  const Conversations found = read("q\ta\n\tFine.\nAnything else?\t\n");
  EXPECT_EQ(found.all, (Pairs{{"q", "a"}}));
  EXPECT_TRUE(mentions(found.notes.at(0), {"left out 2 lines"}));
}

TEST_F(DialogueFile, CsvIsReadInEverySpelling) {
  const Pairs pairs{{"Hi, you", "a \"b\"; c"}, {"5\" nail?", "one\ntwo"}};
  for (const char* table :
       {"question,answer\n\"Hi, you\",\"a \"\"b\"\"; c\"\n5\" nail?,\n\"5\"\" nail?\",\"one\ntwo\"",
        "\"Hi, you\",\"a \"\"b\"\"; c\"\n\"5\"\" nail?\",\"one\ntwo\"\n",
        "\xEF\xBB\xBFsep=;\r\nMy talk;2024;\r\n;;\r\nID;Answer;QUESTION\r\n"
        "1;\"a \"\"b\"\"; c\";Hi, you\r\n2;\"one\r\ntwo\";\"5\"\" nail?\"\r\n3;x;\r\n",
        ",\"Hi, you\",\"a \"\"b\"\"; c\",\n,\"5\"\" nail?\",\"one\ntwo\",\n"}) {
    EXPECT_EQ(read(table).all, pairs) << table;
  }
  EXPECT_TRUE(mentions(read("question,answer\nq,a\n,b\nr,\n").notes.at(1), {"left out 2 lines"}));
}

TEST_F(DialogueFile, ACsvRowThatIsCutWronglyIsCorrupt) {
  const std::string rows = repeated("q,a\n", 100);
  const Conversations found = read(rows + "\"open,a\n" + rows + "q,well, yes\n\"x\",y\n");
  EXPECT_EQ(found.all.size(), 201U);
  EXPECT_TRUE(mentions(found.notes.at(0), {"line 101", "quote", "skipped"}));
  EXPECT_TRUE(mentions(found.notes.at(1), {"line 202 has 3 cells instead of 2"}));
}

TEST_F(DialogueFile, OtherKindsOfTableAreNamed) {
  EXPECT_TRUE(mentions(refusal("{\"question\": \"a\", \"answer\": \"b\"}\n"), {"JSON"}));
  EXPECT_TRUE(mentions(refusal("a\tb\nc\0\td\n"s), {"line 2 holds a zero byte"}));
}

TEST_F(DialogueFile, ARunOfVersion1GetsItsOwnSamplesOrARefusal) {
  const Conversations found = read("é\ta\n\x92\t\x81\n", as_version_1);
  EXPECT_EQ(found.all, (Pairs{{"Ã©", "a"}, {"’", "\uFFFD"}}));
  EXPECT_TRUE(mentions(found.notes.at(0), {"all of it is read as Windows-1252"}));
  EXPECT_EQ(read("answer\tquestion\na\tq\n", as_version_1).all, (Pairs{{"q", "a"}}));
  EXPECT_EQ(read("Title\t\nquestion\tanswer\nq\ta\n", as_version_1).all.size(), 2U);
  EXPECT_TRUE(mentions(refusal("1\tq\ta\n2\tr\tb\n", as_version_1),
                       {"talk.tsv", "cannot be resumed", "questions are in column 2"}));
}

TEST(Words, AreNeverCutAtAMarkOrAJoiner) {
  EXPECT_EQ(split_words("नमस्ते, क्या हाल है।"), (Words{"नमस्ते", ",", "क्या", "हाल", "है", "।"}));
  EXPECT_EQ(split_words("வணக்கம் நன்றி"), (Words{"வணக்கம்", "நன்றி"}));
  EXPECT_EQ(split_words("می\u200Cخواهم بروم"), (Words{"می\u200Cخواهم", "بروم"}));
  EXPECT_EQ(split_words("\u0301a \u200C b"), (Words{"a", "b"}));
  EXPECT_EQ(split_words("👍🏽😀😀🇫🇷🇩🇪👩\u200D🔬❤\uFE0F"),
            (Words{"👍🏽", "😀", "😀", "🇫🇷", "🇩🇪", "👩\u200D🔬", "❤\uFE0F"}));
}

TEST(Words, AreSingleLettersInScriptsWithoutSpaces) {
  EXPECT_EQ(split_words("ที่ไหน"), (Words{"ที่", "ไ", "ห", "น"}));
  EXPECT_EQ(split_words("我有3个𠮷𠮷。"), (Words{"我", "有", "3", "个", "𠮷", "𠮷", "。"}));
  EXPECT_EQ(split_words("コーヒーok"), (Words{"コ", "ー", "ヒ", "ー", "ok"}));
  EXPECT_EQ(split_words("한국 말"), (Words{"한국", "말"}));
}

TEST(Words, AreComposedAndInLowerCase) {
  EXPECT_EQ(split_words("CAFE\u0301 café \u1112\u1161\u11AB"), (Words{"café", "café", "한"}));
  EXPECT_EQ(split_words("ΟΔΟΣ οδος I\u0307Z İZ J\u030C"), (Words{"οδος", "οδος", "iz", "iz", "ǰ"}));
  EXPECT_EQ(split_words("\u200FIt’s <I>so</I>\u00A0'ea\u00ADsy'"),
            (Words{"it's", "so", "'", "easy", "'"}));
}

TEST(Words, AreJoinedAsTheirScriptIsWritten) {
  for (const char* text : {"我今天很好。", "我有3个，你呢？", "コーヒーです", "อยู่ที่ไหน", "ok ที่ 5",
                           "नमस्ते, क्या हाल है।", "well (i think), ¿no?", "한국 말"}) {
    EXPECT_EQ(join_words(split_words(text)), text);
  }
  EXPECT_EQ(join_words(split_words_version_1("नमस्ते क्या")), "नमस्ते क्या");
}

TEST(Vocabulary, KeepsTheRulesThatMadeIt) {
  const auto tokens_of = [](const Vocabulary& vocabulary) {
    std::vector<std::int32_t> tokens(3);
    vocabulary.encode("क्या", false, tokens);
    return tokens;
  };
  const std::string specials = "<pad>\n<start>\n<end>\n<unknown>\n";
  const Vocabulary fresh(count_words({{"क्या"}}), 100);
  EXPECT_EQ(vocabulary_metadata(fresh.text()).at("roundel.vocabulary"), specials + "क्या\n");
  const Vocabulary reloaded(vocabulary_text(vocabulary_metadata(fresh.text())));
  EXPECT_EQ(reloaded.size(), 5);
  EXPECT_EQ(tokens_of(reloaded), (std::vector{4, 0, 0}));

  const std::string released = specials + "्\nक\nया\n";
  Vocabulary earlier(vocabulary_text({{"roundel.vocabulary", released}}));
  EXPECT_EQ(earlier.rules(), TextRules::version_1);
  EXPECT_EQ(earlier.text(), released);
  EXPECT_EQ(tokens_of(earlier), (std::vector{5, 4, 6}));
  earlier.start_new_run();
  const Vocabulary adopted(earlier.text());
  EXPECT_EQ(adopted.rules(), TextRules::version_1_words);
  EXPECT_EQ(tokens_of(adopted), (std::vector{5, 4, 6}));
  EXPECT_TRUE(mentions(error_from<InputError>([&] { Vocabulary(specials + "<rules 3>"); }),
                       {"later version"}));
}

TEST(LineStream, DecodesLinesWithAnyEnds) {
  Words warnings;
  const auto lines_of = [&](const std::string& bytes, const Encoding& encoding = {}) {
    std::istringstream input(bytes);
    LineStream stream(input, encoding, [&](const std::string& text) { warnings.push_back(text); });
    Words lines;
    while (const auto line = stream.next()) lines.push_back(*line);
    return lines;
  };
  EXPECT_EQ(lines_of("a\rb\r\n\nc"), (Words{"a", "b", "", "c"}));
  EXPECT_EQ(lines_of("\xFF\xFE\x0A\x4E\r\0\n\0\xE9\0\n\0"s), (Words{"上", "é"}));
  EXPECT_EQ(lines_of("\xC4\xE3\n", "gbk"), Words{"你"});
  EXPECT_EQ(warnings, Words{});
  EXPECT_EQ(lines_of("é\n\xE9\n\xE8\n\x81\n"), (Words{"é", "é", "è", ""}));
  ASSERT_EQ(warnings.size(), 2U);
  EXPECT_TRUE(mentions(warnings[0], {"line 2", "Windows-1252", "--encoding"}));
  EXPECT_TRUE(mentions(warnings[1], {"line 4 is not valid UTF-8"}));
}

TEST(LineStream, DoesNotWaitForTheLineAfter) {
  std::istringstream input("one\ntwo\n");
  EXPECT_EQ(LineStream(input, {}, {}).next(), "one");
  EXPECT_EQ(input.tellg(), 4);
}

TEST(QuotedExcerpt, IsSafeOnATerminal) {
  EXPECT_EQ(quoted_excerpt("é\n\xC2\x9B\xFF"), "\"é\\n\\xC2\\x9B\\xFF\"");
  EXPECT_EQ(quoted_excerpt("é\xC2\x9B"), "\"é\\xC2\\x9B\"");
  EXPECT_EQ(quoted_excerpt("a" + repeated("é", 40)), "\"a" + repeated("é", 30) + "...\"");
}

}  // namespace
}  // namespace roundel::testing
