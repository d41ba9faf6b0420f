#pragma once

#include <cstdint>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace fastshard {

// A file's bytes are not what its format allows. Bad arguments throw std::invalid_argument.
class FormatError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Reading failed. `code` is an errno value.
class IoError : public std::runtime_error {
 public:
  IoError(int code, const std::string& message) : std::runtime_error(message), code_(code) {}
  int code() const { return code_; }

 private:
  int code_;
};

using Shape = std::vector<std::int64_t>;

namespace detail {

inline std::string to_text(std::string_view text) { return std::string(text); }

template <class T>
  requires std::is_arithmetic_v<T>
std::string to_text(T value) {
  if constexpr (std::is_same_v<T, char>) {
    return std::string(1, value);
  } else {
    return std::to_string(value);
  }
}

inline std::string to_text(const Shape& shape) {
  std::string text = "(";
  for (const std::int64_t extent : shape) text += (text.size() > 1 ? ", " : "") + std::to_string(extent);
  return text + (shape.size() == 1 ? ",)" : ")");
}

}  // namespace detail

// Joins the parts of a message. Streams are avoided: they clash between two copies of libstdc++.
template <class... Parts>
std::string concat(const Parts&... parts) {
  return (detail::to_text(parts) + ...);
}

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw std::invalid_argument(concat(parts...));
}

inline std::string format_bytes(std::int64_t bytes) {
  if (bytes < 1024) return concat(bytes, " B");
  auto value = static_cast<double>(bytes) / 1024;
  const char* unit = "KMGTPE";
  for (; value >= 1024; ++unit) value /= 1024;
  const auto tenths = static_cast<std::int64_t>(value * 10 + 0.5);  // NOLINT(bugprone-incorrect-roundings)
  return concat(tenths / 10, '.', tenths % 10, ' ', *unit, "iB");
}

}  // namespace fastshard
