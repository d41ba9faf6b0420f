#include "fastshard/files/file_version.hpp"

#include <cerrno>

namespace fastshard {
namespace {

[[noreturn]] void throw_changed(const FileInfo& file, std::string_view change) {
  throw IoError(ENODATA, concat(file.path, ' ', change,
                                " after the dataset was opened. Open the dataset again, and resume from "
                                "the loader's state if the data is the same."));
}

// A write sets two of the times to the present. `touch` sets all three, and setting times by hand one.
bool looks_written(const Stamp& stamp) {
  return stamp.modified_ns == stamp.changed_ns && stamp.accessed_ns < stamp.modified_ns;
}

}  // namespace

std::string ContentCheck::read(const Descriptor& file, std::int64_t size) {
  if (size <= whole_bytes) return file.read_text(0, size);
  std::string content;
  for (std::int64_t probe = 0; probe + 1 < probes; ++probe)
    content += file.read_text(size / (probes - 1) * probe / probe_bytes * probe_bytes, probe_bytes);
  return content + file.read_text(size - probe_bytes, probe_bytes);
}

ContentCheck::ContentCheck(std::string_view content, const Stamp& stamp)
    : digest(std::hash<std::string_view>()(content)),
      modified_ns(stamp.modified_ns),
      changed_ns(stamp.changed_ns) {}

void require_same_size_and_inode(const FileInfo& file, const Stamp& now) {
  const Stamp& then = file.stamp;
  if (now.size != then.size) {
    throw_changed(file, concat(now.size < then.size ? "was truncated" : "grew", " from ", then.size, " to ",
                               now.size, " bytes"));
  }
  if (then.inode != 0 && now.inode != then.inode) throw_changed(file, "was modified or replaced");
}

void require_unchanged(const FileInfo& file, const Stamp& now) {
  require_same_size_and_inode(file, now);
  if (now.modified_ns == (file.check ? file.check->modified_ns.load() : file.stamp.modified_ns)) return;
  if (file.check && (now.size <= ContentCheck::whole_bytes || !looks_written(now))) {
    const Descriptor again = Descriptor::for_data(file.path);
    const ContentCheck found(ContentCheck::read(again, now.size), now);
    require_same_size_and_inode(file, again.stamp());
    if (found.digest == file.check->digest) {
      file.check->changed_ns = now.changed_ns;
      file.check->modified_ns = now.modified_ns;
      return;
    }
  }
  throw_changed(file, "was modified or replaced");
}

}  // namespace fastshard
