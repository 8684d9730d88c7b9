#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

// Quantities as people read them.
namespace stagecraft {

std::string format_bytes(std::int64_t bytes);  // "1.42 GiB"
// Rounded up, so that a size that is suggested to the user is enough when it is typed back.
std::string format_bytes_up(std::int64_t bytes);
std::string format_count(double count);       // "124M"
std::string format_seconds(double seconds);   // "38.2 ms", "4m05s"
std::string format_lifespan(double seconds);  // "11.5 days", "2.7 years"

// A bar, the bytes done, their rate and the time left. With no total, only the bytes and the rate.
std::string format_progress(std::int64_t bytes, std::optional<std::int64_t> total, double seconds);

// Reads "1500000", "1.5e6", "1.5 MB" or "2GiB". Returns nothing if the text is not a size.
std::optional<std::int64_t> parse_bytes(std::string_view text);

}  // namespace stagecraft
