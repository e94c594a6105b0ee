// tokenizers_test.py compares real tokenizers with Hugging Face's. These tests need no download.
#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "data/formats/files.hpp"
#include "data/language/hub_cache.hpp"
#include "support/fixtures.hpp"
#include "support/text_checks.hpp"
#include "tokenizer_fixtures.hpp"

namespace roundel::testing {
namespace {

using Ids = std::vector<std::int32_t>;

nlohmann::json patched(nlohmann::json description, const std::string& patch) {
  description.merge_patch(nlohmann::json::parse(patch));
  return description;
}

TEST(BpeTokenizer, MergesTheLowestRankFirstAndThenTheLeftmost) {
  nlohmann::json description = tokenizer_json({{"b", "c"}, {"a", "b"}, {"a", "a"}, {"Ġ", "bc"}});
  const Ids expected{'a', 259, ' ', 261, 'a', 262};
  EXPECT_EQ(make_tokenizer(description).encode("abc aaa bc"), expected);
  description["model"]["merges"] = {"b c", "a b", "a a", "Ġ bc"};
  const data::BpeTokenizer tokenizer = make_tokenizer(description);
  EXPECT_EQ(tokenizer.encode("abc aaa bc"), expected);
  EXPECT_EQ(tokenizer.decode(262), " bc");
  EXPECT_EQ(tokenizer.decode(263), "");
  EXPECT_EQ(tokenizer.size(), 263);
}

TEST(BpeTokenizer, MergesAHugeWord) {
  const auto tokenizer = make_tokenizer(tokenizer_json({{"a", "a"}, {"aa", "aa"}}));
  EXPECT_EQ(tokenizer.encode(std::string(200'000, 'a')), Ids(50'000, 260));
}

TEST(BpeTokenizer, FollowsItsOptions) {
  const nlohmann::json base = tokenizer_json({{"1", "2"}});
  const auto encode = [&](const std::string& patch, const std::string& text) {
    return make_tokenizer(patched(base, patch)).encode(text);
  };
  EXPECT_EQ(encode(R"({"normalizer": {"type": "NFC"}})", "e\u0301"), (Ids{0xC3, 0xA9}));
  EXPECT_EQ(encode(R"({"pre_tokenizer": {"add_prefix_space": true}})", "12"), (Ids{' ', 259}));
  EXPECT_EQ(encode(R"({"model": {"ignore_merges": true, "vocab": {"xyz": 260}}})", "xyz"),
            Ids{260});
  EXPECT_EQ(encode(R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
                {"type": "Digits", "individual_digits": true},
                {"type": "ByteLevel", "add_prefix_space": false}]}})",
                   "12"),
            (Ids{'1', '2'}));
  const std::string added = R"({"added_tokens": [{"id": 300, "content": "<l>", "lstrip": true},
      {"id": 301, "content": "<r>", "rstrip": true}, {"id": 302, "content": "<r>>"},
      {"id": 303, "content": "w", "single_word": true}]})";
  EXPECT_EQ(encode(added, "a \n<l> <r>\u3000b<r>>"), (Ids{'a', 300, ' ', 301, 'b', 302}));
  EXPECT_EQ(encode(added, "w.aw"), (Ids{303, '.', 'a', 'w'}));
}

TEST(BpeTokenizer, ReadsSpecialTokensAndTemplates) {
  const nlohmann::json description = patched(tokenizer_json(), R"({"post_processor": {
      "type": "TemplateProcessing", "special_tokens": {"bos": {"ids": [257]}},
      "single": [{"SpecialToken": {"id": "bos"}}, {"Sequence": {"id": "A"}}]}})");
  const data::BpeTokenizer plain = make_tokenizer(description);
  EXPECT_EQ(plain.prefix(), Ids{turn_start});
  EXPECT_EQ(plain.eos(), end_of_text);
  EXPECT_TRUE(plain.is_special(turn_end) && !plain.is_special('a') && !plain.has_chat_template());
  const auto chat = make_tokenizer(description, nlohmann::json::parse(R"({
      "eos_token": {"content": "<|im_end|>"}, "chat_template": [
      {"name": "tool_use", "template": "x"}, {"name": "default", "template": "{{ eos_token }}"}]})"));
  EXPECT_EQ(chat.eos(), turn_end);
  EXPECT_EQ(chat.chat_template().render({}, false), "<|im_end|>");
  data::FileContents files = chat.files();
  files["chat_template.jinja"] = "from the file";
  EXPECT_EQ(data::BpeTokenizer(files, "model").chat_template().render({}, false), "from the file");
}

