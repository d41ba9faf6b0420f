#pragma once

#include "fastshard/format/archive_index.hpp"
#include "fastshard/format/window.hpp"

namespace fastshard {

// Whether a block of 512 bytes has the checksum that it states.
bool is_tar_header(std::string_view block);

// Adds the files of a V7, ustar, GNU or PAX archive. Throws FormatError with a message that reads on from its
// name.
void scan_tar(Window& file, ArchiveIndex& index);

}  // namespace fastshard
