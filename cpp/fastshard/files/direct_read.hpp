// Reading past the page cache, for data that could not stay in it. That spares the kernel a copy of every
// byte, and finding and reclaiming a page for it.
//
// The device writes to the pages that the process had when it asked. After a fork those could be the child's,
// so such reads go only to memory that no child inherits.
#pragma once

#include "fastshard/files/extent.hpp"
#include "fastshard/files/open_file.hpp"

namespace fastshard {

// Of offsets, sizes and addresses.
inline constexpr std::int64_t direct_alignment = 4096;
// A shorter request gains little, and the pages at its ends would be read again for its neighbours.
inline constexpr std::int64_t min_direct_bytes = 256 << 10;

// Leaves whole pages of a private mapping out of forked children. False if the system refuses.
bool keep_from_children(std::byte* pages, std::int64_t size);
// False if that is refused, or under FASTSHARD_DIRECT_IO=0.
bool direct_reads_are_allowed();

// Whether the requests for sorted extents are long, and none repeats another's bytes.
bool suits_direct_reads(std::span<const Extent> extents);
// Whether this place is among the `share` of the data that goes through the page cache all the same. Those
// are the same places in every pass and rank, so no fewer reads find their bytes there than otherwise would.
bool stays_cached(const FileInfo& file, std::int64_t offset, double share);

// Fills sorted extents, whose targets are kept from children. One that lies in its page of memory as in its
// page of the file is read in place, and the others through a buffer.
void read_directly(const OpenFile& file, std::span<const Extent> extents);

}  // namespace fastshard
