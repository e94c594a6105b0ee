#include "data/language/chats.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "base/counts.hpp"
#include "data/language/all_cores.hpp"
#include "data/language/documents.hpp"
#include "data/language/json_lines.hpp"
#include "data/text/dialogues.hpp"

namespace roundel::data {
namespace {

struct PendingChat {
  std::vector<Message> messages;
  StoredChat stored;
  std::vector<std::int32_t> tokens = {};
  std::int64_t dropped_bytes = 0;
};

/// Takes chats in order, and encodes and writes them a batch at a time.
class ChatWriter {
 public:
  ChatWriter(const CorpusSources& sources, const BpeTokenizer& tokenizer, int vocab_size,
             IndexWriter& file)
      : sources_(sources),
        tokenizer_(tokenizer),
        template_(tokenizer.chat_template()),
        encoder_(tokenizer, vocab_size),
        file_(file) {}

  std::int64_t count() const { return std::ssize(totals_.chats) + std::ssize(batch_); }
  std::vector<std::string>& notes() { return totals_.notes; }

  void add(std::vector<Message> messages, std::int64_t file, std::int64_t number) {
    for (const Message& message : messages) bytes_ += sizeof message + message.content.size();
    batch_.push_back({std::move(messages), {.file = file, .number = number}});
    check_roles(batch_.back());
    if (bytes_ >= batch_bytes_) flush();
  }

  ChatTotals finish() {
    flush();
    dropped_.add_note(totals_.notes);
    if (odd_roles_ > 0) {
      totals_.notes.push_back(
          fmt::format("{}: {} with a role other than system, user, assistant or tool. Only "
                      "\"assistant\" counts "
                      "as an answer. The first is {}",
                      sources_.name, counted(odd_roles_, "message"), first_odd_role_));
    }
    return std::move(totals_);
  }

 private:
  /// A role such as "Assistant" or "gpt" would otherwise drop answers from the loss unnoticed.
  void check_roles(const PendingChat& chat) {
    for (const Message& message : chat.messages) {
      const std::string& role = message.role;
      if (role == "system" || role == "user" || role == "assistant" || role == "tool") continue;
      if (odd_roles_++ > 0) continue;
      first_odd_role_ = quoted_excerpt(role) + ", at " + describe_chat(sources_, chat.stored);
    }
  }

  void flush() {
    run_on_all_cores(batch_.size(), [&](std::size_t index) { encode(batch_[index]); });
    std::vector<std::int32_t> tokens;
    for (PendingChat& chat : batch_) {
      chat.stored.start = stored_tokens_;
      chat.stored.length = std::ssize(chat.tokens);
      stored_tokens_ += chat.stored.length;
      for (const std::int32_t token : chat.tokens) {
        tokens.push_back(token);
        totals_.largest_token = std::max(totals_.largest_token, token & ~chat_target_bit);
      }
      dropped_.add(chat.dropped_bytes, sources_.files[chat.stored.file]);
      totals_.chats.push_back(chat.stored);
    }
    file_.append_values(tokens);
    batch_.clear();
    bytes_ = 0;
  }

  std::string render(const PendingChat& chat, std::size_t messages, bool prompts) const {
    try {
      return template_.render(std::span(chat.messages).first(messages), prompts);
    } catch (const InputError& error) {
      throw InputError(describe_chat(sources_, chat.stored), error.what());
    }
  }

