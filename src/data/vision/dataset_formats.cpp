#include "data/vision/dataset_formats.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <iterator>
#include <optional>
#include <set>
#include <span>

#include "data/formats/recordio.hpp"
#include "data/formats/strings.hpp"
#include "data/index/index_session.hpp"
#include "data/vision/unknown_data.hpp"

namespace roundel::data {
namespace {

/// The split that a file or folder is named for. Test data stands in for missing validation data.
enum SplitRole : std::uint8_t { for_training, for_validation, for_testing, for_anything };

SplitRole role_of_word(std::string_view word) {
  if (word == "train" || word == "training") return for_training;
  if (word == "val" || word == "valid" || word == "validation") return for_validation;
  return word == "test" || word == "testing" ? for_testing : for_anything;
}

/// Goes by the last word that names one, so that test_run_train.rec is for training.
SplitRole role_of_file(std::string_view name) {
  SplitRole role = for_anything;
  std::string word;
  for (const char letter : lower_case(name) + '.') {
    if (letter >= 'a' && letter <= 'z') {
      word += letter;
      continue;
    }
    if (role_of_word(word) != for_anything) role = role_of_word(word);
    word.clear();
  }
  return role;
}

std::optional<Format> format_by_name(std::string_view name) {
  if (has_extension(name, ".rec")) return Format::recordio;
  if (has_extension(name, ".tar") || has_extension(name, ".tgz") ||
      has_extension(name, ".tar.gz")) {
    return Format::webdataset;
  }
  const std::string lower = lower_case(name);
  if ((lower.starts_with("data_batch_") && lower.ends_with(".bin")) || lower == "test_batch.bin" ||
      lower == "train.bin" || lower == "test.bin") {
    return Format::cifar;
  }
  return std::nullopt;
}

bool has_table_extension(std::string_view name) {
  return has_extension(name, ".csv") || has_extension(name, ".tsv");
}

/// Recognizes a label file under any name by a cell that ends as an image's name does.
bool names_images(std::string_view text) {
  if (trimmed(text).find_first_of("<{[") == 0) return false;
  for (std::size_t end = 0; end < text.size(); ++end) {
    end = std::min(text.find_first_of(",;|\t\"\r\n", end), text.size());
    if (has_image_extension(text.substr(0, end))) return true;
  }
  return false;
}

Format format_of_file(const std::string& path) {
  if (path.ends_with("-ubyte") || path.ends_with("-ubyte.gz")) {
    throw InputError(path, "names one IDX file; give the folder of the images and labels");
  }
  if (has_extension(path, ".idx")) throw InputError(path, "names an index; give its .rec file");
  const InputFile file(path);
  if (const auto format = format_by_name(fs::path(path).filename().native())) return *format;
  if (has_extension(path, ".safetensors")) return Format::safetensors;
  const std::string start = file.read_up_to(0, 262);
  if (start.starts_with(record_magic)) return Format::recordio;
  const bool is_gzipped = start.starts_with("\x1F\x8B\x08");
  if (is_gzipped && has_table_extension(fs::path(path).stem().native())) refuse_file(file);
  if (is_gzipped || start.ends_with("ustar")) return Format::webdataset;
  if (has_extension(path, ".bin")) return Format::cifar;
  // A safetensors file starts with the length of its JSON header, in 8 bytes.
  if (start.size() > 8 && start[8] == '{' && (start[7] == '\0' || !is_utf8(start.substr(0, 8))))
    return Format::safetensors;
  const bool is_named_so = has_table_extension(path) || has_extension(path, ".lst");
  if (is_named_so && !start.starts_with("PK\3\4") && !start.starts_with("version https:")) {
    return Format::label_file;
  }
  if (names_images(start_of_text(file).value_or(""))) return Format::label_file;
  refuse_file(file);
}

struct Splits {
  std::optional<Location> training;
  std::optional<Location> validation;

