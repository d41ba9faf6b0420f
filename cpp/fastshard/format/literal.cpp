#include "fastshard/format/literal.hpp"

#include <charconv>

#include "fastshard/base/errors.hpp"

namespace fastshard::detail {
namespace {

void append_utf8(std::string& text, std::uint32_t code) {
  if (code < 0x80) {
    text += static_cast<char>(code);
    return;
  }
  const int following = code < 0x800 ? 1 : (code < 0x10000 ? 2 : 3);
  text += static_cast<char>((0xFF80U >> following) | (code >> (6 * following)));
  for (int i = following - 1; i >= 0; --i) text += static_cast<char>(0x80 | ((code >> (6 * i)) & 0x3F));
}

class Parser {
 public:
  Parser(std::string_view text, bool utf8) : text_(text), utf8_(utf8) {}

  Literal whole() {
    Literal result = value(0);
    skip_space();
    if (at_ != text_.size()) fail("the end of the header");
    return result;
  }

 private:
  using Kind = Literal::Kind;

  [[noreturn]] void fail(std::string_view expected) const {
    throw FormatError(concat("its header is malformed at character ", at_, ": expected ", expected,
                             ". Save the file again with numpy.save"));
  }

  void skip_space() { at_ = std::min(text_.find_first_not_of(" \t\r\n", at_), text_.size()); }

  bool take(std::string_view token) {
    if (!text_.substr(at_).starts_with(token)) return false;
    at_ += token.size();
    return true;
  }

  Literal value(int depth) {
    if (depth > max_literal_depth) fail(concat("at most ", max_literal_depth, " levels of nesting"));
    skip_space();
    if (take("(")) return sequence(Kind::tuple, ")", depth);
    if (take("[")) return sequence(Kind::list, "]", depth);
    if (take("{")) return sequence(Kind::dict, "}", depth);
    if (take("True")) return {Kind::boolean, 1, {}, {}};
    if (take("False")) return {Kind::boolean, 0, {}, {}};
    if (take("'") || take("\"") || take("u'") || take("u\"")) return string(text_[at_ - 1]);
    Literal result;
    const auto [end, error] = std::from_chars(text_.data() + at_, text_.data() + text_.size(), result.number);
    if (error == std::errc::result_out_of_range) fail("a smaller number; this one is too large");
    if (error != std::errc()) fail("a number, string, tuple or list");
    at_ = end - text_.data();
    take("L");  // Python 2's long.
    return result;
  }

  Literal sequence(Kind kind, std::string_view close, int depth) {
    Literal result{kind, 0, {}, {}};
    bool comma = true;
    for (skip_space(); !take(close); skip_space()) {
      if (!comma) fail(concat("',' or '", close, "'"));
      result.items.push_back(value(depth + 1));
      skip_space();
      if (kind == Kind::dict) {
        if (!take(":")) fail("':'");
        result.items.push_back(value(depth + 1));
        skip_space();
      }
      comma = take(",");
    }
    const bool only_brackets = kind == Kind::tuple && result.items.size() == 1 && !comma;
    return only_brackets ? std::move(result.items[0]) : std::move(result);
  }

  Literal string(char quote) {
    Literal result{Kind::string, 0, {}, {}};
    while (at_ < text_.size() && text_[at_] != quote) {
      const char next = text_[at_++];
      if (next == '\\') {
        append_utf8(result.text, escape());
      } else if (utf8_) {
        result.text += next;
      } else {
        append_utf8(result.text, static_cast<unsigned char>(next));
      }
    }
    if (!take({&quote, 1})) fail("a closing quote");
    return result;
  }

  std::uint32_t escape() {
    constexpr std::string_view letters = "\\'\"nrt";
    constexpr std::string_view meanings = "\\'\"\n\r\t";
    for (std::size_t i = 0; i < letters.size(); ++i) {
      if (take(letters.substr(i, 1))) return static_cast<unsigned char>(meanings[i]);
    }
    std::size_t digits = 0;
    if (take("x")) digits = 2;
    if (digits == 0 && take("u")) digits = 4;
    if (digits == 0 && take("U")) digits = 8;
    const std::string_view hex = text_.substr(at_, digits);
    std::uint32_t code = 0;
    const auto [end, error] = std::from_chars(hex.data(), hex.data() + hex.size(), code, 16);
    if (error != std::errc() || end != hex.data() + digits || code > 0x10FFFF) fail("a valid escape");
    at_ += digits;
    return code;
  }

  std::string_view text_;
  bool utf8_;
  std::size_t at_ = 0;
};

}  // namespace

Literal parse_literal(std::string_view text, bool utf8) { return Parser(text, utf8).whole(); }

}  // namespace fastshard::detail
