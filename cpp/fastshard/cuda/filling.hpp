// The tasks that bring a piece to the GPU.
#pragma once

#include "fastshard/cuda/box_stager.hpp"

namespace fastshard::cuda {

// `staged` is a box of the piece that the batch streams anyway. If that is all of it, nothing more is sent.
// Otherwise slabs are read from the store, as far as the parcel has room for them.
void fill_piece(Draft& draft, Residency& residency, const Residency::Piece& piece, const Box& box,
                const Source& staged, const Store& store, Loan& loan);

}  // namespace fastshard::cuda