  bool empty() const { return !training && !validation; }
};

Splits splits_of_files(const fs::path& folder, const FolderListing& listing, Format format) {
  std::array<std::vector<std::string>, for_anything + 1> paths;
  for (const std::string& name : listing.files) {
    if (format_by_name(name) != format) continue;
    paths[role_of_file(name)].push_back(folder / name);
  }
  const auto either = [&](SplitRole first, SplitRole second) -> std::optional<Location> {
    const auto& chosen = paths[paths[first].empty() ? second : first];
    if (chosen.empty()) return std::nullopt;
    return Location{format, chosen};
  };
  Splits splits{either(for_training, for_anything), either(for_validation, for_testing)};
  if (splits.training && !paths[for_training].empty() && !paths[for_anything].empty()) {
    splits.training->notes.push_back(
        fmt::format("{}: left out {} files whose names say neither train nor val, such as {}",
                    folder.string(), paths[for_anything].size(), paths[for_anything][0]));
  }
  return splits;
}

/// Finds the IDX, RecordIO or CIFAR files in the folder itself, and not in train/ or val/.
Splits splits_of_packed_files(const fs::path& folder, const FolderListing& listing) {
  Splits splits;
  if (has_idx_split(folder, Split::training)) splits.training = {Format::idx, {folder}};
  if (has_idx_split(folder, Split::validation)) {
    splits.validation = {Format::idx, {folder}, Split::validation};
  }
  if (splits.empty()) splits = splits_of_files(folder, listing, Format::recordio);
  if (splits.empty()) splits = splits_of_files(folder, listing, Format::cifar);
  return splits;
}

bool has_images_below(const fs::path& folder) {
  return !walk_files(folder, [](const std::string& path) { return !has_image_extension(path); });
}

/// Class folders come first, as the archive that they came from often lies beside them.
Splits splits_of_tree_or_shards(const fs::path& folder, const FolderListing& listing) {
  Splits shards = splits_of_files(folder, listing, Format::webdataset);
  // One folder of images beside shards is more likely a preview than the only class.
  int wanted = shards.empty() ? 1 : 2;
  for (const std::string& name : listing.folders) {
    if (has_images_below(folder / name) && --wanted == 0) {
      return {Location{Format::image_folder, {folder}}, {}};
    }
  }
  return shards;
}

/// Finds the likes of train.csv, val.csv and labels.csv. A test.csv seldom has labels.
Splits splits_of_label_files(const fs::path& folder, const FolderListing& listing) {
  std::array<std::vector<std::string>, for_anything + 1> paths;
  for (const std::string& name : listing.files) {
    if (!has_table_extension(name)) continue;
    const std::string stem = lower_case(fs::path(name).stem().native());
    // The name may run into the word, as in trainLabels.csv.
    const SplitRole role = role_of_file(stem.substr(0, stem.find("label")) + '_' + stem);
    if (role != for_anything || stem.find("label") != std::string::npos || stem == "metadata" ||
        stem == "_classes") {
      paths[role].push_back(folder / name);
    }
  }
  const auto location_of = [&](SplitRole role) -> std::optional<Location> {
    if (paths[role].empty()) return std::nullopt;
    return Location{.format = Format::label_file,
                    .paths = paths[role],
                    .version_1_misreading = "read no label files. Start a new run"};
  };
  Splits splits{location_of(paths[for_training].empty() ? for_anything : for_training),
                location_of(for_validation)};
  if (splits.training && !splits.validation && !paths[for_testing].empty()) {
    splits.training->notes.push_back(paths[for_testing][0] +
                                     " is not read. If it has labels, pass it as --val-data");
  }
  return splits;
}

/// Recognizes names such as images, train_images and test, which no class has.
bool names_no_class(const std::string& name) {
  const std::string lower = lower_case(name);
  return role_of_file(name) != for_anything || lower.ends_with("images") || lower == "image" ||
         lower == "img" || lower == "imgs" || lower == "data";
}

/// Returns whether a folder, read as class folders, would have two classes that deserve the name.
bool has_classes(const fs::path& folder) {
  int classes = 0;
  bool has_proper_name = false;
  for (const std::string& name : list_folder(folder, is_transient_or_missing).folders) {
    if (!has_images_below(folder / name)) continue;
    has_proper_name = has_proper_name || !names_no_class(name);
    if (++classes >= 2 && has_proper_name) return true;
  }
  return false;
}

/// Label files are read only where the folder gives no better data, as Roundel 0.1.0 ignored them.
Splits or_label_files(Splits splits, const fs::path& folder, const FolderListing& listing) {
  Splits labelled = splits_of_label_files(folder, listing);
  if (!labelled.training) return splits.empty() ? labelled : splits;
  if (!splits.training) return labelled;
  if (splits.training->format != Format::image_folder) return splits;
  if (!has_classes(splits.training->paths[0])) return labelled;
  splits.training->notes.push_back(fmt::format(
      "{} is not read, because there are class folders. To use it, name the file itself",
      labelled.training->paths[0]));
  return splits;
}

/// Reads a folder such as train/ or val/, and may find nothing there.
Splits splits_of_split_folder(const fs::path& folder) {
  const FolderListing inside = list_folder(folder, is_transient_or_missing);
  Splits splits = splits_of_packed_files(folder, inside);
  if (!splits.empty()) return splits;
  splits = splits_of_tree_or_shards(folder, inside);
  const bool has_one_folder = inside.folders.size() == 1 && splits.training &&
                              splits.training->format == Format::image_folder;
  // Unpacking an archive into a folder of its name doubles that name.
  if (has_one_folder && inside.folders[0] == folder.filename()) {
    splits = splits_of_split_folder(folder / inside.folders[0]);
    if (splits.training) {
      splits.training->version_1_misreading = "took that folder for a class. Start a new run";
    }
  } else if (has_one_folder &&
             role_of_word(lower_case(folder.filename().native())) != for_training &&
             lower_case(inside.folders[0]) == "images" &&
             !is_folder(folder.parent_path() / "train" / inside.folders[0])) {
    // Tiny ImageNet keeps its validation images so.
    splits = {};
    if (const std::string list = folder / "val_annotations.txt"; path_exists(list)) {
      splits.training = {Format::label_file, {list}};
    }
  }
  return or_label_files(splits, folder, inside);
}

Splits splits_of_subfolders(const fs::path& folder, const FolderListing& listing) {
  std::array<std::optional<Location>, for_anything> found;
  std::string unlabelled;
  std::vector<std::string> others;
  for (const std::string& name : listing.folders) {
    const SplitRole role = role_of_word(lower_case(name));
    const std::string path = folder / name;
    if (role == for_anything) {
      others.push_back(path);
      continue;
    }
    const Splits splits = splits_of_split_folder(path);
    if (splits.empty()) unlabelled = path;
    const bool takes_training = role == for_training ? !!splits.training : !splits.validation;
    found[role] = takes_training ? splits.training : splits.validation;
  }
  std::optional<Location>& training = found[for_training];
  if (!training && others.empty() && !unlabelled.empty() &&
      splits_of_label_files(folder, listing).empty()) {
    refuse_folder(unlabelled);
  }
  if (!training) return {};  // "train" may be a class, like "truck".
  if (const auto other = std::ranges::find_if(others, has_images_below); other != others.end()) {
    training->notes.push_back(*other +
                              " holds images, but is neither train nor val, and is left out");
  }
  const auto& validation = found[for_validation] ? found[for_validation] : found[for_testing];
  if (!validation && !unlabelled.empty()) {
    training->notes.push_back(unlabelled + " has no class folders, so it cannot validate");
  }
  return {training, validation};
}

/// A folder with images whose name mentions a split, such as training_set or seg_test.
struct SplitFolder {
  SplitRole role;
  std::string path;
  std::set<std::string> classes;  ///< These are its subfolders that hold images.

