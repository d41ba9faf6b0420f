#include "fastshard/cpu/conversion.hpp"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>
#include <utility>

#include "fastshard/cpu/integer_vectors.hpp"
#include "fastshard/cpu/label_map.hpp"
#include "fastshard/kernels/value_kernels.hpp"

namespace fastshard {
namespace {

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

}  // namespace

// Each step adds the ops from `type` on, and leaves there what they give.
struct Conversion::Builder {
  Op& add(ConvertKernel kernel, DType to) {
    Op& op = conversion.ops_.emplace_back(Op{kernel, size_of(type), size_of(to)});
    type = to;
    return op;
  }

  // `entries` gives a channel's parameters.
  template <class Number, class Entries>
  void tabulate(Op& op, const std::vector<Scaling>& scaling, bool by_column, const Entries& entries) {
    const std::int64_t count = std::ssize(entries(scaling[0]));
    const std::int64_t places = by_column ? std::ssize(column_channels) : std::ssize(scaling);
    if (by_column) op.spacing = places + 2 * cache_line;
    op.column_bytes = by_column ? sizeof(Number) : 0;
    op.channel_bytes = !by_column && places > 1 ? count * sizeof(Number) : 0;
    op.parameters.resize(count * (by_column ? op.spacing : places) * sizeof(Number));
    for (std::int64_t place = 0; place < places; ++place) {
      std::int64_t at = by_column ? place : place * count;
      for (const auto entry : entries(scaling[by_column ? column_channels[place] : place])) {
        const auto number = static_cast<Number>(entry);
        std::memcpy(&op.parameters[at * sizeof number], &number, sizeof number);
        at += op.spacing;
      }
    }
  }

  void normalise(DType to, const std::vector<Scaling>& scaling) {
    const DType from = type;
    const bool plain = std::ranges::count(scaling, Scaling{}) == std::ssize(scaling);
    const bool by_column = conversion.per_column_ && !plain;
    const bool fills =
        std::ranges::any_of(scaling, [](const Scaling& each) { return each.fill.has_value(); });
    const bool saturates = std::ranges::any_of(scaling, &Scaling::saturates);
    Op& op = add(nullptr, to);
    if (saturates) {
      op.kernel = find_integer_vectors(from, to);
    } else if (plain && from == to) {
      op = {kernels.copy, 1, size_of(to), size_of(to)};
      return;
    } else if (plain && is_integral(from) && is_integral(to)) {
      op.kernel = kernels.wrap(from, to);
      return;
    } else if (is_integral(to)) {
      op.kernel = kernels.saturate(to);
      op.to_double = kernels.normalise(from, DType::float64, by_column, fills);
    } else {
      op.units = is_complex(from) ? 2 : 1;
      op.column_stride /= op.units;
      op.kernel = kernels.normalise(real_part(from), real_part(to), by_column, fills);
    }
    const auto entries = [](const Scaling& each) {
      return std::array{each.mean, each.scale, each.fill.value_or(each.saturates ? 0 : no_fill)};
    };
    const bool in_double =
        is_integral(to) || needs_double(real_part(from)) || real_part(to) == DType::float64;
    in_double ? tabulate<double>(op, scaling, by_column, entries)
              : tabulate<float>(op, scaling, by_column, entries);
  }

  void cast(DType to) {
    if (type != to) normalise(to, {Scaling{}});
  }

  // nodata, remap and, if `to` is int64, fill and clip too.
  void map_labels(DType to, const std::vector<Scaling>& scaling, const ValueRules& rules) {
    const auto& labels = conversion.labels_ = std::make_shared<LabelMap>(rules, type == DType::uint64);
    cast(type == DType::uint64 ? type : DType::int64);
    const bool only_remaps = rules.nodata.empty() && std::ranges::none_of(scaling, &Scaling::clips);
    tabulate<std::int64_t>(add(LabelMap::kernel(to, only_remaps), to), scaling, conversion.per_column_,
                           [&](const Scaling& each) {
                             return labels->parameters(saturated(each.fill.value_or(0)), saturated(each.low),
                                                       saturated(each.high));
                           });
  }

  void transform(DType real, const std::vector<Scaling>& scaling, const ValueRules& rules) {
    cast(real);
    const LogKind log = rules.log == Log::none
                            ? LogKind::none
                            : (rules.log == Log::symmetric ? LogKind::symmetric : LogKind::plain);
    Op& op = add(value_kernels(kernels).transform(real, log, conversion.per_column_), real);
    const auto entries = [&](const Scaling& each) {
      std::vector<double> table{each.mean,
                                each.scale,
                                each.fill.value_or(no_fill),
                                each.low,
                                each.high,
                                rules.log == Log::db ? 10 / std::numbers::ln10 : 1,
                                static_cast<double>(rules.nodata.size())};
      table.insert(table.end(), rules.nodata.begin(), rules.nodata.end());
      return table;
    };
    real == DType::float64 ? tabulate<double>(op, scaling, conversion.per_column_, entries)
                           : tabulate<float>(op, scaling, conversion.per_column_, entries);
  }

