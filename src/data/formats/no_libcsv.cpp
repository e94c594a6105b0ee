// Takes the place of csv_parser.cpp in a build without libcsv.
#include "data/formats/csv_parser.hpp"
#include "roundel/train/input_error.hpp"

namespace roundel::data {

CsvRow take_csv_row(std::string_view& /*text*/, char /*separator*/) {
  throw InputError("CSV files",
                   "this build cannot read them, because libcsv was not found. Install it and "
                   "build again, as docs/install.md says");
}

}  // namespace roundel::data
