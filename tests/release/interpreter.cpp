// A back end that makes each element by itself, from recipes and jobs alone. It uses nothing of cpu/ or
// kernels/, so if it gives their bits, recipe/ says all that there is to say. It is slow, and throws nothing.
#include <bit>
#include <cmath>
#include <cstring>
#include <numbers>

#include "fastshard/base/portable_math.hpp"
#include "fastshard/recipe/backend.hpp"

namespace fastshard {
namespace {

using Element = std::array<std::byte, 16>;  // Of any type, as it lies in memory.
using Kind = Values::Kind;

template <class T>
Element element_of(T value) {
  Element element{};
  std::memcpy(element.data(), &value, sizeof value);
  return element;
}

template <class T>
T as(const Element& element) {
  T value;
  std::memcpy(&value, element.data(), sizeof value);
  return value;
}

std::int64_t whole_in(const Element& element, DType type) {
  const int spare = 64 - 8 * size_of(type);
  const std::uint64_t high = as<std::uint64_t>(element) << spare;
  if (type == DType::boolean) return high != 0 ? 1 : 0;
  return is_signed_integer(type) ? static_cast<std::int64_t>(high) >> spare
                                 : static_cast<std::int64_t>(high >> spare);
}

template <class Real>
Real real_in(const Element& element, DType type) {
  const std::uint32_t half = as<std::uint16_t>(element);
  const int exponent = static_cast<int>(half >> 10 & 31);
  if (type == DType::uint64) return static_cast<Real>(as<std::uint64_t>(element));
  if (is_integral(type)) return static_cast<Real>(whole_in(element, type));
  if (type == DType::float64) return static_cast<Real>(as<double>(element));
  if (type == DType::float32) return as<float>(element);
  if (type == DType::bfloat16) return std::bit_cast<float>(half << 16);
  const float size = exponent == 31
                         ? std::bit_cast<float>(0x7F800000 | (half & 1023) << 13)
                         : std::ldexp(static_cast<float>((half & 1023) + (exponent > 0 ? 1024 : 0)),
                                      std::max(exponent, 1) - 25);
  return half >= 0x8000 ? -size : size;
}

Element rounded(double value, DType type) {
  const auto single = static_cast<float>(value);
  const auto bits = std::bit_cast<std::uint32_t>(single);
  if (type == DType::float64) return element_of(value);
  if (type == DType::float32) return element_of(single);
  if (type == DType::bfloat16) return element_of((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  const std::uint32_t sign = bits >> 16 & 0x8000;
  if (!(std::abs(single) < 0x1p16F)) return element_of(sign | (std::isnan(single) ? 0x7E00 : 0x7C00));
  const int exponent = std::max(std::ilogb(single), -14);
  return element_of(sign |
                    (((exponent + 14) << 10) + std::lrint(std::ldexp(std::abs(single), 10 - exponent))));
}

Element clamped_to(__int128_t value, DType type) {
  const int bits = 8 * size_of(type) - (is_signed_integer(type) ? 1 : 0);
  const __int128_t highest = (__int128_t{1} << bits) - 1;
  return element_of(std::clamp<__int128_t>(value, is_signed_integer(type) ? -highest - 1 : 0, highest));
}

Element saturated(double value, DType type) {
  if (type == DType::boolean) return element_of(value != 0);
  return clamped_to(std::isnan(value) ? 0 : static_cast<__int128_t>(std::clamp(value, -0x1p64, 0x1p64)),
                    type);
}

// NaN stays.
template <class Real>
Real clipped(Real value, Real low, Real high) {
  return std::min(std::max(value, low), high);
}

// Of x * 2^shift, for positive normal x.
template <class Real>
Real log_of_normal(Real x, Real shift = -0.0) {
  int exponent = 0;
  Real m = std::frexp(x, &exponent);
  if (m < static_cast<Real>(std::numbers::sqrt2 / 2)) m *= 2, --exponent;
  const Real s = (m - 1) / (m + 1);
  const int last = sizeof(Real) == 4 ? 9 : 21;
  auto series = static_cast<Real>(2.0 / last);
  for (int term = last - 2; term >= 1; term -= 2) series = series * (s * s) + static_cast<Real>(2.0 / term);
  return (exponent + shift) * static_cast<Real>(std::numbers::ln2) + s * series;
}

template <class Real>
Real logarithm(Real x, Log log) {
  if (log == Log::none || std::isnan(x) || x == INFINITY) return x;
  const Real sum = std::abs(x) + 1;
  if (log == Log::symmetric)
    return std::isinf(x) ? x : std::copysign(log_of_normal(sum) + (std::abs(x) - (sum - 1)) / sum, x);
  if (x <= 0) return -INFINITY;
  const Real natural = std::isnormal(x) ? log_of_normal(x) : log_of_normal<Real>(x * Real{0x1p54}, -54);
  return natural * static_cast<Real>(log == Log::db ? 10 / std::numbers::ln10 : 1);
}

template <class Real>
Real scaled(const Element& element, DType from, const Values::Op& op, const Scaling& channel) {
  Real value = real_in<Real>(element, from);
  const auto is_value = [&](double nodata) { return static_cast<Real>(nodata) == value; };
  if (std::isnan(value) || std::ranges::any_of(op.rules.nodata, is_value))
    value = static_cast<Real>(channel.fill.value_or(NAN));
  value = clipped(logarithm(value, op.rules.log), static_cast<Real>(channel.low),
                  static_cast<Real>(channel.high));
  return (value - static_cast<Real>(channel.mean)) * static_cast<Real>(channel.scale);
}

Element mapped(const Element& element, const Values::Op& op, const Scaling& channel) {
  const auto label_for = [](double value, DType type) { return as<std::int64_t>(saturated(value, type)); };
  auto label = as<std::int64_t>(element);
  const bool missing =
      std::ranges::any_of(op.rules.nodata, [&](double each) { return label_for(each, op.from) == label; });
  const bool huge = op.from == DType::uint64 && label < 0 && !missing;
  if (missing) label = label_for(channel.fill.value_or(0), DType::int64);
  if (const auto found = op.rules.remap.find(label); found != op.rules.remap.end()) label = found->second;
  if (op.to == DType::float64)
    return element_of(missing ? double{NAN}
                              : real_in<double>(element_of(label), huge ? op.from : DType::int64));
  const std::int64_t high = label_for(channel.high, DType::int64);
  if (huge) return element_of(high < INT64_MAX ? high : label);
  return element_of(std::clamp(label, label_for(channel.low, DType::int64), high));
}

Element applied(const Values::Op& op, const Element& element, const Scaling& channel) {
  const auto real = [&](const Element& each) {
    return op.working == DType::float32 ? scaled<float>(each, real_part(op.from), op, channel)
                                        : scaled<double>(each, real_part(op.from), op, channel);
  };
  switch (op.kind) {
    case Kind::copy:
      return element;
    case Kind::truth:
    case Kind::wrap:
      return element_of(op.to == DType::boolean ? std::int64_t{whole_in(element, op.from) != 0}
                                                : whole_in(element, op.from));
    case Kind::round:
      return saturated(std::nearbyint(std::min(as<float>(element), 0x1.fffffep30F)), op.to);
    case Kind::negate: {
      const __int128_t value = __int128_t{whole_in(element, op.from)} * (channel.scale < 0 ? -1 : 1);
      return channel.saturates ? clamped_to(value, op.to) : element_of(value);
    }
    case Kind::saturate:
      return saturated(real(element), op.to);
    case Kind::map_labels:
      return mapped(element, op, channel);
    default:
      Element result = rounded(real(element), real_part(op.to));
      if (!is_complex(op.to)) return result;
      Element imaginary{};
      std::copy_n(&element[size_of(op.from) / 2], size_of(op.from) / 2, imaginary.begin());
      std::copy_n(rounded(real(imaginary), real_part(op.to)).begin(), size_of(op.to) / 2,
                  &result[size_of(op.to) / 2]);
      return result;
  }
}

Element applied(const Values& values, Element element, std::int64_t channel = 0) {
  for (const Values::Op& op : values.ops)
    element = applied(op, element, op.channels[channel % op.channels.size()]);
  return element;
}

// Calls visit(entries) for each element of an array, in C order.
template <class Visit>
void for_each_entry(const Shape& extents, const Visit& visit) {
  Shape entries(extents.size());
  for (std::int64_t at = 0; at < element_count(extents); ++at) {
    for (std::int64_t axis = std::ssize(extents) - 1, rest = at; axis >= 0; rest /= extents[axis--])
      entries[axis] = rest % extents[axis];
    visit(entries);
  }
}

template <class Axes>
Shape extents_of(const Axes& axes) {
  Shape extents;
  for (const auto& axis : axes) extents.push_back(axis.extent);
  return extents;
}

// The antialiasing filter of a resize, for one output along one stored axis.
struct Taps {
  Taps(const Mapping& mapping, int axis, const Triple& output) {
    const int along = axis > 0 && mapping.matrix[axis][axis] == 0 ? 3 - axis : axis;
    const double step = mapping.matrix[axis][along];
    const double radius = mapping.radius(axis, step);
    const double place =
        mapping.held(axis, mapping.centre[axis] + step * (output[along] - (mapping.size[along] - 1) / 2.0));
    first = std::llrint(std::ceil(place - radius * (1 - 0x1p-24)));
    std::int64_t end = std::llrint(std::floor(place + radius * (1 - 0x1p-24))) + 1;
    for (const std::int64_t edge : {mapping.edges.first[axis], mapping.edges.end[axis]})
      place + 0.5 >= edge ? first = std::max(first, edge) : end = std::min(end, edge);
    const auto weight = [&](std::int64_t tap) { return radius - std::abs(first - place + tap); };
    double total = 0;
    for (std::int64_t tap = 0; tap < end - first; ++tap) total += weight(tap);
    for (std::int64_t tap = 0; tap < end - first; ++tap)
      weights.push_back(end - first == 1 ? 1 : static_cast<float>(weight(tap) * (1 / total)));
  }

  std::int64_t first;
  std::vector<float> weights;
};

// `read` gives the float at an index along z, y and x.
template <class Read>
float resized(const Mapping& mapping, const Triple& output, const Read& read) {
  const Taps taps[] = {{mapping, 0, output}, {mapping, 1, output}, {mapping, 2, output}};
  float sum = -0.0F;
  for (std::int64_t x = 0; x < std::ssize(taps[2].weights); ++x) {
    float column = -0.0F;
    for (std::int64_t z = 0; z < std::ssize(taps[0].weights); ++z) {
      for (std::int64_t y = 0; y < std::ssize(taps[1].weights); ++y)
        column += taps[0].weights[z] * taps[1].weights[y] *
                  read(Triple{taps[0].first + z, taps[1].first + y, taps[2].first + x});
    }
    sum += taps[2].weights[x] * column;
  }
  return sum;
}

// Where an output reads, in fixed point. Without a warp it stays on its side of an edge.
class Points {
 public:
  explicit Points(const Mapping& mapping) {
    for (int axis = 0; axis < 3; ++axis) {
      for (int along = 0; along < 3; ++along) mapping.tabulate(axis, along, terms_[axis][along]);
      const std::int64_t first = mapping.edges.first[axis] * whole_pixel;
      const std::int64_t last = (mapping.edges.end[axis] - 1) * whole_pixel;
      for (std::int64_t& term : terms_[axis][mapping.steepest(axis)]) {
        if (!mapping.separable) break;
        if (term + whole_pixel / 2 < first) {
          term = std::min(term, first - whole_pixel);
        } else {
          term = term - whole_pixel / 2 >= last ? std::max(term, last + whole_pixel)
                                                : std::clamp(term, first, last);
        }
      }
    }
  }

  std::int64_t operator()(int axis, const Triple& output) const {
    return terms_[axis][0][output[0]] + terms_[axis][1][output[1]] + terms_[axis][2][output[2]];
  }

 private:
  Shape terms_[3][3];
};

// The label whose neighbours weigh most, and of several the one with the lowest bits.
Element elected(std::span<const Element> near, const float* fractions, int size) {
  const auto bits = [&](std::size_t tap) {
    return whole_in(near[tap], size == 4 ? DType::int32 : DType::int64);
  };
  const auto weight = [&](std::size_t tap) {
    const auto along = [&](int bit) {
      return (tap >> bit & 1) != 0 ? fractions[2 - bit] : 1 - fractions[2 - bit];
    };
    return (near.size() == 8 ? along(2) * along(1) : along(1)) * along(0);
  };
  std::size_t best = 0;
  float most = 0;
  for (std::size_t tap = 0; tap < near.size(); ++tap) {
    float total = 0;
    for (std::size_t other = tap; other < near.size(); ++other)
      total += bits(other) == bits(tap) ? weight(other) : 0;
    if (total > most || (total == most && bits(tap) < bits(best))) best = tap;
    most = std::max(most, total);
  }
  return near[best];
}

// `read` gives the element at an index along z, y and x, in the working type.
template <class Read>
Element warped(const Resampling& resampling, const Triple& point, bool flat, const Read& read) {
  const auto index = [&](int axis, std::int64_t shift) { return (point[axis] + shift) >> coordinate_bits; };
  if (resampling.how == Resample::nearest)
    return read(Triple{index(0, whole_pixel / 2), index(1, whole_pixel / 2), index(2, whole_pixel / 2)});
  float fractions[3];
  for (int axis = 0; axis < 3; ++axis)
    fractions[axis] = static_cast<float>(point[axis] & (whole_pixel - 1)) / whole_pixel;
  std::vector<Element> near(flat ? 4 : 8);
  for (int tap = 0; tap < std::ssize(near); ++tap)
    near[tap] = read(Triple{index(0, 0) + (tap >> 2), index(1, 0) + (tap >> 1 & 1), index(2, 0) + (tap & 1)});
  if (resampling.how == Resample::vote) return elected(near, fractions, size_of(resampling.values.from));
  for (int axis = flat ? 1 : 0, half = flat ? 2 : 4; axis < 3; ++axis, half /= 2) {
    const float share = fractions[axis];
    for (int tap = 0; tap < half; ++tap)
      near[tap] = element_of((1 - share) * as<float>(near[tap]) +
                             share * (share > 0 ? as<float>(near[tap + half]) : 0));
  }
  return near[0];
}

// Of the finite values. They are summed in 16 lanes: in float32 for 1024 values, and then in double.
struct Summary {
  void add(std::span<const float> values) {
    const auto finite = std::ranges::find_if(values, [](float value) { return std::isfinite(value); });
    if (count == 0 && finite != values.end()) origin = *finite;
    double lanes[2][16] = {};
    for (std::size_t start = 0; start < values.size(); start += 1024) {
      float block[2][16] = {};
      for (std::size_t i = start; i < std::min(start + 1024, values.size()); ++i) {
        if (!std::isfinite(values[i])) continue;
        ++count;
        lowest = std::min(lowest, values[i] + 0.0F);
        highest = std::max(highest, values[i] + 0.0F);
        block[0][i % 16] += values[i] - origin;
        block[1][i % 16] += (values[i] - origin) * (values[i] - origin);
      }
      for (int i = 0; i < 32; ++i) lanes[i / 16][i % 16] += block[i / 16][i % 16];
    }
    for (int i = 0; i < 16; ++i) sum += lanes[0][i], squares += lanes[1][i];
  }
  float mean() const { return static_cast<float>(origin + sum / count); }
  double deviation() const { return std::sqrt(std::max(0.0, squares / count - sum / count * (sum / count))); }

  float origin = 0;
  float lowest = INFINITY;
  float highest = -INFINITY;
  double count = 0;
  double sum = 0;
  double squares = 0;
};

float noise_at(std::int64_t index, std::uint64_t key, float deviation) {
  const auto scrambled = [](std::uint32_t bits) {
    bits = (bits ^ bits >> 16) * 0x85EBCA6B;
    bits = (bits ^ bits >> 13) * 0xC2B2AE35;
    return bits ^ bits >> 16;
  };
  const auto place = static_cast<std::uint32_t>(key + (index & ~16));
  const std::uint32_t first = scrambled(scrambled(place) ^ static_cast<std::uint32_t>(key >> 32));
  const std::uint32_t second = scrambled(first + place);
  const float radius =
      std::sqrt(log_of_normal(static_cast<float>(first >> 1 | 1) * 0x1p-31F) * -2) * deviation;
  const float angle = static_cast<float>(static_cast<std::int32_t>(second)) * (0.785398163F * 0x1p-31F);
  const float square = angle * angle;
  const float sine = angle * (1 + square * (-1.0F / 6 + square * (1.0F / 120 - square * (1.0F / 5040))));
  const float cosine = 1 + square * (-0.5F + square * (1.0F / 24 - square * (1.0F / 720)));
  return (second % 2 == 1 ? -radius : radius) * ((index & 16) == 0 ? 1 - 2 * sine * sine : 2 * sine * cosine);
}

float raised(float share, float exponent) {
  const float x = clipped(log_of_normal(clipped(share, 0x1p-126F, 1.0F)) * exponent, -87.0F, 0.0F);
  const float twos = std::nearbyint(x * static_cast<float>(1 / std::numbers::ln2));
  float series = 1.0F / 720;
  for (const float term : {1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1.0F, 1.0F})
    series = series * (x - twos * static_cast<float>(std::numbers::ln2)) + term;
  return std::ldexp(series, static_cast<int>(twos));
}

// Replaces each value of each plane by filter(its index, a reader of the plane as it was).
template <class Filter>
void filter_planes(std::vector<float>& values, const Triple& size, const Filter& filter) {
  const std::vector<float> before = values;
  auto next = values.begin();
  for_each_entry({std::ssize(values) / (size[0] * size[1] * size[2]), size[0], size[1], size[2]},
                 [&](const Shape& at) {
                   *next++ = filter(Triple{at[1], at[2], at[3]}, [&](const Triple& i) {
                     return before[((at[0] * size[0] + i[0]) * size[1] + i[1]) * size[2] + i[2]];
                   });
                 });
}

void blur(std::vector<float>& values, const Triple& size, double sigma) {
  const auto radius = static_cast<std::int64_t>(3 * sigma + 0.25);
  const auto weight = [&](std::int64_t tap) { return portable_exp(-tap * tap / (2 * sigma * sigma)); };
  double total = 0;
  for (std::int64_t tap = -radius; tap <= radius; ++tap) total += weight(tap);
  for (int axis = 2; axis >= 0 && radius > 0; --axis) {
    if (axis < 2 && size[axis] == 1) continue;
    filter_planes(values, size, [&](const Triple& at, const auto& read) {
      float sum = -0.0F;
      for (std::int64_t tap = -radius; tap <= radius; ++tap) {
        Triple index = at;
        index[axis] = padded_index(at[axis] + tap, size[axis], PadMode::reflect);
        sum += static_cast<float>(weight(tap) / total) * read(index);
      }
      return sum;
    });
  }
}

void coarsen(std::vector<float>& values, const Triple& size, double share) {
  Triple small{};
  for (int axis = 0; axis < 3; ++axis)
    small[axis] = std::max<std::int64_t>(1, std::llrint(size[axis] * share));
  if (small == size) return;
  const Mapping mapping({.extent = small, .resized = size, .window = size, .size = size});
  filter_planes(values, size, [&](const Triple& at, const auto& read) {
    return resized(mapping, at, [&](Triple index) {
      for (int axis = 0; axis < 3; ++axis)
        index[axis] = (2 * index[axis] + 1) * size[axis] / (2 * small[axis]);
      return read(index);
    });
  });
}

void change_gamma(std::vector<float>& values, float exponent) {
  Summary before;
  before.add(values);
  const float range = before.highest - before.lowest;
  if (!std::isnormal(range)) return;
  for (float& value : values) {
    if (std::isfinite(value))
      value = value > before.lowest ? raised((value - before.lowest) * (1 / range), exponent) : 0;
  }
  Summary after;
  for (std::size_t at = 0; at < values.size(); at += 4096)
    after.add(std::span(values).subspan(at, std::min<std::size_t>(4096, values.size() - at)));
  for (float& value : values)
    value =
        (value - after.mean()) * static_cast<float>(before.deviation() / after.deviation()) + before.mean();
}

void jitter(std::vector<float>& values, const Triple& size, const JitterOf<double>& amounts,
            std::uint64_t key) {
  for (std::int64_t i = 0; amounts.noise && i < std::ssize(values); ++i)
    values[i] += noise_at(i, key, static_cast<float>(*amounts.noise));
  if (amounts.blur) blur(values, size, *amounts.blur);
  for (std::int64_t i = 0; amounts.brightness && i < std::ssize(values); ++i)
    values[i] = values[i] * static_cast<float>(*amounts.brightness) + 0.0F;
  Summary all;
  all.add(values);
  for (std::int64_t i = 0; amounts.contrast && all.lowest < all.highest && i < std::ssize(values); ++i)
    values[i] = clipped((values[i] - all.mean()) * static_cast<float>(*amounts.contrast) + all.mean(),
                        all.lowest, all.highest);
  if (amounts.coarsen) coarsen(values, size, *amounts.coarsen);
  if (amounts.gamma) change_gamma(values, static_cast<float>(*amounts.gamma));
}

using Pixel = std::array<float, 3>;

float grey_of(const Pixel& pixel) {
  return pixel[0] * red_in_grey + pixel[1] * green_in_grey + pixel[2] * blue_in_grey;
}

float mean_grey(const std::vector<Pixel>& pixels) {
  double units = 0;
  double count = 0;
  for (const Pixel& pixel : pixels) {
    if (std::isnan(grey_of(pixel))) continue;
    units += std::floor(clipped(grey_of(pixel), 0.0F, 1.0F) * grey_units);
    ++count;
  }
  return static_cast<float>(units / grey_units / std::max(count, 1.0));
}

// Hues count in sixths of the wheel, and those of red, green and blue are 0, 2 and 4.
Pixel hue_turned(const Pixel& pixel, float amount) {
  const auto top = static_cast<int>(std::ranges::max_element(pixel) - pixel.begin());
  const float spread = pixel[top] - std::ranges::min(pixel);
  float hue = (pixel[(top + 1) % 3] - pixel[(top + 2) % 3]) / (spread > 0 ? spread : 1) +
              (6 * (amount < 0 ? amount + 1 : amount) + static_cast<float>(2 * top));
  if (hue >= 5) hue -= 6;
  Pixel turned;
  for (int channel = 0; channel < 3; ++channel) {
    const float away = std::abs(hue - static_cast<float>(2 * channel));
    turned[channel] = pixel[top] - spread * clipped(std::min(away, 6 - away) - 1, 0.0F, 1.0F);
  }
  return turned;
}

void recolor(std::vector<Pixel>& pixels, ColorStep step) {
  using enum ColorStep::Kind;
  const float mean = mean_grey(pixels);
  for (Pixel& pixel : pixels) {
    const Pixel before = pixel;
    const float other = step.kind == brightness
                            ? -0.0F
                            : (step.kind == contrast ? mean : grey_of(before)) * (1 - step.amount);
    for (float& value : pixel) value = clipped(value * step.amount + other, 0.0F, 1.0F);
    if (step.kind == hue) pixel = hue_turned(before, step.amount);
    if (step.kind == grey) pixel.fill(grey_of(before));
  }
}

class Interpretation {
 public:
  Interpretation(const Job& job, const Recipe& recipe) : job_(job), recipe_(recipe), operand_(*job.operand) {}

  void run() const {
    std::vector<Element> made = recipe_.resampling ? resampled(*recipe_.resampling) : moved();
    if (recipe_.color) color_frames(made, *recipe_.color);
    if (recipe_.jitter) jitter_channels(made, *recipe_.jitter);
    std::int64_t position = 0;
    for (std::size_t i = 0; recipe_.positions_after && i < made.size(); ++i)
      position = as<std::int64_t>(std::exchange(made[i], element_of(position))) == *recipe_.positions_after
                     ? 0
                     : position + 1;
    if (recipe_.reordering) made = reordered(made, *recipe_.reordering);
    const int size = size_of(recipe_.reordering ? recipe_.reordering->values.to() : recipe_.made);
    for (std::size_t i = 0; i < made.size(); ++i) std::memcpy(job_.target + i * size, made[i].data(), size);
  }

 private:
  // `offsets` count from the start of the box.
  static Element read(const Operand& operand, const Shape& offsets) {
    const std::byte* from = operand.view.data;
    for (int axis = 0; axis < std::ssize(offsets); ++axis)
      from += operand.view.place(*operand.box.region, axis, offsets[axis]) * operand.view.strides[axis];
    const DType type = operand.box.region->array->dtype;
    Element element{};
    std::copy_n(from, size_of(type), element.begin());
    for (int at = 0; operand.view.big_endian && at < size_of(type); at += size_of(real_part(type)))
      std::reverse(element.begin() + at, element.begin() + at + size_of(real_part(type)));
    return element;
  }

  // At these stored indices, in the stored type.
  Element stored(Shape indices) const {
    for (int axis = 0; axis < std::ssize(indices); ++axis)
      indices[axis] = operand_.within(axis, indices[axis]);
    if (recipe_.members.empty()) return read(operand_, indices);
    std::int64_t entry = BoxView{.packed = ~std::uint64_t{0}}.place(*recipe_.region, recipe_.stack_axis,
                                                                    indices[recipe_.stack_axis]);
    indices.erase(indices.begin() + recipe_.stack_axis);
    for (auto member = recipe_.members.begin();; ++member) {
      const Operand& own = operand_.inputs[member->input];
      const int axis = member->channel_axis;
      if (const std::int64_t count = axis < 0 ? 1 : own.box.count(axis); entry >= count) {
        entry -= count;
        continue;
      }
      if (axis >= 0) {
        const Shape& chosen = own.box.region->axes[axis].indices;
        indices.insert(indices.begin() + axis, chosen.empty() ? entry : chosen[entry]);
      }
      return applied(member->values, read(own, indices));
    }
  }

  // The stored indices of these entries along the axes that are not resampled. -1 stands for padding.
  Shape indices_of(const std::vector<Axis>& axes, const Shape& entries) const {
    Shape indices(recipe_.region->axes.size());
    for (std::size_t i = 0; i < axes.size(); ++i) {
      if (recipe_.resampling && axes[i].grid >= 0) continue;
      const AxisMap map = AxisMap::oriented(axes, axes[i], *job_.draw);
      indices[map.stored] = map.at(entries[i], operand_.box.segment->shape[map.stored], recipe_.pad.mode);
    }
    return indices;
  }

  std::int64_t channel_of(const Shape& entries) const {
    const auto found = std::ranges::find(recipe_.axes, 'C', &Axis::name);
    return found == recipe_.axes.end() ? 0 : entries[found - recipe_.axes.begin()];
  }

  std::vector<Element> moved() const {
    const Recipe::Moving moving = recipe_.moving(recipe_.orientation_in(*job_.draw), operand_.overhangs);
    const Values widening = recipe_.stored == moving.values.from ? Values{recipe_.stored}
                                                                 : values_of(recipe_.stored, recipe_.padded);
    const Element blank =
        applied(values_of(DType::float64, real_part(recipe_.padded)), element_of(recipe_.pad.value));
    std::vector<Element> made;
    for_each_entry(extents_of(moving.axes), [&](const Shape& entries) {
      const Shape indices = indices_of(moving.axes, entries);
      made.push_back(applied(moving.values,
                             std::ranges::min(indices) < 0 ? blank : applied(widening, stored(indices)),
                             channel_of(entries)));
    });
    return made;
  }

  // At an index of the scene along z, y and x, padded, filled and in the working type.
  Element loaded(const Resampling& resampling, Shape indices, const Triple& index,
                 std::int64_t channel) const {
    for (const Axis& axis : recipe_.axes) {
      if (axis.grid < 0) continue;
      const Interval scene = operand_.placed->scene[axis.grid];
      const std::int64_t padded = padded_index(index[axis.grid], scene.extent, recipe_.pad.mode);
      indices[axis.stored] = padded < 0 ? -1 : scene.start + padded;
    }
    const bool outside = std::ranges::min(indices) < 0;
    const DType type = outside ? DType::float64 : recipe_.stored;
    const Element element = outside ? element_of(recipe_.pad.value) : stored(indices);
    const auto value = real_in<double>(element, type);
    if (!resampling.fills.empty() && (std::isnan(value) || std::ranges::count(resampling.nodata, value) > 0))
      return element_of(resampling.fills[channel % resampling.fills.size()]);
    if (resampling.values.from == DType::float32) return element_of(real_in<float>(element, type));
    if (resampling.values.from == DType::float64) return element_of(value);
    return outside ? saturated(value, resampling.values.from) : element_of(whole_in(element, type));
  }

  std::vector<Element> resampled(const Resampling& resampling) const {
    const Mapping& mapping = operand_.placed->mapping;
    const Points points(mapping);
    std::vector<Element> made;
    for_each_entry(extents_of(recipe_.axes), [&](const Shape& entries) {
      Triple output{};
      for (std::size_t i = 0; i < entries.size(); ++i) {
        if (recipe_.axes[i].grid >= 0) output[recipe_.axes[i].grid] = entries[i];
      }
      const std::int64_t channel = channel_of(entries);
      Shape indices = indices_of(recipe_.axes, entries);
      const auto sampled = [&] {
        const auto load = [&](const Triple& index) { return loaded(resampling, indices, index, channel); };
        if (mapping.separable && resampling.how == Resample::linear)
          return element_of(
              resized(mapping, output, [&](const Triple& index) { return as<float>(load(index)); }));
        return warped(resampling, {points(0, output), points(1, output), points(2, output)}, mapping.flat,
                      load);
      };
      Element element = sampled();
      if (const Recipe::Terms terms = recipe_.terms(channel, mapping); terms.partner != 0) {
        indices[std::ranges::find(recipe_.axes, 'C', &Axis::name)->stored] = terms.partner_channel;
        element = element_of((terms.own != 0 ? terms.own * as<float>(element) : -0.0F) +
                             terms.partner * as<float>(sampled()));
      } else if (terms.own != 1) {
        element = element_of(terms.own * as<float>(element));
      }
      made.push_back(applied(resampling.values, element, channel));
    });
    return made;
  }

  void color_frames(std::vector<Element>& made, const Recipe::Coloring& coloring) const {
    std::vector<Pixel> pixels(coloring.pixels);
    for (std::int64_t frame = 0; frame < coloring.frames; ++frame) {
      const auto element = [&](std::int64_t i) -> Element& {
        return made[(i % 3 * coloring.frames + frame) * coloring.pixels + i / 3];
      };
      for (std::int64_t i = 0; i < 3 * coloring.pixels; ++i) pixels[i / 3][i % 3] = as<float>(element(i));
      for (int step = 0; step < job_.draw->color_steps; ++step) recolor(pixels, job_.draw->color[step]);
      for (std::int64_t i = 0; i < 3 * coloring.pixels; ++i)
        element(i) = element_of((pixels[i / 3][i % 3] - coloring.mean[i % 3]) * coloring.scale[i % 3]);
    }
  }

  void jitter_channels(std::vector<Element>& made, const Recipe::Jittering& shape) const {
    std::vector<float> values(made.size() / shape.channels);
    for (std::int64_t channel = 0; channel < shape.channels; ++channel) {
      const auto first = made.begin() + channel * std::ssize(values);
      std::transform(first, first + std::ssize(values), values.begin(), as<float>);
      jitter(values, shape.size, job_.draw->jitter, job_.draw->noise_key(recipe_.output, channel));
      std::ranges::transform(values, first, element_of<float>);
    }
  }

  std::vector<Element> reordered(const std::vector<Element>& made,
                                 const Recipe::Reordering& reordering) const {
    std::vector<Element> output;
    for_each_entry(extents_of(reordering.axes), [&](const Shape& entries) {
      std::int64_t offset = 0;
      for (std::size_t i = 0; i < entries.size(); ++i) offset += reordering.axes[i].offset(entries[i]);
      output.push_back(applied(reordering.values, made[offset / size_of(recipe_.made)]));
    });
    return output;
  }

  const Job& job_;
  const Recipe& recipe_;
  const Operand& operand_;
};

class Interpreter final : public Backend {
 public:
  std::unique_ptr<const Program> compile(const Recipe& recipe, const Program* /*earlier*/) const override {
    return declines_resampling && recipe.resampling ? nullptr : std::make_unique<Program>(*this, recipe);
  }

  void run(const Jobs& jobs, Lease& /*lease*/) const override {
    for (const Job& job : jobs.all.first(jobs.samples * jobs.per_sample)) {
      if (job.program == nullptr) continue;
      const bool is_own = &job.program->backend == this;
      ++counts[is_own ? 0 : 1];
      if (!is_own) continue;
      const Recipe& recipe = job.program->recipe;
      if (recipe.varying && recipe.varying->figures) {
        Interpretation(job, recipe.with_figures_of(job.operand->box)).run();
      } else {
        Interpretation(job, recipe).run();
      }
    }
  }

  bool declines_resampling = false;
  mutable std::int64_t counts[2] = {};  // Of the jobs that it has run, and of those that it has left.
};

Interpreter interpreter;

}  // namespace

#pragma GCC visibility push(default)
extern "C" const Backend* reset_interpreter(bool declines_resampling) {
  interpreter = {};
  interpreter.declines_resampling = declines_resampling;
  return &interpreter;
}

extern "C" std::int64_t counted_jobs(bool left) { return interpreter.counts[left ? 1 : 0]; }
#pragma GCC visibility pop

}  // namespace fastshard
