#include "train/checkpoint/overwrite_check.hpp"

#include <algorithm>
#include <thread>

#include "data/formats/files.hpp"
#include "train/launch/console.hpp"
#include "train/launch/file_deadline.hpp"

namespace roundel::train {

void OverwriteCheck::run() {
  if (is_stalled()) return;
  if (look_.valid()) look_.get();
  std::packaged_task<void()> look(data::check_files_unchanged);
  look_ = look.get_future();
  std::thread(std::move(look)).detach();
  const double limit = std::min(FileWaitLimits(context_.options()).timeout / 2, 5.0);
  if (look_.wait_for(std::chrono::duration<double>(limit)) == std::future_status::ready) {
    return look_.get();
  }
  warn(context_, describe_wait(limit,
                               "to check that the files of --data and --val-data are "
                               "unchanged. Checkpoints are saved without that check until "
                               "it ends"));
}

bool OverwriteCheck::is_stalled() const {
  return look_.valid() && look_.wait_for(std::chrono::seconds(0)) != std::future_status::ready;
}

}  // namespace roundel::train
