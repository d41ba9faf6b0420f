#include "fastshard/dataset/placing.hpp"

#include <cmath>

#include "fastshard/dataset/scenes.hpp"
#include "fastshard/sampling/random.hpp"

namespace fastshard {

const AxisPlace& Placing::at(std::int64_t scene) const {
  return places.size() == 1 ? places[0] : places[rows.find(scenes->first_row(scene))];
}

bool Placing::lies_like(const Placing& other) const {
  if (places != other.places) return false;
  for (std::int64_t run = 0; run < rows.size(); ++run) {
    if (rows.start(run) != other.rows.start(run)) return false;
  }
  return true;
}

// To a millionth of a pixel, so that it does not depend on how a machine rounds.
std::uint64_t Placing::fingerprint() const {
  std::uint64_t digest = derive_key(ratio.num, ratio.den);
  for (std::int64_t run = 0; run < rows.size(); ++run) {
    const AxisPlace& place = places[run];
    for (const std::int64_t fact : std::initializer_list<std::int64_t>{
             rows.start(run), place.extent, std::llround(place.step * (place.is_reversed ? -1e6 : 1e6)),
             std::llround(place.start * 1e6)})
      digest = derive_key(digest, fact);
  }
  return digest;
}

}  // namespace fastshard
