#include "fastshard/cpu/conversion.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

#include "fastshard/cpu/integer_kernels.hpp"
#include "fastshard/kernels/value_kernels.hpp"

namespace fastshard {
namespace {

using Kind = Values::Kind;

constexpr std::int64_t max_run_elements = 512;
constexpr double no_fill = std::numeric_limits<double>::quiet_NaN();

DType unsigned_of_size(std::int64_t size) {
  constexpr DType types[] = {DType::uint8, DType::uint16, DType::uint32, DType::uint64};
  return types[std::countr_zero(static_cast<std::uint64_t>(size))];
}

std::int64_t saturated(double value) {
  if (value >= 0x1p63) return std::numeric_limits<std::int64_t>::max();
  return static_cast<std::int64_t>(std::max(value, -0x1p63));
}

// Whether any byte is normalised to a float halfway between two bfloat16.
bool has_bfloat16_ties(const std::vector<std::byte>& parameters) {
  std::array<float, 3> entries{};  // Mean, scale and fill.
  for (std::size_t at = 0; at < parameters.size(); at += sizeof entries) {
    std::memcpy(entries.data(), &parameters[at], sizeof entries);
    for (int byte = 0; byte < 256; ++byte) {
      const float value = (static_cast<float>(byte) - entries[0]) * entries[1];
      if ((std::bit_cast<std::uint32_t>(value) & 0xFFFF) == 0x8000) return true;
    }
  }
  return false;
}

// One channel's parameters, as the op's kernel takes them.
std::vector<double> entries_of(const Values::Op& op, const Scaling& each) {
  if (op.kind == Kind::negate) return {each.mean, each.scale, each.saturates ? 0 : no_fill};
  if (op.kind != Kind::transform) return {each.mean, each.scale, each.fill.value_or(no_fill)};
  std::vector<double> entries{each.mean,
                              each.scale,
                              each.fill.value_or(no_fill),
                              each.low,
                              each.high,
                              op.rules.log == Log::db ? 10 / std::numbers::ln10 : 1,
                              static_cast<double>(op.rules.nodata.size())};
  entries.insert(entries.end(), op.rules.nodata.begin(), op.rules.nodata.end());
  return entries;
}

}  // namespace

Conversion::Conversion(const Values& values, const Kernels& kernels, const Shape& column_channels)
    : from_(values.from), to_(values.to()), per_column_(!column_channels.empty()) {
  for (const Values::Op& op : values.ops) {
    const bool by_column = per_column_ && op.channels.size() > 1;
    Call& call = calls_.emplace_back(call_for(op, by_column, kernels));
    if (op.kind >= Kind::negate) tabulate(call, op, by_column ? column_channels : Shape{});
  }
}

Conversion::Call Conversion::call_for(const Values::Op& op, bool by_column, const Kernels& kernels) {
  const auto plain = [&](ConvertKernel kernel) { return Call{kernel, size_of(op.from), size_of(op.to)}; };
  const bool fills =
      std::ranges::any_of(op.channels, [](const Scaling& each) { return each.fill.has_value(); });
  switch (op.kind) {
    case Kind::copy:
      return {kernels.copy, 1, size_of(op.to), size_of(op.to)};
    case Kind::truth:
      return plain(kernels.wrap(DType::uint8, DType::boolean));
    case Kind::round:
      return plain(value_kernels(kernels).round);
    case Kind::wrap:
      return plain(kernels.wrap(op.from, op.to));
    case Kind::negate:
      return plain(find_integer_vectors(op.from, op.to));
    case Kind::normalise:
      return {kernels.normalise(real_part(op.from), real_part(op.to), by_column, fills),
              size_of(real_part(op.from)), size_of(op.to), is_complex(op.from) ? 2 : 1};
    case Kind::saturate:
      return {.kernel = kernels.saturate(op.to),
              .column_stride = size_of(op.from),
              .to_size = size_of(op.to),
              .to_double = kernels.normalise(op.from, DType::float64, by_column, fills),
              .nan_error = op.rules.nan_error};
    case Kind::map_labels:
      labels_ = std::make_shared<LabelMap>(op.rules, op.from == DType::uint64);
      return plain(LabelMap::kernel(
          op.to, op.rules.nodata.empty() && std::ranges::none_of(op.channels, &Scaling::clips)));
    default:
      const LogKind log = op.rules.log == Log::symmetric ? LogKind::symmetric : LogKind::plain;
      return plain(value_kernels(kernels).transform(op.to, op.rules.log == Log::none ? LogKind::none : log,
                                                    by_column));
  }
}

void Conversion::tabulate(Call& call, const Values::Op& op, const Shape& column_channels) const {
  const bool by_column = !column_channels.empty();
  const std::int64_t places = by_column ? std::ssize(column_channels) : std::ssize(op.channels);
  const std::int64_t size = op.working == DType::float32 ? 4 : 8;
  if (by_column) call.spacing = places + 2 * cache_line;
  const auto put = [&](std::int64_t place, const auto& entries) {
    const std::int64_t step = by_column ? size : std::ssize(entries) * size;  // From place to place.
    call.parameters.resize(entries.size() * (by_column ? call.spacing : places) * size);
    if (places > 1) (by_column ? call.column_bytes : call.channel_bytes) = step;
    for (std::int64_t i = 0; i < std::ssize(entries); ++i) {
      const auto narrow = static_cast<float>(entries[i]);
      std::memcpy(&call.parameters[place * step + i * call.spacing * size],
                  size == 4 ? static_cast<const void*>(&narrow) : &entries[i], size);
    }
  };
  for (std::int64_t place = 0; place < places; ++place) {
    const Scaling& each = op.channels[by_column ? column_channels[place] : place];
    op.kind == Kind::map_labels ? put(place, labels_->parameters(saturated(each.fill.value_or(0)),
                                                                 saturated(each.low), saturated(each.high)))
                                : put(place, entries_of(op, each));
  }
}

void Conversion::run(const std::byte* source, std::int64_t count, std::byte* target) const {
  Lookahead nothing;
  ConvertArgs args{source, 0, 0, target, 1, count, nullptr, 1, nullptr, nullptr, &nothing};
  run(args, 0);
}

std::int64_t Conversion::table_bytes() const {
  std::int64_t bytes = labels_ ? labels_->table_bytes() : 0;
  for (const Call& call : calls_) bytes += sizeof call + call.parameters.size();
  return bytes;
}

bool Conversion::follow(std::int64_t stride, const Kernels& kernels) {
  Call& call = calls_[0];
  if (calls_.size() > 1 || labels_ || per_column_ || call.to_double != nullptr || is_complex(from_))
    return false;
  ConvertKernel kernel = nullptr;
  if (stride == -size_of(from_)) {
    const DType bits = unsigned_of_size(size_of(from_));
    kernel = call.kernel == kernels.copy ? kernels.wrap(bits, bits) : call.kernel;
  } else if (from_ == DType::uint8 && std::abs(stride) >= 3 && std::abs(stride) <= 5) {
    kernel = kernels.deinterleave(to_, stride, to_ == DType::bfloat16 && has_bfloat16_ties(call.parameters));
  }
  if (kernel == nullptr) return false;
  call.kernel = kernel;
  call.column_stride = stride;
  call.units = 1;
  return true;
}

bool Conversion::follow_turned(std::int64_t stride, const Kernels& kernels) {
  Call& call = calls_[0];
  if (calls_.size() > 1 || size_of(from_) != 4) return false;
  ConvertKernel kernel = kernels.turn(call.kernel);
  if (kernel == nullptr) kernel = value_kernels(kernels).turn(call.kernel);
  if (kernel == nullptr) return false;
  call.kernel = kernel;
  call.column_stride = stride;
  call.units = 1;
  return true;
}

void Conversion::run_chain(const ConvertArgs& args, std::int64_t channel) const {
  alignas(cache_line) std::byte between[2][max_run_elements * sizeof(double)];
  Lookahead nothing;
  const std::int64_t most_rows =
      std::max<std::int64_t>(1, max_run_elements / std::max<std::int64_t>(args.columns, 1));
  for (std::int64_t row = 0; row < args.rows; row += most_rows) {
    for (std::int64_t column = 0; column < args.columns; column += max_run_elements) {
      std::int64_t rows = std::min(most_rows, args.rows - row);
      std::int64_t columns = std::min(max_run_elements, args.columns - column);
      const std::byte* source = args.source + row * args.row_stride + column * calls_[0].column_stride;
      std::int64_t row_stride = args.row_stride;
      for (std::size_t i = 0; i < calls_.size(); ++i) {
        const Call& call = calls_[i];
        ConvertArgs step{source,  row_stride, 0,       between[i % 2], rows,    columns,
                         nullptr, 1,          nullptr, nullptr,        &nothing};
        if (i + 1 == calls_.size()) {
          step.target = args.target + (row * args.columns + column) * call.to_size;
          step.seam = args.seam;
          step.lookahead = args.lookahead;
        }
        call.run(step, channel, column);
        if (!per_column_) columns *= std::exchange(rows, 1);
        source = between[i % 2];
        row_stride = columns * call.to_size;
      }
    }
  }
}

}  // namespace fastshard
