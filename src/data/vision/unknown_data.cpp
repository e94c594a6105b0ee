#include "data/vision/unknown_data.hpp"

#include <fmt/core.h>

#include <algorithm>

#include "data/formats/text_file.hpp"
#include "data/vision/image.hpp"

namespace roundel::data {
namespace {

constexpr const char* known_files =
    "An image model reads a folder of class folders, a CSV file of images and labels, .rec files, "
    ".tar shards, CIFAR's .bin files, an IDX folder or a .safetensors file";
constexpr const char* for_dialogues =
    "holds dialogues, which an image model cannot train on. Pass --model seq2seq, or a language "
    "model such as --model gpt-char";
constexpr const char* for_text =
    "holds text, which an image model cannot train on. Pass a language model, such as --model "
    "gpt-char, or for dialogues --model seq2seq";

std::optional<std::string> describe_binary_file(std::string_view path, std::string_view start) {
  using namespace std::string_view_literals;
  constexpr const char* as_arrays =
      "Save its samples with safetensors, as the tensors \"inputs\" and \"labels\"";
  constexpr const char* as_csv = "Save it as CSV";
  constexpr const char* as_files = "Write its images to files, and their labels to a CSV file";
  constexpr const char* unpack = "Unpack it, and give what it holds";
  struct Kind {
    std::string_view signature;
    std::string_view extension;
    const char* name;
    const char* advice;
  };
  constexpr Kind kinds[] = {
      {"version https://git-lfs", "", "only a Git LFS pointer", "Run `git lfs pull`"},
      {"PK\3\4", ".xlsx", "an Excel workbook", as_csv},
      {"PK\3\4", ".xlsm", "an Excel workbook", as_csv},
      {"\xD0\xCF\x11\xE0", "", "an Excel workbook or another Office file", as_csv},
      {"PK\3\4", ".ods", "an OpenDocument spreadsheet", as_csv},
      {"PK\3\4", ".numbers", "a Numbers spreadsheet", as_csv},
      {"PK\3\4", ".npz", "an archive of NumPy arrays", as_arrays},
      {"PK\3\4", ".pt", "a file that PyTorch has saved", as_arrays},
      {"PK\3\4", ".pth", "a file that PyTorch has saved", as_arrays},
      {"PK\3\4", "", "a zip archive", unpack},
      {"\x93NUMPY", "", "a NumPy array", as_arrays},
      {"\x89HDF", "", "an HDF5 file", as_arrays},
      {"MATLAB", "", "a MATLAB file", as_arrays},
      {"\x80\2", "", "a Python pickle", as_arrays},
      {"\x80\3", "", "a Python pickle", as_arrays},
      {"\x80\4", "", "a Python pickle", as_arrays},
      {"\x80\5", "", "a Python pickle", as_arrays},
      {"PAR1", "", "a Parquet file", as_files},
      {"ARROW1", "", "an Arrow file", as_files},
      {"", ".arrow", "an Arrow file", as_files},
      {"", ".tfrecord", "a TFRecord file", as_files},
      {"", ".tfrecords", "a TFRecord file", as_files},
      {"", ".mdb", "an LMDB database", as_files},
      {"\x1F\x8B", "", "compressed with gzip", unpack},
      {"BZh", "", "compressed with bzip2", unpack},
      {"\xFD\x37zXZ\0"sv, "", "compressed with xz", unpack},
      {"\x28\xB5\x2F\xFD", "", "compressed with zstd", unpack},
      {"7z\xBC\xAF", "", "a 7-Zip archive", unpack},
      {"Rar!", "", "a RAR archive", unpack},
      {"%PDF-", "", "a PDF file", known_files}};
  for (const Kind& kind : kinds) {
    if (start.starts_with(kind.signature) && has_extension(path, kind.extension)) {
      return fmt::format("is {}. {}", kind.name, kind.advice);
    }
  }
  return std::nullopt;
}

std::string describe_text_file(std::string_view path, std::string_view text) {
  const std::string_view start = trimmed(text);
  const auto has = [&](std::string_view part) { return text.find(part) != std::string_view::npos; };
  if (start.starts_with('<')) {
    return fmt::format("is a web page or other markup; perhaps a download failed. {}", known_files);
  }
  if (start.starts_with('{') || (start.starts_with('[') && has_extension(path, ".json"))) {
    if (has("\"messages\"") || has("\"text\"")) return for_text;
    return "is JSON. Write labels as a CSV file, with a column of images and one of labels. For "
           "text or chats, pass a language model, such as --model gpt-char";
  }
  if (has("+++$+++") || has("\t")) return for_dialogues;
  return fmt::format("{}. {}", for_text, known_files);
}

}  // namespace

std::optional<std::string> start_of_text(const InputFile& file) {
  std::string text = Decoder(std::nullopt).decode(file.read_up_to(0, 4096), false);
  const auto is_binary = [](unsigned char byte) { return byte < '\t'; };
  if (std::ranges::any_of(text, is_binary)) return std::nullopt;
  return text;
}

void refuse_file(const InputFile& file) {
  const std::string& path = file.path();
  const std::string start = file.read_up_to(0, 32);
  if (has_image_extension(path) ||
      image_format(Bytes(start.begin(), start.end())) != ImageFormat::other) {
    throw InputError(path, "names one image; give a folder that has a folder for each class");
  }
  if (start.empty()) throw InputError(path, "is empty");
  if (const auto cause = describe_binary_file(path, start)) throw InputError(path, *cause);
  if (const auto text = start_of_text(file))
    throw InputError(path, describe_text_file(path, *text));
  throw InputError(path, fmt::format("is in no known format; it starts with {}. {}",
                                     quoted_excerpt(start.substr(0, 16)), known_files));
}

void refuse_folder(const fs::path& folder) {
  const FolderListing listing = list_folder(folder);
  for (const std::string& name : listing.files) {
    if (name == "data_batch_1" || name == "meta") {
      throw InputError(folder, "holds CIFAR's Python version; download its binary version");
    }
    if (name == "movie_lines.txt") throw InputError(folder, for_dialogues);
    if (has_image_extension(name)) {
      throw InputError(folder,
                       "holds images, but no classes; put each class in a folder of its own, or "
                       "give a CSV file of their names and labels");
    }
  }
  std::vector<std::string> found;
  walk_files(folder, [&](const std::string& path) {
    found.push_back(path.substr((folder / "").string().size()));
    return found.size() < 3;
  });
  const auto is_text = [](const std::string& name) {
    return has_extension(name, ".txt") || has_extension(name, ".jsonl");
  };
  if (!found.empty() && std::ranges::all_of(found, is_text)) throw InputError(folder, for_text);
  throw InputError(
      folder,
      fmt::format("holds no data in a known format, {}; a folder needs a folder of {} images for "
                  "each class, train.csv or labels.csv, .rec files, .tar shards, CIFAR's .bin "
                  "files, or train-images-idx3-ubyte and train-labels-idx1-ubyte, gzipped or not",
                  found.empty() ? "and no files" : "but files such as " + describe_list(found),
                  image_format_names));
}

}  // namespace roundel::data
