#include "fastshard/base/portable_math.hpp"

#include <cmath>
#include <numbers>

namespace fastshard {

SineCosine sine_cosine_of_degrees(double degrees) {
  int quarters = 0;
  const double x = std::remquo(degrees, 90, &quarters) * (std::numbers::pi / 180);
  double sine = 1;
  double cosine = 1;
  for (int n = 18; n > 0; n -= 2) {
    sine = 1 - sine * x * x / (n * (n + 1));
    cosine = 1 - cosine * x * x / (n * (n - 1));
  }
  SineCosine result{sine * x, cosine};
  for (int turn = 0; turn < (quarters & 3); ++turn) result = {result.cosine, 0 - result.sine};
  return result;
}

double portable_exp(double x) {
  const double twos = std::round(x / std::numbers::ln2);
  const double rest = x - twos * std::numbers::ln2;
  double series = 1;
  for (int n = 14; n > 0; --n) series = 1 + series * rest / n;
  return std::ldexp(series, static_cast<int>(twos));
}

double portable_log(double x) {
  int twos = 0;
  std::frexp(x * std::numbers::sqrt2 / 2, &twos);
  const double m = std::ldexp(x, -twos);
  const double s = (m - 1) / (m + 1);
  double series = 0;
  for (int n = 23; n > 0; n -= 2) series = series * s * s + 2.0 / n;
  return twos * std::numbers::ln2 + s * series;
}

}  // namespace fastshard
