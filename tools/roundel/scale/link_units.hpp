// Rates and latencies as people write them. Both throw InputError, naming `flag`.
#pragma once

#include <string>

namespace roundel::tool {

/// Bytes a second, from "1Gbit/s", "25 Gbps" or "10GB/s".
double parse_rate(const std::string& flag, const std::string& text);
/// Milliseconds, from "50us" or "0.2 ms".
double parse_latency(const std::string& flag, const std::string& text);

}  // namespace roundel::tool
