#include "data/language/token_sets.hpp"

#include <algorithm>
#include <span>

#include "nn/graph/random.hpp"

namespace roundel::data {
namespace {

/// Leaves it to a derived class to fill in the inputs and the targets.
class TokenSet : public Dataset {
 public:
  void read(std::int64_t index, std::byte* target) const final {
    const std::size_t length = extent().width;
    fill(index, {reinterpret_cast<std::int32_t*>(target), 2 * length}, length);
  }

 protected:
  TokenSet(const std::string& source, std::int64_t samples, int seq_len)
      : Dataset({.source = source,
                 .label_source = source,
                 .extent = {1, 2, seq_len},
                 .type = nn::SampleType::token,
                 .labels = {},
                 .shared_labels = zero_labels(samples)}) {}

 private:
  virtual void fill(std::int64_t index, std::span<std::int32_t> sample,
                    std::size_t length) const = 0;
};

class StreamSet final : public TokenSet {
 public:
  StreamSet(const std::string& source, TokenStream stream, std::int64_t begin, std::int64_t end,
            int seq_len)
      : TokenSet(source, (end - begin - 1) / seq_len, seq_len),
        stream_(std::move(stream)),
        begin_(begin) {}

 private:
  void fill(std::int64_t index, std::span<std::int32_t> sample, std::size_t length) const override {
    stream_.read(begin_ + index * extent().width, sample.first(length + 1));
    for (std::size_t at = length; at-- > 0;) sample[length + at] = sample[at + 1];
  }

  TokenStream stream_;
  std::int64_t begin_;
};

class ChatSet final : public TokenSet {
 public:
  ChatSet(const std::string& source, std::shared_ptr<const InputFile> file,
          SharedArray<StoredChat> chats, int seq_len)
      : TokenSet(source, std::ssize(chats), seq_len),
        file_(std::move(file)),
        chats_(std::move(chats)) {}

 private:
  void fill(std::int64_t index, std::span<std::int32_t> sample, std::size_t length) const override {
    const StoredChat& chat = chats_[index];
    const std::size_t count = std::min<std::size_t>(chat.length, length + 1);
    file_->read(chat.start * sizeof sample[0], sample.data(), count * sizeof sample[0]);
    // The token after the last input lies where the first target goes, so this runs backwards.
    for (std::size_t at = length; at-- > 0;) {
      const bool counts = at + 1 < count && (sample[at + 1] & chat_target_bit) != 0;
      sample[length + at] = counts ? sample[at + 1] & ~chat_target_bit : -1;
    }
    for (std::size_t at = 0; at < length; ++at) {
      sample[at] = at < count ? sample[at] & ~chat_target_bit : -1;
    }
  }

  std::shared_ptr<const InputFile> file_;
  SharedArray<StoredChat> chats_;
};

class CountingSet final : public TokenSet {
 public:
  CountingSet(int period, int seq_len, Split split)
      : TokenSet("synthetic data", split == Split::training ? 4096 : 64, seq_len),
        key_(random_bits(nn::random_key(0, nn::RandomUse::synthetic_data),
                         split == Split::training ? 5 : 6)),
        period_(period) {}

 private:
  void fill(std::int64_t index, std::span<std::int32_t> sample, std::size_t length) const override {
    const std::uint64_t first = random_bits(key_, index) % period_;
    for (std::size_t at = 0; at < length; ++at) {
      sample[at] = static_cast<std::int32_t>((first + at) % period_);
      sample[length + at] = static_cast<std::int32_t>((first + at + 1) % period_);
    }
  }

  std::uint64_t key_;
  std::uint64_t period_;
};

}  // namespace

std::unique_ptr<Dataset> make_stream_set(const std::string& source, TokenStream stream,
                                         std::int64_t begin, std::int64_t end, int seq_len) {
  return std::make_unique<StreamSet>(source, std::move(stream), begin, end, seq_len);
}

std::unique_ptr<Dataset> make_chat_set(const std::string& source,
                                       std::shared_ptr<const InputFile> file,
                                       SharedArray<StoredChat> chats, int seq_len) {
  return std::make_unique<ChatSet>(source, std::move(file), std::move(chats), seq_len);
}

std::unique_ptr<Dataset> make_counting_set(int period, int seq_len, Split split) {
  return std::make_unique<CountingSet>(period, seq_len, split);
}

}  // namespace roundel::data
