#include "data/labels/label_file.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <span>
#include <unordered_map>

#include "data/formats/scan_progress.hpp"
#include "data/labels/label_columns.hpp"
#include "data/labels/label_values.hpp"

namespace roundel::data {
namespace {

std::vector<std::string> find_images(const LabelTable& table, ImageFinder& finder) {
  const fs::path& folder = table.image_folder();
  std::vector<std::string> images(table.samples());
  RowFaults missing(table);
  RowFaults ambiguous(table);
  ScanProgress progress("checking", table.path(), "row");
  for (std::size_t sample = 0; sample < images.size(); ++sample) {
    const std::string_view name = table.cell(sample, table.image_column());
    std::vector<std::string> found = finder.find(folder, name);
    if (found.empty()) {
      missing.add(sample, [&] {
        return name.empty()
                   ? "names no image"
                   : fmt::format("names the image {}, which is not in {}", quoted_excerpt(name),
                                 folder.empty() ? "the current folder" : folder.string());
      });
    } else if (found.size() > 1) {
      ambiguous.add(sample, [&] {
        return fmt::format("names {}, which may be {}", quoted_excerpt(name),
                           describe_list(found, 3, " or "));
      });
    } else {
      images[sample] = std::move(found[0]);
    }
    progress.advance(share_of(sample, images.size()));
  }
  missing.throw_if_any("with a missing image",
                       has_extension(table.path(), ".lst")
                           ? "Name the images' folder with --image-dir, or give the .rec file that "
                             "im2rec made from this list"
                           : "Mend or remove them, or name the images' folder with --image-dir");
  ambiguous.throw_if_any("with such a name", "Give each file's exact name, with its extension");
  return images;
}

/// A second copy of an image could land in the held-out share, and flatter the model.
void drop_repeated_images(const LabelTable& table, LabelKind kind, LabelFile& file) {
  const std::size_t width = file.targets.size() / file.images.size();
  const auto targets_of = [&](std::size_t sample) {
    return std::span(file.targets).subspan(sample * width, width);
  };
  std::unordered_map<std::string_view, std::size_t> first_of;
  std::vector<std::size_t> kept;
  RowFaults conflicts(table);
  RowFaults repeats(table);
  for (std::size_t sample = 0; sample < file.images.size(); ++sample) {
    const std::size_t first = first_of.emplace(file.images[sample], sample).first->second;
    if (first == sample) {
      kept.push_back(sample);
      continue;
    }
    const bool agrees = file.labels[first] == file.labels[sample] &&
                        std::ranges::equal(targets_of(first), targets_of(sample));
    (agrees ? repeats : conflicts).add(sample, [&] {
      return fmt::format("lists {} again, with {} label as row {}",
                         quoted_excerpt(file.images[sample]), agrees ? "the same" : "not the same",
                         table.row_number(first));
    });
  }
  conflicts.throw_if_any("that contradict an earlier one",
                         kind == LabelKind::numbers
                             ? "Keep one row for each image"
                             : "Keep one row for each image. For several classes an image, put "
                               "them into one cell, as in cat;dog, and use --loss bce");
  if (repeats.empty()) return;
  file.notes.push_back(fmt::format("{}: {}, which are left out", table.path(),
                                   repeats.message("that repeat an earlier one")));
  for (std::size_t place = 0; place < kept.size(); ++place) {
    if (kept[place] == place) continue;
    file.images[place] = std::move(file.images[kept[place]]);
    file.labels[place] = file.labels[kept[place]];
    std::ranges::copy(targets_of(kept[place]), targets_of(place).begin());
  }
  file.images.resize(kept.size());
  file.labels.resize(kept.size());
  file.targets.resize(kept.size() * width);
}

}  // namespace

LabelFile read_label_file(const std::string& path, const ReadOptions& options) {
  ImageFinder finder(options.image_dir.has_value());
  const LabelTable table(path, options, finder);
  LabelFile file;
  if (table.has_doubtful_header() && !options.image_column) {
    file.notes.push_back(fmt::format("{}: {} names no image, and is taken for a heading", path,
                                     quoted_excerpt(table.heading(table.image_column()))));
  }
  const ColumnList columns = choose_label_columns(table, options, file.notes);
  file.image_folder = table.image_folder();
  file.images = find_images(table, finder);
  read_label_values(table, columns, options.labels, file);
  drop_repeated_images(table, options.labels, file);
  return file;
}

}  // namespace roundel::data