TEST(BpeTokenizer, RefusesWhatItLacksByName) {
  const std::pair<const char*, const char*> cases[] = {
      {R"({"model": {"type": "Unigram"}})", "Unigram"},
      {R"({"model": {"byte_fallback": true}})", "byte_fallback"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"end_of_word_suffix": "</w>"}})", "end_of_word_suffix"},
      {R"({"model": {"unk_token": "a", "vocab": {"b": null}}})", "unk_token"},
      {R"({"model": {"merges": ["a b"]}})", "merge 1"},
      {R"({"model": {"vocab": {"a": -1}}})", "id -1"},
      {R"({"model": {"vocab": 3}})", "does not describe"},
      {R"({"normalizer": {"type": "NFKC"}})", "NFKC"},
      {R"({"pre_tokenizer": {"type": "Metaspace"}})", "Metaspace"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Contiguous"}})", "Contiguous"},
      {R"({"pre_tokenizer": {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "a*"}}})",
       "empty"},
      {R"({"post_processor": {"type": "RobertaProcessing"}})", "RobertaProcessing"},
      {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"}};
  for (const auto& test : cases) {
    const auto open = [&] { make_tokenizer(patched(tokenizer_json(), test.first)); };
    EXPECT_TRUE(
        mentions(error_from<data::InputError>(open), {"model/tokenizer.json", test.second}));
  }
}

TEST(BpeTokenizer, CutsOnlyWhereTheTokensStayTheSame) {
  const nlohmann::json base = patched(
      tokenizer_json({{"Ġ", "Ġ"}, {"Ġ", "a"}, {"'", "s"}, {".", "Ċ"}, {"a", "a"}, {"1", "1"}}),
      R"({"normalizer": {"type": "NFC"}, "added_tokens": [
          {"id": 300, "content": "x y", "lstrip": true, "rstrip": true}]})");
  const char* parts[] = {"a", "a", "1", " ", " ", "\n", ".", "'s", "\u0301", "\u0958", "語", "。"};
  std::mt19937 random(1);
  for (const bool adds_space : {false, true}) {
    nlohmann::json description = base;
    description["pre_tokenizer"]["add_prefix_space"] = adds_space;
    const data::BpeTokenizer tokenizer = make_tokenizer(description);
    std::string text;
    for (int count = 0; count < 5000; ++count)
      text += count % 40 == 0 ? "x y" : parts[random() % 12];
    data::EncodedText pieces;
    int cuts = 0;
    for (std::string_view rest = text; !rest.empty(); ++cuts) {
      const std::string_view piece = rest.substr(0, tokenizer.find_cut(rest, 0));
      tokenizer.encode(piece, pieces);
      rest.remove_prefix(piece.size());
    }
    EXPECT_GT(cuts, 100);
    EXPECT_EQ(pieces.tokens, tokenizer.encode(text));
  }
}

TEST(HubCache, FindsSnapshotsOrGivesTheDownloadCommand) {
  const TemporaryFolder home;
  ::unsetenv("HF_HUB_CACHE");
  ::setenv("HF_HOME", home.path().c_str(), 1);
  const std::string model = home / "hub/models--HuggingFaceTB--SmolLM2-135M-Instruct";
  data::fs::create_directories(model + "/snapshots/abc");
  data::fs::create_directories(model + "/refs");
  write_file(model + "/refs/main", "abc\n");
  EXPECT_EQ(data::find_model_folder("HuggingFaceTB/SmolLM2-135M-Instruct"),
            model + "/snapshots/abc");
  EXPECT_EQ(data::find_model_folder("smollm2-135m"), model + "/snapshots/abc");
  EXPECT_EQ(data::find_model_folder(model), model);
  ::setenv("HF_HUB_CACHE", (home / "other").c_str(), 1);
  EXPECT_TRUE(mentions(error_from<data::InputError>([] { data::find_model_folder("gpt2"); }),
                       {home / "other", "hf download openai-community/gpt2"}));
}

}  // namespace
}  // namespace roundel::testing
