#include "fastshard/cuda/filling.hpp"

#include "fastshard/cuda/moves.hpp"
#include "fastshard/store/box_copy.hpp"
#include "fastshard/store/fetch.hpp"

namespace fastshard::cuda {
namespace {

// What a slab's tasks take in a parcel, so that small ones count too.
constexpr std::int64_t slab_overhead_bytes = 256;

void add_fill(Draft& draft, const Box& box, const Source& source, const Spot& target) {
  thread_local MoveBuilder moves;
  const int size = size_of(box.region->array->dtype);
  moves.begin(size, size);
  for (int axis = 0; axis < std::ssize(box.region->axes); ++axis)
    moves.side_of(box, source.view, axis, MoveBuilder::dense);
  draft.choose_no_output();
  moves.write(draft).add(draft, Stage::fill, source.first, target);
}

// Nobody has announced it, and a mapping would fault it in page by page.
void bring_into_page_cache(const Store& store, const Box& box) {
  if (!store.serves_in_place() || !store.reads_ahead(true) || store.looks_cached(box, mix(box.row))) return;
  BoxView unused;
  Need need{box, &unused};
  Fetch fetch(0, {});
  store.plan({&need, 1}, fetch);
  for (const Fetch::Job& job : fetch.make_jobs(1)) job.run();
}

void send_slab(Draft& draft, const Box& box, const Spot& target, const Store& store, Loan& of_round) {
  thread_local BoxStager stager;
  Loan loan;  // Its own, so that slabs do not pile up.
  loan.renew(&of_round.lease());
  bring_into_page_cache(store, box);
  std::array<std::int64_t, max_copied_axes> strides;
  stager.clear();
  const Source source = stager.stage(draft, box, store.view(box, loan), strides.data());
  stager.run(loan.lease());
  add_fill(draft, box, source, target);
  of_round.bytes_read += loan.bytes_read;
  of_round.staged = of_round.staged || loan.staged;
}

}  // namespace

void fill_piece(Draft& draft, Residency& residency, const Residency::Piece& piece, const Box& box,
                const Source& staged, const Store& store, Loan& loan) {
  std::array<std::int64_t, max_copied_axes> strides;
  const std::int64_t bytes = residency.lay_out(piece, strides.data());
  const auto target = [&] { return Spot(residency.address_of(piece), bytes); };
  if (box.count(0) == piece.rows.extent && box.bytes() == bytes) {
    if (std::optional<Residency::Claim> claim = residency.claim(piece, true)) {
      add_fill(draft, box, staged, target());
      draft.part().claims.push_back(*std::move(claim));
      return;
    }
  }
  while (draft.parcel().may_fill(std::min(bytes, residency.slab_bytes()) + slab_overhead_bytes)) {
    std::optional<Residency::Claim> claim = residency.claim(piece, false);
    if (!claim) return;
    const Residency::Slab slab = residency.slab(piece, claim->first_slab());
    if (!draft.parcel().reserve_fill(slab.bytes + slab_overhead_bytes)) return;
    Spot next = target() + slab.offset;
    try {
      residency.for_each_box(piece, slab.spans, [&](const Box& part) {
        send_slab(draft, part, std::exchange(next, next + part.bytes()), store, loan);
      });
    } catch (const ReadAgain&) {
      throw;
    } catch (const IoError&) {  // These two are to fail only a batch that needs those values.
      return;
    } catch (const FormatError&) {
      return residency.refuse(piece);
    }
    draft.part().claims.push_back(*std::move(claim));
  }
}

}  // namespace fastshard::cuda
