// The root broadcasts one message for each index or result that it gets, and a last one when it has
// finished or failed. Another rank takes one message for each that it needs, and the rest at its
// end. So all ranks make the same collective calls, whatever each of them opens or throws. A
// message that is about other files is no fault: the rank then does that work for itself.
#include "data/index/index_session.hpp"

#include <fmt/core.h>
#include <malloc.h>
#include <sys/stat.h>

#include <cstdio>
#include <utility>

#include "data/formats/strings.hpp"
#include "data/index/use_record.hpp"

namespace roundel::data {
namespace {

/// Raise this whenever the same files and recipe would give another index.
constexpr int index_version = 1;
constexpr std::uint64_t copy_block_bytes = 4 << 20;

thread_local IndexSession* current_session = nullptr;

/// Messages hold a path as it was given, while its meaning depends on the current folder.
std::string both_spellings(const std::string& path) {
  std::error_code ignored;
  return pack_strings({path, fs::absolute(path, ignored)});
}

std::uint64_t hash_of(const std::string& bytes) { return std::hash<std::string>()(bytes); }

FileStamps stamps_in(const Index& index) { return {index.text("stamps"), index.file()->path()}; }

void copy_index(const Index& index, IndexWriter& writer) {
  const InputFile& file = *index.file();
  for (std::uint64_t offset = 0; offset < file.size(); offset += copy_block_bytes) {
    writer.append(file.read_up_to(offset, copy_block_bytes));
  }
  writer.flush();
}

/// Sets the time of an index's last use, to now if none is given, and returns the time that its
/// record then has. A cache that is read-only keeps its times.
timespec mark_as_used(const Index& index, timespec time = {0, UTIME_NOW}) {
  const InputFile& file = *index.file();
  const timespec written = file.status().st_mtim;
  if (!file.path().ends_with(".index")) return written;  // It is not kept in a folder.
  const UseRecord record(file.path());
  record.mark(file.status().st_mode, time);
  return record.last_use().value_or(written);
}

}  // namespace

struct IndexSession::Message {
  enum class Kind : std::uint8_t { index, result, finished, failed };
  struct Header {
    Kind kind = Kind::result;
    std::uint32_t checksum = 0;
    /// Whoever verifies a copy of the index gives it this time of use, which tells the other
    /// ranks that they need not.
    timespec verified_at = {};
    std::uint64_t bytes = 0;
  };

  Header header;
  std::string key = {};
  FileStamps stamps = {};
  std::vector<std::string> result = {};
};

struct IndexSession::Wanted {
  explicit Wanted(const IndexRequest& request)
      : subject(request.subject),
        recipe(fmt::format("{} {} {}\n", ROUNDEL_VERSION, index_version, request.recipe)) {
    for (const std::string& source : request.sources) {
      recipe += both_spellings(source);
      stamps.add_settled(source, FileUse::contents);
    }
    name = {hash_of(recipe), hash_of(stamps.bytes())};
  }

