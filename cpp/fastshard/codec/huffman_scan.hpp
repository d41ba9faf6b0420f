// The coefficients of a baseline JPEG without restart markers.
//
// Everything above a crop's last row has to be parsed, and that is three quarters of libjpeg's time. This
// passes over blocks several symbols at a time, and decodes the others without a branch for each. It takes
// only clean data: where it gives up, libjpeg decides.
#pragma once

#include <array>
#include <vector>

#include "fastshard/codec/scratch.hpp"

namespace fastshard::codec {

class HuffmanScan {
 public:
  // As in the file: how many codes have each length from 1 to 16, and their symbols.
  struct Code {
    std::array<std::uint8_t, 16> counts = {};
    std::array<std::uint8_t, 256> symbols = {};

    bool operator==(const Code&) const = default;
  };
  // Of an MCU. Its codes are among those that were set, from 0 to 3.
  struct Block {
    int component;
    int dc;
    int ac;
  };
  using Coefficients = std::int16_t[64];

  // libjpeg must have accepted it.
  void set_code(bool is_ac, int number, const Code& code);
  // `rest` begins with the scan. Returns where its closing marker lies.
  std::size_t start(Bytes rest, std::span<const Block> blocks);
  // These two take one MCU, and return false if it is not clean. The blocks must hold zeros.
  bool skip();
  bool decode(Coefficients* const* blocks);
  bool is_used_up() const;
  void trim() { plain_.trim(); }

 private:
  static constexpr int window_bits = 11;

  // What the next bits hold. `bits` is 0 if the first code is longer than the window.
  struct Step {
    std::uint8_t bits;     // Codes and their values together.
    std::uint8_t advance;  // In coefficients, plus `end_of_block` if the last code is that.
    std::uint8_t code_bits;
    std::uint8_t value_bits;
  };
  struct Table {
    Step long_step(std::uint64_t bits) const;

    Code code;
    bool is_ac = false;
    std::array<Step, 1 << window_bits> one = {};
    std::array<std::array<std::uint8_t, 2>, 1 << window_bits> several = {};  // Only `bits` and `advance`.
  };
  struct Reader;

  template <bool keeps>
  bool read_mcu(Coefficients* const* blocks);

  std::array<Table, 8> tables_;
  std::vector<Block> blocks_;
  std::array<std::uint32_t, 4> last_dc_ = {};
  Scratch plain_;  // The scan without its escapes.
  const std::byte* first_ = nullptr;
  std::int64_t position_ = 0;  // These two in bits.
  std::int64_t end_ = 0;
};

}  // namespace fastshard::codec