  /// An answer lies between the prompt for it and the end of the chat that stops after it.
  void encode(PendingChat& chat) const {
    if (chat.messages.empty()) return;
    const std::string whole = render(chat, chat.messages.size(), /*prompts=*/false);
    EncodedText encoded;
    encoder_.encode(whole, /*adds_eos=*/false, sources_.files[chat.stored.file], chat.stored.number,
                    /*spans_lines=*/false, encoded);
    chat.tokens = encoded.tokens;
    chat.dropped_bytes = encoded.dropped_bytes;
    const std::ptrdiff_t length = std::ssize(chat.tokens);
    // A token that straddles the end of `prefix` is not among those that it shares with the whole.
    const auto shared_tokens = [&](const std::string& prefix) {
      if (prefix.size() == whole.size()) return length;
      const std::ptrdiff_t first = std::ssize(encoded.tokens);
      tokenizer_.encode(prefix, encoded);
      const auto all = encoded.tokens.begin();
      return std::mismatch(all, all + length, all + first, encoded.tokens.end()).first - all;
    };
    // An assistant's message that opens the chat answers nothing, so it is only context.
    for (std::size_t turn = 1; turn < chat.messages.size(); ++turn) {
      if (chat.messages[turn].role != "assistant") continue;
      const std::string prompt = render(chat, turn, /*prompts=*/true);
      const std::string answered =
          turn + 1 == chat.messages.size() ? whole : render(chat, turn + 1, /*prompts=*/false);
      if (!answered.starts_with(prompt) || !whole.starts_with(answered)) {
        throw InputError(
            describe_chat(sources_, chat.stored),
            fmt::format("the model's chat template is not supported: what it renders up to message "
                        "{} is not the start of the whole chat, so the answers cannot be found",
                        turn + 1));
      }
      const std::ptrdiff_t begin = std::max<std::ptrdiff_t>(shared_tokens(prompt), 1);
      const std::ptrdiff_t end = end_of_turn(chat.tokens, begin, shared_tokens(answered));
      for (std::ptrdiff_t index = begin; index < end; ++index)
        chat.tokens[index] |= chat_target_bit;
      if (begin < end) {
        chat.stored.first_target = std::min<std::int64_t>(chat.stored.first_target, begin);
      }
    }
  }

  /// Leaves out the white space after a special token, which the model is never asked to write.
  std::ptrdiff_t end_of_turn(const std::vector<std::int32_t>& tokens, std::ptrdiff_t begin,
                             std::ptrdiff_t end) const {
    for (std::ptrdiff_t last = end - 1; last >= begin; --last) {
      if (tokenizer_.is_special(tokens[last])) return last + 1;
      if (!trimmed(tokenizer_.decode(tokens[last])).empty()) break;
    }
    return end;
  }

  const CorpusSources& sources_;
  const BpeTokenizer& tokenizer_;
  ChatTemplate template_;
  SourceEncoder encoder_;
  IndexWriter& file_;
  std::size_t batch_bytes_ = count_all_cores() << 18;
  std::size_t bytes_ = 0;
  std::vector<PendingChat> batch_;
  std::int64_t stored_tokens_ = 0;
  DroppedBytes dropped_;
  std::int64_t odd_roles_ = 0;
  std::string first_odd_role_;
  ChatTotals totals_;
};

std::vector<Message> messages_of_dialogue(Conversation turns) {
  std::vector<Message> messages;
  for (std::size_t turn = 0; turn + 1 < turns.size(); turn += 2) {
    messages.push_back({"user", std::move(turns[turn])});
    messages.push_back({"assistant", std::move(turns[turn + 1])});
  }
  return messages;
}

}  // namespace

std::string describe_chat(const CorpusSources& sources, const StoredChat& chat) {
  const std::string& path = sources.files[chat.file];
  if (sources.kind == CorpusSources::Kind::chats) return describe_line(path, chat.number);
  return fmt::format("{}: conversation {}", path, chat.number);
}

ChatTotals encode_chats(const CorpusSources& sources, const Encoding& encoding, std::int64_t limit,
                        const BpeTokenizer& tokenizer, int vocab_size, IndexWriter& file) {
  ChatWriter writer(sources, tokenizer, vocab_size, file);
  for (std::int64_t index = 0; index < std::ssize(sources.files) && writer.count() < limit;
       ++index) {
    const std::string& path = sources.files[index];
    if (sources.kind == CorpusSources::Kind::chats) {
      TextReader reader(path, encoding);
      for (auto piece = reader.next_lines(); piece && writer.count() < limit;
           piece = reader.next_lines()) {
        for_each_json_line(*piece, [&](const nlohmann::json& object, std::int64_t line) {
          writer.add(messages_of_line(object, path, line), index, line);
          return writer.count() < limit;
        });
      }
    } else if (is_cornell_index(path) || !is_cornell_index(sources.files.back())) {
      Conversations read = read_conversations(path, limit - writer.count(), {encoding});
      for (std::string& note : read.notes) writer.notes().push_back(std::move(note));
      std::int64_t number = 0;
      for (Conversation& turns : read.all) {
        writer.add(messages_of_dialogue(std::move(turns)), index, ++number);
      }
    }
  }
  return writer.finish();
}

}  // namespace roundel::data
