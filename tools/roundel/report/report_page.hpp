// The HTML of `roundel report`: one page that needs no script and no other file.
#pragma once

#include <string>
#include <vector>

#include "roundel/common/run_record.hpp"

namespace roundel::tool {

/// Of one run, or of two that are compared.
std::string report_page(const std::vector<RunRecord>& runs);

}  // namespace roundel::tool