  std::string subject;
  std::string recipe;
  FileStamps stamps;  ///< These are of the sources alone.
  IndexName name{};
};

std::string recipe_of(const ReadOptions& options) {
  std::string recipe =
      fmt::format("{} {}", options.resumes_version_1, static_cast<int>(options.labels));
  for (const auto& value : {options.encoding, options.image_column, options.label_columns}) {
    recipe += value ? "+" + pack_strings({*value}) : "-";
  }
  return recipe + (options.image_dir ? both_spellings(*options.image_dir) : "");
}

Index open_index(const IndexRequest& request, const BuildIndex& build) {
  if (current_session != nullptr) return current_session->open(request, build);
  const auto print = [](const std::string& message) {
    std::fputs(("warning: " + escape_controls(message) + '\n').c_str(), stderr);
  };
  // No later start will see this index, so it needs no stamps.
  return IndexSession(print, {}, IndexStore::places_for_one_process())
      .open({request.subject, {}, {}}, [&](IndexWriter& writer) {
        const FileObserver unrecorded([](const std::string&, FileUse) {});
        build(writer);
      });
}

std::vector<std::string> share_from_samples(const std::string& subject, const std::string& recipe,
                                            const ComputeResult& compute) {
  if (current_session == nullptr) return compute();
  IndexSession& session = *current_session;
  const auto known = session.is_as_on_root_.find(subject);
  const bool is_shared = known != session.is_as_on_root_.end() && known->second;
  return session.share(is_shared ? pack_strings({subject, recipe}) : "", false, compute);
}

std::vector<std::string> share_from_files(const std::string& path, const std::string& recipe,
                                          const ComputeResult& compute) {
  if (current_session == nullptr) return compute();
  return current_session->share(both_spellings(path) + recipe, true, compute);
}

IndexSession::IndexSession(Warn warn)
    : IndexSession(std::move(warn), {}, IndexStore::lasting_places(1)) {}

IndexSession::IndexSession(Warn warn, IndexPeers peers, std::vector<IndexStore> stores)
    : warn_(std::move(warn)),
      peers_(std::move(peers)),
      stores_(std::move(stores)),
      outer_(std::exchange(current_session, this)) {}

IndexSession::~IndexSession() { current_session = outer_; }

void IndexSession::run(const IndexPeers& peers, const Warn& warn,
                       const std::function<void()>& work) {
  IndexSession session(warn, peers, {});
  try {
    session.stores_ = IndexStore::lasting_places(peers.ranks_on_node);
    work();
  } catch (const InputError&) {
    session.finish(true);
    throw;
  } catch (const SystemError&) {
    session.finish(true);
    throw;
  }
  session.finish(false);
}

Index IndexSession::open(const IndexRequest& request, const BuildIndex& build) {
  const Wanted wanted(request);
  std::optional<Index> index;
  if (const std::optional<Message> offer = receive_for(wanted.name.text())) {
    index = distribute(*offer, nullptr, &wanted);
  }
  bool& is_as_on_root = is_as_on_root_.try_emplace(wanted.subject, true).first->second;
  is_as_on_root = is_as_on_root && (peers_.is_root || index);
  if (index) return *index;

  Index own = find_or_build(wanted, build);
  const timespec now = mark_as_used(own);
  if (peers_.is_root) {
    const Message offer{{Message::Kind::index, own.checksum(), now, own.file()->size()},
                        wanted.name.text(),
                        stamps_in(own).sample()};
    send(offer);
    distribute(offer, &own, nullptr);
  }
  return own;
}

Index IndexSession::find_or_build(const Wanted& wanted, const BuildIndex& build) {
  std::string fault;
  std::optional<Index> found;
  auto holder = stores_.begin();
  const auto look_everywhere = [&] {
    holder = stores_.begin();
    while (holder != stores_.end() && !(found = find_valid(*holder, wanted, fault))) ++holder;
  };
  look_everywhere();
  const auto explain_wait = [&] {
    if (!peers_.leads_node) return;
    warn_once(fmt::format("waiting for another process, which is indexing {}", wanted.subject));
  };
  const auto fill = [&](IndexWriter& writer) {
    // An index that once had to go elsewhere is copied to a better place as soon as one has room.
    if (found) return copy_index(*found, writer);
    FileStamps stamps = wanted.stamps;
    {
      const FileObserver recorder(
          [&](const std::string& path, FileUse use) { stamps.add_settled(path, use); });
      build(writer);
    }
    writer.add("stamps", stamps.bytes());
    writer.add("recipe", wanted.recipe);
    writer.finish();
  };
  for (const IndexStore& store : stores_) {
    if (found && &store == &*holder) {
      if (peers_.leads_node) note_place(store);
      return *found;
    }
    try {
      const BuildLock lock = store.lock(wanted.name, explain_wait);
      // Another process may have stored the index meanwhile, and in a later place if this is full.
      if (!found) {
        look_everywhere();
        if (found) {
          note_place(*holder);
          return *found;
        }
        if (fault.empty() && store.has_own_other_version(wanted.name)) {
          fault = wanted.subject + " has other sizes or times than when it was last indexed";
        }
        if (!fault.empty()) warn_once(fault + ", so the data is indexed again");
      }
      std::optional<Index> index = found ? find_valid(store, wanted, fault) : std::nullopt;
      if (!index) {
        lock.run(
            [&] { index = store.write(wanted.name, fill, found ? found->file()->size() : 0); });
        ::malloc_trim(0);  // Otherwise this rank would keep the memory that the build has freed.
      }
      note_place(store);
      return *index;
    } catch (const StoreError& error) {
      refusals_[store.place()] = error.what();
    }
  }
  std::string causes;
  for (const IndexStore& store : stores_) causes += refusals_[store.place()] + "; ";
  throw SystemError(wanted.subject, "there is nowhere to write its index: " + causes +
                                        "set ROUNDEL_CACHE or TMPDIR to a folder with room");
}

/// If there is an index that cannot be used, `fault` says why.
std::optional<Index> IndexSession::find_valid(const IndexStore& store, const Wanted& wanted,
                                              std::string& fault) const {
  std::optional<Index> index;
  FileStamps stamps;
  try {
    index = store.open(wanted.name);
    if (!index) return std::nullopt;
    index->verify();
    if (index->text("recipe") != wanted.recipe) return std::nullopt;
    stamps = stamps_in(*index);
  } catch (const std::runtime_error& error) {
    fault = fmt::format("the index of {} cannot be used ({})", wanted.subject, error.what());
    return std::nullopt;
  }
  const std::optional<std::string> changed = stamps.find_changed();
  if (!changed) return index;
  fault = *changed + " has changed since it was last indexed";
  return std::nullopt;
}

std::optional<Index> IndexSession::find_offered(const Message& offer, const Wanted& wanted) {
  for (const IndexStore& store : stores_) {
    try {
      std::optional<Index> index = store.open(wanted.name);
      if (!index || index->checksum() != offer.header.checksum) continue;
      const timespec used = UseRecord(index->file()->path()).last_use().value_or(timespec{});
      const timespec verified = offer.header.verified_at;
      if (used.tv_sec != verified.tv_sec || used.tv_nsec != verified.tv_nsec) index->verify();
      mark_as_used(*index, verified);
      return index;
    } catch (const std::runtime_error& error) {
      if (!peers_.leads_node) continue;
      warn_once(fmt::format("the index of {} cannot be used ({}), so it is copied from rank 0",
                            wanted.subject, error.what()));
    }
  }
  return std::nullopt;
}

/// An empty key stands for a result that this rank neither gives nor takes.
std::vector<std::string> IndexSession::share(const std::string& key, bool watches_files,
                                             const ComputeResult& compute) {
  if (!peers_.is_root) {
    const std::optional<Message> message = receive_for(key);
    return message ? message->result : compute();
  }
  Message message{{}, key};
  if (key.empty()) {
    send(message);  // The other ranks need not wait for the result.
    return compute();
  }
  {
    const FileObserver recorder([&](const std::string& path, FileUse use) {
      if (watches_files && use == FileUse::contents) message.stamps.add(path, use);
    });
    message.result = compute();
  }
  message.stamps = message.stamps.sample();
  send(message);
  return message.result;
}

void IndexSession::send(const Message& message) const {
  const std::string header(reinterpret_cast<const char*>(&message.header), sizeof message.header);
  peers_.broadcast(
      pack_strings({header, message.key, message.stamps.bytes(), pack_strings(message.result)}));
}

IndexSession::Message IndexSession::receive() {
  const std::string source = "the message from rank 0";
  const std::vector<std::string> fields = unpack_strings(peers_.broadcast({}), source);
  Message message{{}, fields.at(1), {fields.at(2), source}, unpack_strings(fields.at(3), source)};
  fields[0].copy(reinterpret_cast<char*>(&message.header), sizeof message.header);
  has_root_failed_ = message.header.kind == Message::Kind::failed;
  has_root_finished_ = has_root_failed_ || message.header.kind == Message::Kind::finished;
  return message;
}

/// Takes the root's next message, and returns it if it has this key and is about this rank's files.
/// If it offers an index, the caller must then call distribute().
std::optional<IndexSession::Message> IndexSession::receive_for(const std::string& key) {
  if (peers_.is_root) return std::nullopt;
  if (!has_root_finished_) {
    Message message = receive();
    try {
      if (!key.empty() && message.key == key && !message.stamps.find_changed()) return message;
    } catch (const SystemError&) {
      // If the fault lasts, this rank's own attempt reports it.
    }
    if (message.header.kind == Message::Kind::index) distribute(message, nullptr, nullptr);
  }
  // The job will end with the root's error, so a pass over the data would be wasted.
  if (has_root_failed_) throw SystemError("rank 0 could not open its data");
  return std::nullopt;
}

/// Every rank calls this after an offer: the root with the `original`, and those that can use the
/// index with what they have `wanted`. The nodes' leaders get their copies first, and the other
/// ranks then find those. The root sends the file again for as long as some rank asks for it.
std::optional<Index> IndexSession::distribute(const Message& offer, const Index* original,
                                              const Wanted* wanted) {
  std::optional<Index> index;
  for (const bool is_leaders_turn : {true, false}) {
    const bool takes_turn = wanted != nullptr && peers_.leads_node == is_leaders_turn;
    if (takes_turn) index = find_offered(offer, *wanted);
    for (auto store = stores_.begin();;) {
      const bool lacks = takes_turn && !index && store != stores_.end();
      if (!peers_.any(lacks)) break;
      if (original != nullptr) {
        send_file(*original->file());
      } else if (lacks) {
        index = receive_file(&*store++, offer, wanted);
      } else {
        receive_file(nullptr, offer, nullptr);
      }
    }
  }
  return index;
}

void IndexSession::send_file(const InputFile& file) const {
  for (std::uint64_t offset = 0; offset < file.size(); offset += copy_block_bytes) {
    std::string block;
    try {
      block = file.read_up_to(offset, copy_block_bytes);
    } catch (const std::runtime_error& error) {
      warn_(std::string("the index cannot be sent to the other ranks: ") + error.what());
      break;
    }
    peers_.broadcast(std::move(block));
  }
  peers_.broadcast({});
}

/// Without a store, the blocks are dropped.
std::optional<Index> IndexSession::receive_file(const IndexStore* store, const Message& offer,
                                                const Wanted* wanted) {
  bool has_ended = false;
  const auto next_block = [&] {
    std::string block = peers_.broadcast({});
    has_ended = block.empty();
    return block;
  };
  std::optional<Index> index;
  try {
    if (store != nullptr) {
      index = store->write(
          wanted->name,
          [&](IndexWriter& writer) {
            while (!has_ended) writer.append(next_block());
            writer.flush();
          },
          offer.header.bytes);
      mark_as_used(*index, offer.header.verified_at);
      note_place(*store);
    }
  } catch (const StoreError& error) {
    refusals_[store->place()] = error.what();
  } catch (const InputError& error) {
    refusals_[store->place()] = error.what();
  } catch (const SystemError& error) {
    refusals_[store->place()] = error.what();
  }
  while (!has_ended) next_block();
  return index;
}

void IndexSession::finish(bool has_failed) {
  if (peers_.is_root) return send({{has_failed ? Message::Kind::failed : Message::Kind::finished}});
  while (!has_root_finished_) {
    const Message message = receive();
    if (message.header.kind == Message::Kind::index) distribute(message, nullptr, nullptr);
  }
}

void IndexSession::warn_once(const std::string& message) {
  if (warned_.insert(message).second) warn_(message);
}

/// Says so if an index is anywhere but in the first place.
void IndexSession::note_place(const IndexStore& store) {
  if (&store == &stores_.front()) return;
  std::string causes;
  for (const IndexStore* earlier = stores_.data(); earlier != &store; ++earlier) {
    const auto refusal = refusals_.find(earlier->place());
    if (refusal != refusals_.end()) causes += (causes.empty() ? " (" : "; ") + refusal->second;
  }
  warn_once(fmt::format(
      "the data's index is in {}, and not in {}{}. {}Set ROUNDEL_CACHE to a folder with room that "
      "you may write to, and ROUNDEL_CACHE_GIB to more than the index takes",
      store.place(), stores_.front().place(), causes.empty() ? "" : causes + ")",
      store.is_memory() ? "So each rank holds its own copy, and the next start builds it again. "
                        : ""));
}

}  // namespace roundel::data
