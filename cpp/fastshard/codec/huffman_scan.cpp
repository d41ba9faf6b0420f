#include "fastshard/codec/huffman_scan.hpp"

#include <algorithm>

#include "fastshard/codec/decoders.hpp"

namespace fastshard::codec {
namespace {

constexpr int end_of_block = 128;
constexpr std::size_t longest_mcu_bytes = 10 * 64 * 4 + 16;

constexpr auto zigzag = [] {
  std::array<std::uint8_t, 64> order{};
  for (int diagonal = 0, at = 0; diagonal < 15; ++diagonal) {
    for (int i = std::max(diagonal - 7, 0); i <= std::min(diagonal, 7); ++i)
      order[at++] = diagonal % 2 == 1 ? 8 * i + diagonal - i : 8 * (diagonal - i) + i;
  }
  return order;
}();

// Calls visit(length, code, symbol) for each code, in rising order, while it returns true.
template <class Visit>
void for_each_code(const HuffmanScan::Code& code, const Visit& visit) {
  for (std::uint32_t length = 1, next = 0, at = 0; length <= 16; ++length, next <<= 1) {
    for (int i = 0; i < code.counts[length - 1]; ++i) {
      if (!visit(static_cast<int>(length), next++, code.symbols[at++])) return;
    }
  }
}

template <class Step>
Step step_of(int length, int symbol, bool is_ac) {
  const int value_bits = symbol & 15;
  const int advance = !is_ac ? 0 : (value_bits > 0 || symbol == 0xF0 ? (symbol >> 4) + 1 : end_of_block);
  return {static_cast<std::uint8_t>(length + value_bits), static_cast<std::uint8_t>(advance),
          static_cast<std::uint8_t>(length), static_cast<std::uint8_t>(value_bits)};
}

}  // namespace

// Holds at least 56 bits after `refill`, and a step takes at most 31. So the next step can be looked up while
// the refill is under way.
struct HuffmanScan::Reader {
  Reader(const std::byte* first, std::int64_t position) : next(first + position / 8) {
    refill();
    drop(position % 8);
  }
  void refill() {
    bits |= __builtin_bswap64(little_endian<std::uint64_t>(next)) >> count;
    next += (63 - count) / 8;
    count |= 56;
  }
  void drop(std::uint64_t taken) {
    bits <<= taken;
    count -= taken;
  }
  std::size_t window() const { return bits >> (64 - window_bits); }
  // A value whose first bit is 0 is negative.
  std::int32_t value(Step step) const {
    const std::uint64_t own = bits << step.code_bits;
    const auto negative = static_cast<std::int32_t>(static_cast<std::int64_t>(~own) >> 63);
    return static_cast<std::int32_t>(own >> 1 >> (63 - step.value_bits)) -
           (negative & ((1 << step.value_bits) - 1));
  }
  [[gnu::always_inline]] Step step(const Table& table) {
    Step found = table.one[window()];
    refill();
    if (found.bits == 0) [[unlikely]]
      found = table.long_step(bits);
    return found;
  }

  const std::byte* next;
  std::uint64_t bits = 0;
  std::uint64_t count = 0;
};

// For no code at all, it goes beyond any block.
HuffmanScan::Step HuffmanScan::Table::long_step(std::uint64_t bits) const {
  for (std::uint64_t length = 1, first = 0, at = 0; length <= 16; ++length) {
    const std::uint64_t count = code.counts[length - 1];
    if (const std::uint64_t among = (bits >> (64 - length)) - first; among < count)
      return step_of<Step>(static_cast<int>(length), code.symbols[at + among], is_ac);
    at += count;
    first = (first + count) << 1;
  }
  return {0, 64, 0, 0};
}

void HuffmanScan::set_code(bool is_ac, int number, const Code& code) {
  Table& table = tables_[(is_ac ? 4 : 0) + number];
  if (table.code == code && table.is_ac == is_ac) return;  // Most files have the standard's.
  table.code = code;
  table.is_ac = is_ac;
  table.one = {};
  for_each_code(code, [&](int length, std::uint32_t bits, int symbol) {
    if (length > window_bits) return false;
    std::fill_n(&table.one[bits << (window_bits - length)], 1 << (window_bits - length),
                step_of<Step>(length, symbol, is_ac));
    return true;
  });
  for (std::size_t window = 0; is_ac && window < table.one.size(); ++window) {
    int bits = 0;
    int advance = 0;
    while (bits < window_bits && advance < 64) {
      const Step step = table.one[(window << bits) % table.one.size()];
      if (step.bits == 0 || bits + step.code_bits > window_bits) break;
      bits += step.bits;
      advance += step.advance;
    }
    table.several[window] = {static_cast<std::uint8_t>(bits),
                             static_cast<std::uint8_t>(bits > 0 ? advance : 64)};
  }
}

std::size_t HuffmanScan::start(Bytes rest, std::span<const Block> blocks) {
  blocks_.assign(blocks.begin(), blocks.end());
  last_dc_ = {};
  std::byte* const first = plain_.get(rest.size() + longest_mcu_bytes).data();
  std::byte* out = first;
  std::size_t at = 0;
  while (at < rest.size()) {
    const auto* escape = static_cast<const std::byte*>(std::memchr(&rest[at], 0xFF, rest.size() - at));
    const std::size_t run = escape != nullptr ? escape - &rest[at] : rest.size() - at;
    std::memcpy(out, &rest[at], run);
    out += run;
    at += run;
    if (at + 1 >= rest.size() || rest[at + 1] != std::byte{0}) break;
    *out++ = std::byte{0xFF};
    at += 2;
  }
  std::memset(out, 0, longest_mcu_bytes);
  first_ = first;
  position_ = 0;
  end_ = 8 * (out - first);
  return at;
}

template <bool keeps>
bool HuffmanScan::read_mcu(Coefficients* const* blocks) {
  Reader reader(first_, position_);
  for (const auto [component, dc, ac] : blocks_) {
    const Step first = reader.step(tables_[dc]);
    if (first.advance != 0) return false;
    last_dc_[component] += static_cast<std::uint32_t>(reader.value(first));
    reader.drop(first.bits);
    std::int16_t* const values = keeps ? **blocks++ : nullptr;
    if constexpr (keeps) values[0] = static_cast<std::int16_t>(last_dc_[component]);
    const Table& table = tables_[4 + ac];
    int last = 0;
    while (!keeps) {
      const auto [bits, advance] = table.several[reader.window()];
      if (last + advance % end_of_block >= 63) break;  // The block may end among them.
      reader.refill();
      reader.drop(bits);
      last += advance;
      if (last >= end_of_block) break;
    }
    while (last < 63) {
      const Step step = reader.step(table);
      last += step.advance;
      if (keeps && last <= 63) values[zigzag[last]] = static_cast<std::int16_t>(reader.value(step));
      reader.drop(step.bits);
    }
    if (last > 63 && last < end_of_block) return false;
  }
  position_ = 8 * (reader.next - first_) - static_cast<std::int64_t>(reader.count);
  return position_ <= end_;
}

bool HuffmanScan::skip() { return read_mcu<false>(nullptr); }
bool HuffmanScan::decode(Coefficients* const* blocks) { return read_mcu<true>(blocks); }
bool HuffmanScan::is_used_up() const { return end_ - position_ < 8; }

}  // namespace fastshard::codec
