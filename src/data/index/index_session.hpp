// Gets the index of a data set without a second pass over the data: from the cache, if the files
// are as they were, or else from rank 0. Only failing those is the index built, by one process of
// all that share the cache's folder.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/formats/text_file.hpp"
#include "data/index/file_stamps.hpp"
#include "data/index/index_file.hpp"
#include "data/index/index_store.hpp"

namespace roundel::data {

struct IndexRequest {
  std::string subject;  ///< It names the data in messages, as its data set's source() does.
  /// These are the files or folders that the user has named. Whatever else the build reads, lists
  /// or asks about, on its own thread and through files.hpp, is recorded without being listed here.
  std::vector<std::string> sources;
  std::string recipe;  ///< It names the format, and all else that shapes the index.
};

/// Gives the part of a recipe that these settings make up.
std::string recipe_of(const ReadOptions& options);

/// It may be called again, for another place, if the first turns out to be full.
using BuildIndex = std::function<void(IndexWriter&)>;
using ComputeResult = std::function<std::vector<std::string>()>;

/// Without an IndexSession on this thread, the index is built, and goes when the process does.
/// Throws InputError or SystemError.
Index open_index(const IndexRequest& request, const BuildIndex& build);

/// Rank 0 computes a small result from the samples of `subject`. The ranks that got that data's
/// index from rank 0 get the result too, and any other computes its own. `recipe` names the result.
std::vector<std::string> share_from_samples(const std::string& subject, const std::string& recipe,
                                            const ComputeResult& compute);
/// Does the same for a result of looking through `path`, for the ranks that see the same files.
std::vector<std::string> share_from_files(const std::string& path, const std::string& recipe,
                                          const ComputeResult& compute);

/// The other ranks of a job. By default there are none.
struct IndexPeers {
  bool is_root = true;
  bool leads_node = true;  ///< The root leads its node.
  int ranks_on_node = 1;
  /// Every rank calls these two in the same order. The first returns the root's bytes.
  std::function<std::string(std::string)> broadcast = [](std::string bytes) { return bytes; };
  std::function<bool(bool)> any = [](bool own) { return own; };
};

/// While it lives, the indexes that its thread opens are kept in the cache.
class IndexSession {
 public:
  using Warn = std::function<void(const std::string&)>;

  /// Throws InputError for a malformed setting.
  explicit IndexSession(Warn warn);
  IndexSession(const IndexSession&) = delete;
  IndexSession& operator=(const IndexSession&) = delete;
  ~IndexSession();

  /// Every rank of a job calls this, and opens its data in `work`. The ranks may open different
  /// data, and any may throw InputError or SystemError, without the others hanging.
  static void run(const IndexPeers& peers, const Warn& warn, const std::function<void()>& work);

 private:
  friend Index open_index(const IndexRequest&, const BuildIndex&);
  friend std::vector<std::string> share_from_samples(const std::string&, const std::string&,
                                                     const ComputeResult&);
  friend std::vector<std::string> share_from_files(const std::string&, const std::string&,
                                                   const ComputeResult&);

  struct Message;
  struct Wanted;

  IndexSession(Warn warn, IndexPeers peers, std::vector<IndexStore> stores);

  Index open(const IndexRequest& request, const BuildIndex& build);
  Index find_or_build(const Wanted& wanted, const BuildIndex& build);
  std::optional<Index> find_valid(const IndexStore& store, const Wanted& wanted,
                                  std::string& fault) const;
  std::optional<Index> find_offered(const Message& offer, const Wanted& wanted);

  std::vector<std::string> share(const std::string& key, bool watches_files,
                                 const ComputeResult& compute);
  void send(const Message& message) const;
  Message receive();
  std::optional<Index> distribute(const Message& offer, const Index* original,
                                  const Wanted* wanted);
  void send_file(const InputFile& file) const;
  std::optional<Index> receive_file(const IndexStore* store, const Message& offer,
                                    const Wanted* wanted);
  std::optional<Message> receive_for(const std::string& key);
  void finish(bool has_failed);

  void warn_once(const std::string& message);
  void note_place(const IndexStore& store);

  Warn warn_;
  IndexPeers peers_;
  std::vector<IndexStore> stores_;
  IndexSession* outer_;
  std::set<std::string> warned_;
  std::map<std::string, std::string> refusals_;  ///< Says why each place could not be written.
  /// Says for each subject whether this rank has the root's index of it.
  std::map<std::string, bool> is_as_on_root_;
  bool has_root_finished_ = false;
  bool has_root_failed_ = false;
};

}  // namespace roundel::data
