// The format: a line with the version, a line with the question, numbers, and the FNV-1a digest of all that
// in 8 little-endian bytes. The numbers are LEB128: the count of scenes, for each its count of sets, for each
// its count of runs, and for each the zigzag distance from the last start, the length, and the extra weight.
// For sequences they are the count, and each one's length.

#include "fastshard/patches/index.hpp"

#include "fastshard/files/scan.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {
namespace {

constexpr std::size_t digest_bytes = 8;
constexpr std::uint64_t largest = std::uint64_t{1} << 61;

std::string heading(std::string_view question) {
  return concat("fastshard places ", place_index_version, '\n', question, '\n');
}

std::string digest_text(std::string_view bytes) {
  std::string text;
  for (std::uint64_t digest = digest_of(bytes); text.size() < digest_bytes; digest >>= 8)
    text += static_cast<char>(digest);
  return text;
}

void put(std::string& bytes, std::uint64_t number) {
  for (; number >= 128; number >>= 7) bytes += static_cast<char>(number | 128);
  bytes += static_cast<char>(number);
}

void put(std::string& bytes, const PlaceSet& set) {
  put(bytes, set.runs().size());
  PlaceSet::Run last{};
  for (const PlaceSet::Run& run : set.runs()) {
    const std::int64_t distance = run.start - last.start;
    put(bytes, distance < 0 ? -2 * distance - 1 : 2 * distance);
    put(bytes, run.length);
    put(bytes, run.end_rank - last.end_rank - run.length);
    last = run;
  }
}

class Parser {
 public:
  explicit Parser(std::string_view bytes) : bytes_(bytes) {}

  std::vector<std::int64_t> starts() {
    std::vector<std::int64_t> found(count() + 1);
    for (std::size_t i = 1; i < found.size(); ++i)
      require(static_cast<std::uint64_t>(found[i] = found[i - 1] + number()) <= largest);
    require(bytes_.empty());
    return found;
  }

  PlaceIndex index() {
    PlaceIndex index(count());
    for (ScenePlaces& scene : index) {
      const std::int64_t sets = count();
      scene.allowed = set();
      for (std::int64_t i = 1; i < sets; ++i) require(scene.focus.emplace_back(set()).size() > 0);
    }
    require(bytes_.empty());
    return index;
  }

 private:
  static void require(bool condition) {
    if (!condition) throw FormatError("The index is damaged.");
  }

  std::int64_t number() {
    std::uint64_t number = 0;
    for (int shift = 0;; shift += 7) {
      require(!bytes_.empty() && shift < 63);
      const auto byte = static_cast<std::uint8_t>(bytes_.front());
      bytes_.remove_prefix(1);
      number |= std::uint64_t{byte & 127U} << shift;
      if (byte < 128) break;
    }
    require(number <= largest);
    return static_cast<std::int64_t>(number);
  }

  // Each item takes at least a byte.
  std::int64_t count() {
    const std::int64_t items = number();
    require(items <= std::ssize(bytes_));
    return items;
  }

  PlaceSet set() {
    std::vector<PlaceSet::Run> runs(count());
    PlaceSet::Run last{};
    for (PlaceSet::Run& run : runs) {
      const std::int64_t zigzag = number();
      run.start = last.start + (zigzag % 2 == 0 ? zigzag / 2 : -zigzag / 2 - 1);
      run.length = number();
      run.end_rank = last.end_rank + run.length + number();
      require(run.length > 0 && static_cast<std::uint64_t>(run.start) <= largest &&
              static_cast<std::uint64_t>(run.end_rank) <= largest);
      last = run;
    }
    return PlaceSet(std::move(runs));
  }

  std::string_view bytes_;
};

template <class Found>
std::optional<Found> parse(std::string_view bytes, std::string_view question, Found (Parser::*what)()) {
  const std::string expected = heading(question);
  if (bytes.size() < expected.size() + digest_bytes || !bytes.starts_with(expected)) return std::nullopt;
  const std::string_view checked = bytes.substr(0, bytes.size() - digest_bytes);
  if (!bytes.ends_with(digest_text(checked))) return std::nullopt;
  try {
    return (Parser(checked.substr(expected.size())).*what)();
  } catch (const FormatError&) {
    return std::nullopt;
  }
}

std::uint64_t add_to_digest(std::uint64_t digest, const PlaceSet& set) {
  for (const PlaceSet::Run& run : set.runs())
    digest = derive_key(derive_key(derive_key(digest, run.start), run.length), run.end_rank);
  return derive_key(digest, set.runs().size());
}

}  // namespace

std::string encode_index(const PlaceIndex& index, std::string_view question) {
  std::string bytes = heading(question);
  put(bytes, index.size());
  for (const ScenePlaces& scene : index) {
    put(bytes, 1 + scene.focus.size());
    put(bytes, scene.allowed);
    for (const PlaceSet& set : scene.focus) put(bytes, set);
  }
  bytes += digest_text(bytes);
  return bytes;
}

std::optional<PlaceIndex> decode_index(std::string_view bytes, std::string_view question) {
  return parse(bytes, question, &Parser::index);
}

std::string encode_index(const Starts& starts, std::string_view question) {
  std::string bytes = heading(question);
  put(bytes, starts.size() - 1);
  for (std::size_t i = 1; i < starts.size(); ++i) put(bytes, starts[i] - starts[i - 1]);
  bytes += digest_text(bytes);
  return bytes;
}

std::optional<Starts> decode_starts(std::string_view bytes, std::string_view question) {
  return parse(bytes, question, &Parser::starts);
}

std::uint64_t fingerprint_of(const PlaceIndex& index) {
  std::uint64_t digest = 0;
  for (const ScenePlaces& scene : index) {
    digest = add_to_digest(digest, scene.allowed);
    for (const PlaceSet& set : scene.focus) digest = add_to_digest(digest, set);
  }
  return digest;
}

}  // namespace fastshard