  bool shares_a_class(const SplitFolder& other) const {
    return std::ranges::any_of(classes,
                               [&](const auto& name) { return other.classes.contains(name); });
  }
};

SplitFolder inspect_split_folder(SplitRole role, std::string path) {
  FolderListing inside = list_folder(path, is_transient_or_missing);
  // Unpacking an archive into a folder of its name doubles that name.
  if (inside.folders.size() == 1 && inside.folders[0] == fs::path(path).filename()) {
    path = fs::path(path) / inside.folders[0];
    inside = list_folder(path, is_transient_or_missing);
  }
  SplitFolder found{role, path, {}};
  for (const std::string& name : inside.folders) {
    if (has_images_below(fs::path(path) / name)) found.classes.insert(to_nfc(name));
  }
  return found;
}

/// Also finds a split's name inside a word, as in TrainImages or testset.
SplitRole role_within(std::string_view name) {
  if (const SplitRole role = role_of_file(name); role != for_anything) return role;
  for (const char* part : {"train", "val", "test"}) {
    if (lower_case(name).find(part) != std::string::npos) return role_of_word(part);
  }
  return for_anything;
}

/// A name alone proves nothing, as "bullet_train" and "valley" are classes. Such folders are splits
/// if they hold the same classes, or if the one for training has classes and the rest have none.
Splits splits_by_shared_classes(const fs::path& folder, const FolderListing& listing) {
  const auto may_be_split = [&](const std::string& name) {
    return role_within(name) != for_anything &&
           !list_folder(folder / name, is_transient_or_missing).folders.empty();
  };
  if (std::ranges::none_of(listing.folders, may_be_split)) return {};
  std::vector<std::string> names;
  std::ranges::copy_if(listing.folders, std::back_inserter(names),
                       [&](const auto& name) { return has_images_below(folder / name); });
  const bool all_named = std::ranges::none_of(
      names, [](const auto& name) { return role_within(name) == for_anything; });
  std::vector<SplitFolder> found;
  std::vector<std::string> left_out;
  for (const std::string& name : names) {
    // If some folders name no split at all, only a whole word in a name counts as a split.
    const SplitRole role = all_named ? role_within(name) : role_of_file(name);
    if (role == for_anything) {
      left_out.push_back(folder / name);
    } else {
      found.push_back(inspect_split_folder(role, folder / name));
    }
  }
  std::ranges::stable_sort(found, {}, &SplitFolder::role);
  if (found.empty() || found[0].classes.size() < 2) return {};

  const SplitFolder& first = found[0];
  const SplitFolder* validation = first.role == for_training ? nullptr : &first;
  bool has_partner = false;
  bool others_lack_classes = all_named;
  for (const SplitFolder& other : std::span(found).subspan(1)) {
    const bool is_partner = other.shares_a_class(first);
    has_partner = has_partner || is_partner;
    others_lack_classes = others_lack_classes && other.classes.empty();
    if (is_partner && other.role == for_training) {
      throw InputError(folder, fmt::format("has two folders of training data, {} and {}; name one "
                                           "of them, and the validation data with --val-data",
                                           first.path, other.path));
    }
    if (is_partner && validation == nullptr) {
      validation = &other;
    } else if (!is_partner || other.role == validation->role) {
      left_out.push_back(other.path);
    }
  }
  if (!has_partner && !(others_lack_classes && first.role == for_training)) return {};

  const auto location_of = [&](const SplitFolder& split) {
    return Location{
        .format = Format::image_folder,
        .paths = {split.path},
        .version_1_misreading = "took the folders of the splits for classes. Start a new run"};
  };
  Splits splits;
  if (validation != nullptr) splits.validation = location_of(*validation);
  if (first.role != for_training) return splits;
  splits.training = location_of(first);
  for (const std::string& path : left_out) {
    splits.training->notes.push_back(fmt::format(
        "{} holds images, but is left out: training takes {}, and validation {}", path, first.path,
        validation != nullptr ? validation->path : "needs the same class folders"));
  }
  return splits;
}

/// Folders with the exact names come first, and those that only mention a split fill any gap.
Splits splits_of_folders(const fs::path& folder, const FolderListing& listing) {
  Splits exact = splits_of_subfolders(folder, listing);
  if (exact.training && exact.training->format != Format::image_folder) return exact;
  if (exact.validation) return exact;
  Splits loose = splits_by_shared_classes(folder, listing);
  if (!exact.training) return loose;
  if (!loose.validation || !loose.training || loose.training->paths != exact.training->paths)
    return exact;
  loose.training->version_1_misreading = "";
  loose.validation->version_1_misreading =
      "did not validate on it. To go on without, pass --data " +
      shell_quoted(exact.training->paths[0]);
  return loose;
}

Splits find_splits(const std::string& path) {
  if (!is_folder(path)) {
    const auto paths = path_exists(path) ? std::vector{path} : expand_braces(path);
    return {Location{format_of_file(paths[0]), paths}, {}};
  }
  const FolderListing listing = list_folder(path, is_transient_or_missing);
  Splits splits = splits_of_packed_files(path, listing);
  if (!splits.empty()) return splits;
  splits = splits_of_folders(path, listing);
  if (splits.empty()) splits = splits_of_tree_or_shards(path, listing);
  splits = or_label_files(splits, path, listing);
  if (splits.empty()) refuse_folder(path);
  return splits;
}

std::string pack_location(const std::optional<Location>& location) {
  if (!location) return "";
  return pack_strings({{static_cast<char>(location->format), static_cast<char>(location->split)},
                       pack_strings(location->paths),
                       pack_strings(location->notes),
                       location->version_1_misreading});
}

std::optional<Location> unpack_location(const std::string& bytes, const std::string& path) {
  const std::vector<std::string> fields = unpack_strings(bytes, path);
  if (fields.empty()) return std::nullopt;
  return Location{static_cast<Format>(fields[0][0]), unpack_strings(fields[1], path),
                  static_cast<Split>(fields[0][1]), unpack_strings(fields[2], path), fields[3]};
}

/// Finding the splits may list folders of a million images, so one rank does it for the job.
Splits splits_of(const std::string& path) {
  const std::vector<std::string> packed = share_from_files(path, "splits", [&] {
    const Splits splits = find_splits(path);
    return std::vector{pack_location(splits.training), pack_location(splits.validation)};
  });
  return {unpack_location(packed[0], path), unpack_location(packed[1], path)};
}

}  // namespace

Location locate(const std::string& path, Split split) {
  check_retry_setting();
  const Splits splits = splits_of(path);
  if (split == Split::validation && splits.validation) return *splits.validation;
  if (splits.training) return *splits.training;
  throw InputError(path, "holds only validation or test data, and nothing named train");
}

bool has_validation_split(const std::string& path) {
  return is_folder(path) && splits_of(path).validation;
}

std::unique_ptr<ImageSet> open_images(const Location& location, const ReadOptions& options) {
  check_encoding(options.encoding);
  if (!location.version_1_misreading.empty()) {
    options.refuse_if_version_1(location.paths[0], location.version_1_misreading);
  }
  if (location.format == Format::label_file && location.paths.size() > 1) {
    throw InputError(location.paths[0],
                     fmt::format("is one of several label files, with {}. Name the one to read",
                                 location.paths[1]));
  }
  std::unique_ptr<ImageSet> images =
      location.format == Format::image_folder ? open_image_folder(location.paths[0], options)
      : location.format == Format::label_file ? open_label_file(location.paths[0], options)
      : location.format == Format::recordio   ? open_recordio(location.paths, options)
      : location.format == Format::cifar      ? open_cifar(location.paths, options)
                                              : open_webdataset(location.paths, options);
  images->resumes_version_1 = options.resumes_version_1;
  std::vector<std::string>& notes = images->catalogue.notes;
  notes.insert(notes.begin(), location.notes.begin(), location.notes.end());
  return images;
}

std::unique_ptr<Dataset> open_arrays(const Location& location, LabelKind kind) {
  if (location.format == Format::idx) return open_idx(location.paths[0], location.split);
  if (location.paths.size() > 1) {
    throw InputError(location.paths[0], "only .tar, .rec and .bin files can be read as shards");
  }
  return open_safetensors_dataset(location.paths[0], kind);
}

}  // namespace roundel::data
