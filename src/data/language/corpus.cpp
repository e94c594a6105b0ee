// Chooses the sequence length, holds out validation data, and makes the data sets.
#include "data/language/corpus.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/counts.hpp"
#include "data/language/token_sets.hpp"
#include "data/language/tokenized_sources.hpp"

namespace roundel::data {
namespace {

constexpr std::int64_t max_held_out_tokens = 1 << 20;
constexpr std::int64_t max_held_out_chats = 1000;
constexpr int max_counting_period = 256;

bool has_answer(const StoredChat& chat) { return chat.first_target != StoredChat::no_target; }

int longest_chat(const TokenizedSources& data, int max_positions) {
  std::int64_t longest = 1;
  for (const StoredChat& chat : data.chats) {
    if (!has_answer(chat)) continue;
    if (max_positions > 0 && chat.length > max_positions) {
      throw InputError(
          describe_chat(data.sources, chat),
          fmt::format("this chat has {}, but the model allows {}. Shorten it, or pass "
                      "--seq-len {} to cut such chats",
                      counted(chat.length, "token"), grouped(max_positions), max_positions));
    }
    longest = std::max(longest, chat.length);
  }
  return static_cast<int>(longest);
}

/// Drops the chats that have no target within `seq_len`, and says how many are cut or dropped.
void fit_chats(TokenizedSources& data, int seq_len, std::vector<std::string>& notes) {
  SharedArray<StoredChat>& chats = data.chats;
  const std::string& name = data.sources.name;
  const auto is_idle = [&](const StoredChat& chat) { return chat.first_target > seq_len; };
  const auto is_cut = [&](const StoredChat& chat) {
    return has_answer(chat) && chat.length > seq_len;
  };
  if (std::ranges::none_of(chats, has_answer)) {
    throw InputError(name,
                     "holds no chat with an answer, which is a message of the role "
                     "\"assistant\" after another message");
  }
  if (std::ranges::all_of(chats, is_idle)) {
    throw InputError(
        name,
        fmt::format("no answer starts within {} tokens, and the earliest needs "
                    "--seq-len {}",
                    seq_len, std::ranges::min(chats, {}, &StoredChat::first_target).first_target));
  }
  const auto note = [&](const auto& applies, const char* verb, const std::string& reason) {
    const auto first = std::ranges::find_if(chats, applies);
    if (first == chats.end()) return;
    notes.push_back(fmt::format("{}: {} {} of {} {}. The first is at {}", name, verb,
                                grouped(std::ranges::count_if(chats, applies)),
                                counted(std::ssize(chats), "chat"), reason,
                                describe_chat(data.sources, *first)));
  };
  note(is_cut, "cut", fmt::format("to {} tokens", seq_len));
  note(is_idle, "left out", fmt::format("with no answer in the first {} tokens", seq_len));
  if (std::ranges::none_of(chats, is_idle)) return;
  std::vector<StoredChat> kept(chats.begin(), chats.end());
  std::erase_if(kept, is_idle);
  chats = std::move(kept);
}

void check_stream_length(const TokenizedSources& data, int seq_len) {
  const std::int64_t tokens = data.stream->size();
  if (tokens > seq_len) return;
  throw InputError(data.sources.name,
                   fmt::format("has {}, but one sample needs {}. {}", counted(tokens, "token"),
                               grouped(std::int64_t{seq_len} + 1),
                               tokens < 2 ? "It is too short for any --seq-len"
                                          : fmt::format("--seq-len {} or less fits", tokens - 1)));
}

/// Makes the set for `split`. With `holds_out`, the end of text or chats becomes the validation
/// set.
void add_split(TokenizedSources data, Split split, bool holds_out, int vocab_size, Corpus& corpus) {
  const std::string& name = data.sources.name;
  const int length = corpus.seq_len;
  std::unique_ptr<Dataset>& set = split == Split::training ? corpus.training : corpus.validation;
  double inputs = length;
  bool is_too_short = false;
  if (data.stream) {
    check_stream_length(data, length);
    const std::int64_t size = data.stream->size();
    std::int64_t end = size;
    if (holds_out && data.sources.kind == CorpusSources::Kind::text) {
      const std::int64_t held = std::min((size + 9) / 10, max_held_out_tokens);
      is_too_short = held <= length;
      if (!is_too_short) {
        end -= held;
        corpus.validation = make_stream_set(name, *data.stream, end, size, length);
      }
    }
    set = make_stream_set(name, *data.stream, 0, end, length);
  } else if (data.chat_file) {
    fit_chats(data, length, corpus.notes);
    SharedArray<StoredChat>& chats = data.chats;
    const auto held =
        holds_out ? std::min<std::int64_t>(std::ssize(chats) / 20, max_held_out_chats) : 0;
    is_too_short = holds_out && held == 0;
    if (held > 0) {
      corpus.validation =
          make_chat_set(name, data.chat_file, chats.part(chats.size() - held, held), length);
      chats = chats.part(0, chats.size() - held);
    }
    std::int64_t total = 0;
    for (const StoredChat& chat : chats) total += std::min<std::int64_t>(chat.length, length);
    inputs = static_cast<double>(total) / static_cast<double>(chats.size());
    set = make_chat_set(name, data.chat_file, std::move(chats), length);
  } else {
    const int period = std::min(vocab_size > 0 ? vocab_size : INT32_MAX, max_counting_period);
    data.largest_token = period - 1;
    set = make_counting_set(period, length, split);
  }
  if (is_too_short) {
    corpus.notes.push_back(
        name + ": is too short to hold out a sample, so there is no validation without --val-data");
  }
  if (split == Split::training) corpus.tokens_per_sample = inputs;
  if (vocab_size == 0) corpus.largest_token = std::max(corpus.largest_token, data.largest_token);
}

}  // namespace

Corpus open_corpus(const CorpusOptions& options) {
  check_encoding(options.encoding);
  Corpus corpus;
  TokenizedSources training = tokenize_sources(options, Split::training, corpus.notes);
  std::optional<TokenizedSources> validation;
  if (options.validation_path) {
    validation = tokenize_sources(options, Split::validation, corpus.notes);
  }
  corpus.seq_len = options.seq_len.value_or(options.default_seq_len);
  if (!options.seq_len && training.chat_file) {
    corpus.seq_len = longest_chat(training, options.max_positions);
    if (validation) {
      corpus.seq_len = std::max(corpus.seq_len, longest_chat(*validation, options.max_positions));
    }
  }
  if (corpus.seq_len < 1) throw InputError("--seq-len", "must be at least 1");
  add_split(std::move(training), Split::training, !validation, options.vocab_size, corpus);
  if (validation) {
    add_split(std::move(*validation), Split::validation, false, options.vocab_size, corpus);
  }
  return corpus;
}

}  // namespace roundel::data
