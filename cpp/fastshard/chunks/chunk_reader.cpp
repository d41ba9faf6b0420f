#include "fastshard/chunks/chunk_reader.hpp"

#include <algorithm>

#include "fastshard/chunks/sparse_rows.hpp"
#include "fastshard/chunks/unpack.hpp"
#include "fastshard/codec/decoders.hpp"
#include "fastshard/codec/scratch.hpp"

namespace fastshard::chunks {
namespace {

// A thread holds this much while it copies, or one chunk if that is larger.
constexpr std::int64_t max_held_bytes = 4 << 20;
constexpr std::int64_t max_held_chunks = 64;

std::int64_t swap_size(const ArrayInfo& info) {
  if (!info.big_endian) return 1;
  return is_complex(info.dtype.value_or(DType::uint8)) ? info.item_size / 2 : info.item_size;
}

// The next few steps of a walk.
struct Copies {
  // Returns whether the walk has more.
  bool take(ChunkWalk& walk, std::int64_t most, const ArrayInfo& info) {
    chunks.clear();
    offsets.clear();
    axes.resize(most * info.shape.size());
    while (std::ssize(chunks) < most) {
      walk.get_axes(&axes[chunks.size() * info.shape.size()]);
      chunks.push_back(walk.chunk());
      offsets.emplace_back(info.offset + walk.from(), walk.to());
      if (!walk.next()) return false;
    }
    return true;
  }

  void run(std::size_t i, const ArrayInfo& info, const std::byte* from, const Item* constant,
           std::byte* out) {
    const std::span<CopyAxis> own = std::span(axes).subspan(i * info.shape.size(), info.shape.size());
    if (constant != nullptr) {
      for (CopyAxis& axis : own) axis.from = 0;
    }
    copy_box(constant != nullptr ? constant->data() : from + offsets[i].first, out + offsets[i].second, own,
             info.item_size);
  }

  // Of elements, after taking one step.
  std::int64_t count_of_first() const {
    std::int64_t count = 1;
    for (const CopyAxis& axis : axes) count *= axis.extent;
    return count;
  }