  void transform_and_cast(DType to, std::vector<Scaling> scaling, ValueRules rules) {
    const bool unscaled = std::ranges::all_of(
        scaling, [](const Scaling& each) { return each.mean == 0 && each.scale == 1 && !each.saturates; });
    if (is_integral(type) && is_integral(to) && unscaled) {
      map_labels(DType::int64, scaling, rules);
      return cast(to);
    }
    if (!rules.remap.empty()) {
      map_labels(DType::float64, scaling, rules);
      rules.nodata.clear();
      for (Scaling& each : scaling) {
        const auto found = each.fill ? rules.remap.find(saturated(*each.fill)) : rules.remap.end();
        if (found != rules.remap.end() && static_cast<double>(found->first) == each.fill)
          each.fill = found->second;
      }
    }
    transform(needs_double(type) || to == DType::float64 || is_integral(to) ? DType::float64 : DType::float32,
              scaling, rules);
    cast(to);
  }

  Conversion& conversion;
  const std::vector<std::int64_t>& column_channels;
  const Kernels& kernels;
  DType type;
};

Conversion::Conversion(DType from, DType to, const std::vector<Scaling>& scaling, const ValueRules& rules,
                       const std::vector<std::int64_t>& column_channels, const Kernels& kernels)
    : from_(from), to_(to), per_column_(!column_channels.empty()) {
  Builder builder{*this, column_channels, kernels, from};
  if (rules.round) builder.add(value_kernels(kernels).round, DType::int32);
  // Any byte but 0 is true, and Pillow's masks hold 255.
  if (from == DType::boolean) builder.add(kernels.wrap(DType::uint8, from), size_of(to) == 1 ? to : from);
  const bool transforms = !rules.nodata.empty() || !rules.remap.empty() || rules.log != Log::none ||
                          std::ranges::any_of(scaling, &Scaling::clips);
  const bool plain = std::ranges::count(scaling, Scaling{}) == std::ssize(scaling);
  if (transforms) {
    builder.transform_and_cast(to, scaling, rules);
  } else if (ops_.empty() || builder.type != to || !plain) {
    builder.normalise(to, scaling);
  }
  if (ops_.back().to_double != nullptr) ops_.back().nan_error = rules.nan_error;
}

std::int64_t Conversion::table_bytes() const {
  std::int64_t bytes = labels_ ? labels_->table_bytes() : 0;
  for (const Op& op : ops_) bytes += sizeof op + op.parameters.size();
  return bytes;
}

bool Conversion::follow(std::int64_t stride, const Kernels& kernels) {
  Op& op = ops_[0];
  if (ops_.size() > 1 || labels_ || per_column_ || op.to_double != nullptr || is_complex(from_)) return false;
  ConvertKernel kernel = nullptr;
  if (stride == -size_of(from_)) {
    const DType bits = unsigned_of_size(size_of(from_));
    kernel = op.kernel == kernels.copy ? kernels.wrap(bits, bits) : op.kernel;
  } else if (from_ == DType::uint8 && std::abs(stride) >= 3 && std::abs(stride) <= 5) {
    kernel = kernels.deinterleave(to_, stride, to_ == DType::bfloat16 && has_bfloat16_ties(op.parameters));
  }
  if (kernel == nullptr) return false;
  op.kernel = kernel;
  op.column_stride = stride;
  op.units = 1;
  return true;
}

bool Conversion::follow_turned(std::int64_t stride, const Kernels& kernels) {
  Op& op = ops_[0];
  if (ops_.size() > 1 || size_of(from_) != 4) return false;
  ConvertKernel kernel = kernels.turn(op.kernel);
  if (kernel == nullptr) kernel = value_kernels(kernels).turn(op.kernel);
  if (kernel == nullptr) return false;
  op.kernel = kernel;
  op.column_stride = stride;
  op.units = 1;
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
      const std::byte* source = args.source + row * args.row_stride + column * ops_[0].column_stride;
      std::int64_t row_stride = args.row_stride;
      for (std::size_t i = 0; i < ops_.size(); ++i) {
        const Op& op = ops_[i];
        ConvertArgs step{source,  row_stride, 0,       between[i % 2], rows,    columns,
                         nullptr, 1,          nullptr, nullptr,        &nothing};
        if (i + 1 == ops_.size()) {
          step.target = args.target + (row * args.columns + column) * op.to_size;
          step.seam = args.seam;
          step.lookahead = args.lookahead;
        }
        op.run(step, channel, column);
        if (!per_column_) columns *= std::exchange(rows, 1);
        source = between[i % 2];
        row_stride = columns * op.to_size;
      }
    }
  }
}

}  // namespace fastshard
