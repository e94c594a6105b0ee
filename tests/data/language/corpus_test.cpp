#include "data/language/corpus.hpp"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <cstdlib>

#include "data/index/index_session.hpp"
#include "data/language/token_file.hpp"
#include "support/fixtures.hpp"
#include "support/text_checks.hpp"
#include "tokenizer_fixtures.hpp"

namespace roundel::testing {
namespace {

using Sample = std::vector<std::int32_t>;

class CorpusTest : public ::testing::Test {
 protected:
  CorpusTest() {
    ::setenv("ROUNDEL_CACHE", (folder / "cache").c_str(), 1);
    session.emplace([this](const std::string& message) { warnings += message; });
    options.default_seq_len = 4;
    options.max_positions = 100;
    options.vocab_size = 300;
    options.tokenizer = [this]() -> const data::BpeTokenizer& { return tokenizer; };
  }

  data::Corpus open(const std::string& name, const std::string& bytes) {
    options.path = write_file(folder / name, bytes);
    return data::open_corpus(options);
  }
  std::string error(const std::string& name, const std::string& bytes) {
    return error_from<data::InputError>([&] { open(name, bytes); });
  }

  static Sample sample(const data::Dataset& set, std::int64_t index) {
    Sample tokens(set.extent().count());
    set.read(index, reinterpret_cast<std::byte*>(tokens.data()));
    return tokens;
  }
  /// Spells the inputs or the targets of all samples.
  std::string spelled(const data::Dataset& set, bool targets = false) const {
    std::string text;
    const int length = set.extent().width;
    for (std::int64_t index = 0; index < set.size(); ++index) {
      const Sample tokens = sample(set, index);
      for (int at = 0; at < length; ++at) text += tokenizer.decode(tokens[targets * length + at]);
    }
    return text;
  }
  static std::string llmc(std::int32_t magic, std::int32_t version, std::int32_t count) {
    return bytes_of<std::int32_t>({magic, version, count}) + std::string(1012, '\0');
  }
  static std::string chat(const std::vector<std::string>& turns) {
    nlohmann::json messages;
    for (const std::string& turn : turns) {
      messages.push_back(
          {{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", turn}});
    }
    return nlohmann::json{{"messages", messages}}.dump() + "\n";
  }

  TemporaryFolder folder;
  std::string warnings;
  std::optional<data::IndexSession> session;
  data::BpeTokenizer tokenizer =
      make_tokenizer(tokenizer_json(), {{"chat_template", chatml_source}});
  data::CorpusOptions options;
};

TEST_F(CorpusTest, HoldsOutTheEndOfText) {
  const data::Corpus corpus = open("a.txt", "abcdefghi" + std::string(36, '.') + "wxyz");
  EXPECT_EQ(corpus.training->size(), 11);
  EXPECT_EQ(sample(*corpus.training, 1), (Sample{'e', 'f', 'g', 'h', 'f', 'g', 'h', 'i'}));
  EXPECT_EQ(spelled(*corpus.validation, true), "xyz<|endoftext|>");
  const data::Corpus tiny = open("b.txt", "abcd");
  EXPECT_FALSE(tiny.validation);
  EXPECT_TRUE(mentions(tiny.notes.at(0), {"no validation"}));
  EXPECT_TRUE(mentions(error("c.txt", "abc"), {"c.txt", "--seq-len 3"}));
}

TEST_F(CorpusTest, ReadsFilesAsPeopleSaveThem) {
  options.seq_len = 1;
  options.validation_path = "synthetic";
  using namespace std::string_literals;
  for (const std::string& text : {"é\nb"s, "\xEF\xBB\xBFé\r\nb"s, "\xFF\xFE\xE9\0\r\0\n\0b\0"s}) {
    EXPECT_EQ(spelled(*open("a.txt", text).training), "é\nb");
  }
  EXPECT_EQ(spelled(*open("a.jsonl", "\r\n{\"text\":\"a\"}\r\n \r\n{\"text\":\"b\"}").training),
            "a<|endoftext|>b");
  options.encoding = "latin1";
  EXPECT_EQ(spelled(*open("a.txt", "\xE9").training), "é");
}

TEST_F(CorpusTest, JoinsBlocksAndPieces) {
  options.seq_len = 100;
  options.validation_path = "synthetic";
  std::string saved;
  std::string clean;
  for (int line = 0; line < 50'000; ++line) {
    saved += "語 a\r\n";  // Its 7 bytes meet the ends of blocks in every way.
    clean += "語 a\n";
  }
  EXPECT_TRUE(spelled(*open("a.txt", saved).training) == clean);
  EXPECT_TRUE(mentions(error("a.txt", saved + "x\xFFy"), {"a.txt: line 50001", "--encoding"}));
}

TEST_F(CorpusTest, ReadsTokenFilesWholeAndAcrossShards) {
  options.tokenizer = {};
  options.vocab_size = 0;
  write_file(folder / "train_0.bin", llmc(20240520, 1, 3) + bytes_of<std::uint16_t>({1, 2, 3}));
  write_file(folder / "train_1.bin", llmc(20240801, 7, 1) + bytes_of<std::uint32_t>({70000}));
  write_file(folder / "train_2.bin", bytes_of<std::uint16_t>({65535, 6}));
  write_file(folder / "val_0.bin", bytes_of<std::uint16_t>({9, 9, 9, 9, 8}));
  for (const std::string& path : {folder / "train_{0..2}.bin", folder.path()}) {
    options.path = path;
    const data::Corpus corpus = data::open_corpus(options);
    ASSERT_EQ(corpus.training->size(), 1);
    EXPECT_EQ(sample(*corpus.training, 0), (Sample{1, 2, 3, 70000, 2, 3, 70000, 65535}));
    EXPECT_EQ(corpus.largest_token, 70000);
    EXPECT_FALSE(corpus.validation);
  }
  options.validation_path = folder.path();
  const data::Corpus corpus = data::open_corpus(options);
  EXPECT_EQ(sample(*corpus.validation, 0).back(), 8);
  write_file(folder / "train_2.bin", bytes_of<std::uint16_t>({5, 6}));
  EXPECT_TRUE(mentions(error_from<data::InputError>(data::check_files_unchanged), {"train_2.bin"}));
}

TEST_F(CorpusTest, WritesTokenFilesInBothWidths) {
  for (const int size : {65536, 65537}) {
    data::TokenFileWriter writer(folder / "a.bin", size);
    writer.add(Sample{1, size - 1});
    writer.finish();
    EXPECT_EQ(read_file(folder / "a.bin"),
              size == 65536 ? llmc(20240520, 1, 2) + bytes_of<std::uint16_t>({1, 65535})
                            : llmc(20240801, 7, 2) + bytes_of<std::uint32_t>({1, 65536}));
  }
}

TEST_F(CorpusTest, NamesTheFileAndThePlaceOfAFault) {
  const std::string five = bytes_of<std::uint16_t>({1, 2, 300, 4, 5});
  const std::array<std::string, 3> cases[] = {
      {"a.bin", five, "token 2, at byte 4, is 300"},
      {"a.bin", five + "x", "byte 11"},
      {"a.bin", llmc(20240520, 1, 6) + five, "truncated"},
      {"a.bin", llmc(20240520, 1, 6).substr(0, 100), "byte 100"},
      {"a.bin", llmc(20240326, 3, 6), "llm.c's models"},
      {"a.bin", "PK\3\4 and more", "PyTorch"},
      {"a.bin", std::string(100, 'a'), "holds text"},
      {"a.bin", bytes_of(Sample(100, 77)), "32 or 64 bits"},
      {"meta.pkl", "\x80\x04\x95 and more.", "pickle"},
      {"a.txt", std::string("a\0b\0", 4), "utf-16le"},
      {"a.jsonl", "{\"text\": \"a\"}\n\n{\"text\": \"a\n", "line 3"},
      {"a.md", "plain\ntext\n", "does not end in .txt"},
      {"a.jsonl", "{\"body\": \"a\"}", "\"body\""},
      {"a.jsonl", chat({"a", "b"}) + "{\"messages\": [{\"role\": \"user\"}]}", "line 2: message 1"},
      {"a.jsonl", chat({"a"}), "no chat with an answer"},
      {"a.jsonl", chat({"a", "b"}) + chat({"a", std::string(100, 'b')}), "line 2: this chat has"}};
  for (const auto& [name, bytes, cause] : cases) {
    EXPECT_TRUE(mentions(error(name, bytes), {name, cause}));
  }
  options.vocab_size = 257;
  EXPECT_TRUE(mentions(error("a.txt", "a\nb\n<|im_end|>"), {"a.txt: line 3", "token 258"}));
}

TEST_F(CorpusTest, CountsOnlyAnswersAndTheirEnds) {
  const data::Corpus corpus = open("a.jsonl", chat({"q", "one", "r", "two"}) + chat({"s", "3"}));
  EXPECT_EQ(corpus.seq_len, 50);
  EXPECT_EQ(corpus.tokens_per_sample, (50 + 23) / 2.0);
  EXPECT_EQ(spelled(*corpus.training, true), "one<|im_end|>two<|im_end|>3<|im_end|>");
  const Sample second = sample(*corpus.training, 1);
  EXPECT_EQ(Sample(&second[19], &second[24]), (Sample{'\n', '3', turn_end, '\n', -1}));
  EXPECT_EQ(Sample(&second[50 + 18], &second[50 + 22]), (Sample{-1, '3', turn_end, -1}));
}

TEST_F(CorpusTest, CutsAndDropsLongChats) {
  options.seq_len = 23;
  const data::Corpus corpus =
      open("a.jsonl", chat({"q", "a"}) + chat({"q", "bcdefg"}) + chat({"too long", "h"}));
  EXPECT_EQ(spelled(*corpus.training, true), "a<|im_end|>bcde");
  EXPECT_TRUE(mentions(corpus.notes.at(0), {"cut 2 of 3 chats", "line 2"}));
  EXPECT_TRUE(mentions(corpus.notes.at(1), {"left out 1 of 3 chats", "line 3"}));
}

TEST_F(CorpusTest, NotesUnusualRoles) {
  const std::string odd = R"({"messages": [{"role": "Assistant", "content": "b"}]})";
  EXPECT_TRUE(mentions(open("a.jsonl", chat({"q", "a"}) + odd).notes.at(0),
                       {"1 message", "\"Assistant\"", "line 2"}));
}

TEST_F(CorpusTest, TurnsDialoguesIntoChats) {
  std::string pairs;
  for (int line = 0; line < 45; ++line) pairs += "hi\tline " + std::to_string(line) + "\n";
  options.max_conversations = 41;
  EXPECT_EQ(spelled(*open("a.tsv", pairs).validation, true), "line 39<|im_end|>line 40<|im_end|>");
  std::string lines;
  for (const char* id : {"L1", "L2", "L3"}) {
    lines.append(id).append(" +++$+++ u +++$+++ m +++$+++ N +++$+++ ").append(id).append("\n");
  }
  write_file(folder / "movie_conversations.txt", "u +++$+++ v +++$+++ m +++$+++ ['L1','L2','L3']");
  EXPECT_EQ(spelled(*open("movie_lines.txt", lines).training),
            "<|im_start|>user\nL1<|im_end|>\n<|im_start|>assistant\nL2<|im_end|>\n");
}

TEST_F(CorpusTest, RefusesATemplateThatRewritesEarlierTurns) {
  tokenizer =
      make_tokenizer(tokenizer_json(), {{"chat_template", "{{ messages[-1]['content'] }}"}});
  EXPECT_TRUE(mentions(error("a.jsonl", chat({"q", "a"})), {"line 1", "chat template"}));
}

TEST_F(CorpusTest, KeepsNotesInTheCacheAndReplacesStaleEntries) {
  nlohmann::json description = tokenizer_json();
  description["model"]["vocab"].erase("x");
  tokenizer = make_tokenizer(description);
  const auto entries = [&] {
    std::vector<ino_t> inodes;
    for (const auto& entry : data::fs::directory_iterator(folder / "cache")) {
      if (entry.path().extension() != ".index") continue;
      inodes.push_back(data::file_status(entry.path())->st_ino);
    }
    return inodes;
  };
  const data::Corpus first = open("a.txt", "ax ax ax");
  const auto written = entries();
  EXPECT_TRUE(mentions(first.notes.at(0), {"3 bytes", "a.txt"}));
  EXPECT_EQ(data::open_corpus(options).notes, first.notes);
  EXPECT_EQ(entries(), written);
  EXPECT_EQ(spelled(*open("a.txt", "bcde").training), "bcde");
  EXPECT_TRUE(mentions(warnings, {"a.txt", "indexed again"}));
  EXPECT_EQ(spelled(*first.training), "a a ");
  EXPECT_EQ(spelled(*open("a.txt", "cdeb").training), "cdeb");
  EXPECT_EQ(entries().size(), 2);  // The first is still in use.
  for (const auto& entry : data::fs::directory_iterator(folder / "cache")) {
    write_file(entry.path(), "a damaged entry");
  }
  EXPECT_EQ(spelled(*data::open_corpus(options).training), "cdeb");
}

TEST_F(CorpusTest, MakesAVocabularyOfCharacters) {
  options.path = write_file(folder / "a.txt", "bé a\nb");
  options.validation_path = write_file(folder / "b.jsonl", "{\"text\": \"aaaaZ\"}");
  tokenizer = data::character_tokenizer(options).value();
  EXPECT_EQ(tokenizer.encode("\n Zabé"), (Sample{0, 1, 2, 3, 4, 5}));
  EXPECT_EQ(tokenizer.eos(), -1);
  EXPECT_EQ(spelled(*data::open_corpus(options).training), "bé a");
  EXPECT_TRUE(mentions(error("c.txt", "a\nbü"), {"c.txt: line 2", "ü", "U+00FC"}));
  options.path = "synthetic";
  EXPECT_FALSE(data::character_tokenizer(options));
}

TEST_F(CorpusTest, SyntheticSamplesCountOn) {
  options.path = "synthetic";
  options.vocab_size = 7;
  const data::Corpus corpus = data::open_corpus(options);
  EXPECT_EQ(corpus.training->size(), 4096);
  EXPECT_FALSE(corpus.validation);
  const Sample tokens = sample(*corpus.training, 5);
  for (int at = 0; at < 4; ++at) EXPECT_EQ(tokens[4 + at], (tokens[at] + 1) % 7);
}

}  // namespace
}  // namespace roundel::testing
