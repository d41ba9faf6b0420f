#include "fastshard/patches/question.hpp"

#include <bit>
#include <thread>

#include "fastshard/chunks/chunked_array.hpp"
#include "fastshard/files/mapped_writes.hpp"
#include "fastshard/files/picture_rows.hpp"

namespace fastshard {
namespace {

std::span<const FileInfo> parts_of(const Segment& segment, const ShardSet& shards) {
  return std::span(shards.files()).subspan(segment.first_part, segment.parts);
}

// Zarr 2 keeps this in a file that is not among the array's.
std::string packing_text(const chunks::Packing& packing) {
  std::string text =
      concat(std::bit_cast<std::uint64_t>(packing.scale), ' ', std::bit_cast<std::uint64_t>(packing.offset));
  for (const auto [scale, offset] : packing.bands)
    text += concat(' ', std::bit_cast<std::uint64_t>(scale), ' ', std::bit_cast<std::uint64_t>(offset));
  text += concat(Shape{packing.band_axis, packing.single ? 1 : 0, packing.round ? 1 : 0});
  if (packing.mark) text += concat(" mark ", *packing.mark);
  for (const chunks::Item& item : packing.missing)
    text.append(reinterpret_cast<const char*>(item.data()), item.size());
  return text;
}

// A file that is written twice within one tick of its file system's clock keeps its stamp. So a scan that
// will be cached starts only once that tick is over.
void outlast_tick(std::int64_t changed_ns) {
  using namespace std::chrono_literals;
  const std::chrono::nanoseconds tick = changed_ns % 1'000'000'000 == 0 ? 2000ms : 20ms;
  const auto age = std::chrono::system_clock::now().time_since_epoch() - std::chrono::nanoseconds(changed_ns);
  if (age > -tick && age < tick) std::this_thread::sleep_for(tick - age);
}

}  // namespace

std::optional<std::uint64_t> identity_of(const ShardSet& shards, const Array& array) {
  if (array.pictures) return array.pictures->set().identity();
  std::uint64_t digest = digest_of(array.name);
  for (const Segment& segment : array.segments) {
    if (segment.memory) return std::nullopt;
    for (const FileInfo& part : parts_of(segment, shards))
      digest = digest_of(
          concat(part.path, Shape{part.stamp.size, part.stamp.modified_ns, part.stamp.changed_ns}), digest);
    if (segment.chunks) {
      const chunks::Description& stored = segment.chunks->description();
      digest = digest_of(concat(segment.sample_axis, stored.info.shape, stored.info.name), digest);
      digest = digest_of(
          concat(stored.turn.reversed, Shape(stored.turn.order.begin(), stored.turn.order.end())), digest);
      if (stored.selection != 0) digest = digest_of(concat(stored.selection), digest);
      if (stored.packing) digest = digest_of(packing_text(*stored.packing), digest);
      if (stored.runs) digest = digest_of(concat(segment.chunks->chunking().table.offsets.at(0)), digest);
    }
    // A table's column may go by another's name.
    if (segment.runs) digest = digest_of(concat(segment.offset_of(0)), digest);
    if (segment.member >= 0)
      digest = digest_of(array.path_of(shards.files(), segment.file, segment.member), digest);
    const FileInfo& file = shards.files()[segment.file];
    const Stamp& stamp = file.stamp;
    digest =
        digest_of(concat(file.path, '\0', Shape{stamp.size, stamp.modified_ns, stamp.changed_ns}, stamp.inode,
                         ' ', segment.offset, segment.shape, segment.strides, segment.big_endian ? '>' : '<'),
                  digest);
  }
  return digest;
}

void Question::add(const ShardSet& shards, const Array& array,
                   const std::function<std::optional<std::string>()>& identity) {
  const std::optional<std::string> found = may_be_kept ? identity() : std::nullopt;
  may_be_kept = found.has_value();
  text += " in " + found.value_or("");
  const std::size_t first = files.size();
  for (const std::int64_t file : array.files()) files.push_back(&shards.files()[file]);
  if (!may_be_kept || first == files.size() || !is_on_ram_disk(*files[first])) return;
  for (const FileInfo* file : std::span(files).subspan(first))
    text += concat(' ', file->remote ? 0 : whole_digest(file->path));
}

void Question::settle() const {
  std::int64_t changed_ns = 0;
  for (const FileInfo* file : files) changed_ns = std::max(changed_ns, file->stamp.changed_ns);
  if (may_be_kept) outlast_tick(changed_ns);
  for (const FileInfo* file : files) expose_later_writes(*file);
}

}  // namespace fastshard
