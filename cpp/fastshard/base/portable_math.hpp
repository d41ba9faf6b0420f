// Functions for draws, within a few units in the last place. C libraries differ in their last bits, and a
// draw must not.
#pragma once

namespace fastshard {

struct SineCosine {
  double sine;
  double cosine;
};

// Exact for multiples of 90.
SineCosine sine_cosine_of_degrees(double degrees);
double portable_exp(double x);
double portable_log(double x);  // For positive, finite x.

}  // namespace fastshard