  std::vector<std::int64_t> chunks;
  std::vector<std::pair<std::int64_t, std::int64_t>> offsets;
  std::vector<CopyAxis> axes;
};

thread_local ChunkWalk thread_walk;
thread_local Copies thread_copies;

bool has_layout_of(const ArrayInfo& info, std::span<const Selection> box) {
  for (std::size_t axis = 0; axis < box.size(); ++axis) {
    const Selection& own = box[axis];
    if (own.count > 1 && (own.reversed || info.strides[axis] != own.step * info.item_size)) return false;
  }
  return info.offset == 0;
}

}  // namespace

ChunkBytes ChunkReader::decode(std::int64_t chunk, Room room) const {
  const Chunking& chunking = array_.chunking();
  thread_local codec::Scratch scratch;
  std::unique_lock turn(shared_.decoders, std::defer_lock);
  if (chunking.bytes >= large_chunk_bytes) turn.lock();
  const std::int64_t size = codec::room_for(chunking.filters, chunking.bytes);
  ChunkBytes decoded = ChunkBytes::of_size(size, room);
  ChunkBytes stored = source_.fetch(
      chunk, chunking.filters.empty() ? decoded.bytes : scratch.get(std::min(size + 4096, max_held_bytes)));
  if (stored.constant != nullptr) return {.constant = stored.constant};
  std::int64_t found = 0;
  const Bytes from = stored.bytes;
  // One that was read ahead and has no filter is used where it is.
  if (chunking.filters.empty() && stored.owned && std::ssize(from) == size)
    decoded = {std::move(stored.owned), stored.bytes};
  try {
    found = codec::decode(chunking.filters, stored.skipped, from, decoded.bytes, chunk);
  } catch (const FormatError& error) {
    array_.fail(chunk, error.what());
  }
  if (found != chunking.bytes && (found > chunking.bytes || found < array_.needed_bytes(chunk))) {
    array_.fail(chunk,
                concat("it holds ", found, " bytes, and its shape needs ", array_.needed_bytes(chunk)));
  }
  decoded.bytes = decoded.bytes.first(found);
  if (array_.has_own_chunks())
    codec::swap_bytes(decoded.bytes.subspan(array_.info().offset), swap_size(array_.info()));
  shared_.decoded_bytes += found;
  return decoded;
}

bool ChunkReader::fill(CacheSlot<ChunkBytes>& slot, std::int64_t chunk, bool wait) const {
  const auto make = [&] {
    slot.pass = pass_;
    return decode(chunk, {});
  };
  if (!slot.fill(make, wait)) return false;
  if (slot.pass.load(std::memory_order_relaxed) < pass_) {
    source_.require_unchanged(chunk);
    slot.pass = pass_;
  }
  return true;
}

void ChunkReader::gather_shared(ChunkWalk& walk, std::byte* out) const {
  Copies& copies = thread_copies;
  const std::int64_t bytes = array_.chunking().bytes;
  std::array<LruCache<ChunkBytes>::Held, max_held_chunks> held;
  for (bool more = true; more;) {
    more = copies.take(walk, std::clamp<std::int64_t>(max_held_bytes / bytes, 1, max_held_chunks),
                       array_.info());
    shared_.decoded.find(array_.id(), copies.chunks, bytes + slot_bytes, held.data());
    // Passing over those that another thread is decoding, at first, shares the work among them.
    for (const bool wait : {false, true}) {
      for (std::size_t i = 0; i < copies.chunks.size(); ++i) {
        if (!held[i] || !fill(*held[i], copies.chunks[i], wait)) continue;
        copies.run(i, array_.info(), held[i]->value.bytes.data(), held[i]->value.constant, out);
        held[i].reset();
      }
    }
  }
}

// Returns false, perhaps halfway, unless they all lie in a file as they are.
bool ChunkReader::read_directly(const Selection& entries, std::byte* out) const {
  const Chunking& chunking = array_.chunking();
  if (!chunking.filters.empty() || chunking.index != Chunking::Index::none || array_.description().memory)
    return false;
  ChunkWalk& walk = thread_walk;
  walk.start(array_, {&entries, 1});
  std::int64_t part = -1;
  Range range{0, Room(out, out)};
  do {
    CopyAxis run{};
    walk.get_axes(&run);
    const std::int64_t size = run.extent * array_.info().item_size;
    const std::int64_t from = array_.info().offset + walk.from();
    const std::optional<Place> place = array_.locate(walk.chunk());
    if (!place || place->size < array_.needed_bytes(walk.chunk())) return false;
    if (place->part != part || place->offset + from != range.offset + std::ssize(range.target)) {
      if (!range.target.empty()) source_.read(part, {&range, 1});
      part = place->part;
      range = {place->offset + from, Room(out + walk.to(), out + walk.to())};
    }
    range.target = Room(range.target.data(), range.target.size() + size);
  } while (walk.next());
  source_.read(part, {&range, 1});
  return true;
}

// A row is a small part of a chunk, and reading just that beats two copies through the cache. But chunks that
// were read ahead must be used up, or they would keep their room.
void ChunkReader::gather_entries(const Selection& entries, std::byte* out) const {
  const ArrayInfo& info = array_.info();
  const bool is_dense = info.strides[0] == info.item_size;
  const bool direct =
      reads_are_cheap_ && !keep_ && is_dense && shared_.fetched.cost() == 0 && read_directly(entries, out);
  if (!direct) gather_stored({&entries, 1}, {}, out);
  if (direct || !array_.has_own_chunks())
    codec::swap_bytes(Room(out, entries.count * info.item_size), swap_size(info));
}

void ChunkReader::gather(std::span<const Selection> box, Portion portion, std::byte* out) const {
  if (count_of(box) == 0) return;  // A walk has at least one step.
  if (array_.sparse() == nullptr) return gather_stored(box, portion, out);
  const auto read_entries = [&](const Member& member, const Selection& entries, std::byte* to) {
    const auto read = [&](std::int64_t part, std::span<const Range> ranges) {
      source_.read(member.part_of(part), ranges);
    };
    const ReadPart read_member = std::cref(read);
    ChunkReader({*member.array, shared_, read_member}, pass_, keep_, reads_are_cheap_)
        .gather_entries(entries, to);
  };
  array_.sparse()->make_dense(box, portion, std::cref(read_entries), out);
}

void ChunkReader::gather_stored(std::span<const Selection> box, Portion portion, std::byte* out) const {
  ChunkWalk& walk = thread_walk;
  Copies& copies = thread_copies;
  thread_local codec::Scratch scratch;
  const ArrayInfo& info = array_.info();
  const std::byte* memory = array_.description().memory.get();
  walk.start(array_, box);
  if (portion.count > 1 && !walk.narrow(portion)) return;
  if (memory == nullptr && (keep_ || !walk.whole_chunks())) return gather_shared(walk, out);
  const std::int64_t size = codec::room_for(array_.chunking().filters, array_.chunking().bytes);
  const bool fits = has_layout_of(info, box);
  for (bool more = true; more;) {
    more = copies.take(walk, 1, info);
    if (memory != nullptr) {
      copies.run(0, info, memory, nullptr, out);
    } else if (const auto early = shared_.decoded.take({array_.id(), copies.chunks[0]})) {
      fill(*early, copies.chunks[0]);
      copies.run(0, info, early->value.bytes.data(), early->value.constant, out);
    } else {
      std::byte* const target = out + copies.offsets[0].second;
      const bool direct = fits && copies.count_of_first() * info.item_size == size;
      const ChunkBytes chunk = decode(copies.chunks[0], direct ? Room(target, size) : scratch.get(size));
      if (chunk.bytes.data() != target) copies.run(0, info, chunk.bytes.data(), chunk.constant, out);
    }
  }
  scratch.trim();
}

void ChunkReader::read(std::span<const Selection> box, std::byte* out, SharedCopy* shared) const {
  const ArrayInfo& info = array_.info();
  const std::optional<Packing>& packing = array_.description().packing;
  const std::int64_t count = count_of(box);
  const std::int64_t bytes = count * info.item_size;
  // More items than threads even out those that come late.
  const std::int64_t items = shared != nullptr ? 4 * shared->threads : 1;
  thread_local codec::Scratch scratch;
  {
    Crew::Seat seat(shared != nullptr ? &shared->crew : nullptr, items,
                    packing ? scratch.get(bytes).data() : out, bytes);
    seat.each(items, [&](std::int64_t item) { gather(box, {item, items}, seat.memory()); });
    seat.each(items, [&](std::int64_t item) {
      const std::int64_t first = Portion{item, items}.first(count);
      const std::int64_t end = Portion{item, items}.end(count);
      // A run of a file also holds other arrays' elements, at any alignment, so it cannot be swapped whole.
      if (!array_.has_own_chunks())
        codec::swap_bytes(Room(seat.memory() + first * info.item_size, (end - first) * info.item_size),
                          swap_size(info));
      try {
        if (packing)
          unpack(*packing, info.dtype.value_or(DType::uint8), box, seat.memory(), out, {item, items});
      } catch (const FormatError& error) {
        throw FormatError(concat(array_.place(), ": ", error.what(), '.'));
      }
    });
    if (shared != nullptr) seat.each(1, [&](std::int64_t) { shared->whole = true; });
  }
  scratch.trim();
}

ChunkReader::InPlace ChunkReader::find(std::span<const Selection> box) const {
  const Description& description = array_.description();
  if (description.packing || description.turn.reversed != 0 || !array_.has_own_chunks()) return {};
  if (array_.sparse() != nullptr || !std::ranges::all_of(description.picks, &Pick::is_run)) return {};
  if (count_of(box) == 0) return {};
  ChunkWalk& walk = thread_walk;
  walk.start(array_, box);
  if (walk.count_chunks() > 1 || (walk.whole_chunks() && !keep_)) return {};
  const std::int64_t chunk = walk.chunk();
  LruCache<ChunkBytes>::Held held;
  shared_.decoded.find(array_.id(), {&chunk, 1}, array_.chunking().bytes + slot_bytes, &held);
  fill(*held, chunk);
  if (held->value.constant != nullptr) return {};
  const std::byte* first = &held->value.bytes[array_.info().offset + walk.from()];
  return {std::move(held), first};
}

}  // namespace fastshard::chunks
