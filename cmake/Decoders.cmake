# Finds Blosc, zstd, LZ4 and zlib for cpp/fastshard/codec/libraries.cpp.
#
# The blosc2 wheel, a build requirement, has all four in one static archive, so `pip install` needs only a
# compiler. Other builds take that wheel if their Python has it, else the system's libraries. Without either,
# compressed chunks are refused when a dataset is opened, and everything else works.
include(CheckCXXSourceCompiles)
include(cmake/Bundling.cmake)

set(python_folders "")
if(bundling_python)  # The wheel for Python 3.9 installs them under the prefix.
  execute_process(
    COMMAND ${bundling_python} -c
            "import os, sys; print(*[os.path.normpath(p + q) for q in ('/blosc2', '/../../..') for p in sys.path if os.path.isdir(p + '/blosc2')], sep=';')"
    OUTPUT_VARIABLE python_folders OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
find_file(blosc2_archive libblosc2.a PATHS ${python_folders} PATH_SUFFIXES lib lib64
          NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
if(blosc2_archive AND NOT CMAKE_CROSSCOMPILING)
  cmake_path(SET blosc2_headers NORMALIZE ${blosc2_archive}/../../include)
  set(decoder_libraries ${blosc2_archive})
else()
  find_path(blosc2_headers blosc2.h NO_CACHE)
  find_library(blosc2_library blosc2 NO_CACHE)
  find_library(zstd_library zstd NO_CACHE)
  find_library(lz4_library lz4 NO_CACHE)
  find_library(zlib_library NAMES z-ng z NO_CACHE)
  set(decoder_libraries ${blosc2_library} ${zstd_library} ${lz4_library} ${zlib_library})
endif()

# Only Blosc's functions are a promised part of the wheel, so see which of the others link.
function(fastshard_links result)
  set(CMAKE_REQUIRED_LIBRARIES ${decoder_libraries} Threads::Threads ${CMAKE_DL_LIBS} m)
  set(CMAKE_REQUIRED_QUIET ON)
  list(JOIN ARGN "(), " declared)
  list(JOIN ARGN "() + " called)
  unset(${result} CACHE)
  check_cxx_source_compiles("extern \"C\" { int ${declared}(); }\nint main() { return ${called}(); }" ${result})
endfunction()

set(decoder_definitions "")
if(blosc2_headers AND NOT decoder_libraries MATCHES NOTFOUND)
  set(needed blosc2_decompress_ctx ZSTD_decompressDCtx LZ4_decompress_safe)
  fastshard_links(FASTSHARD_LINKS_ZLIB_NG ${needed} zng_inflateInit2)
  if(FASTSHARD_LINKS_ZLIB_NG)
    set(decoder_definitions FASTSHARD_HAS_DECODERS FASTSHARD_HAS_ZLIB_NG)
  else()
    fastshard_links(FASTSHARD_LINKS_ZLIB ${needed} inflateInit2_)
    if(FASTSHARD_LINKS_ZLIB)
      set(decoder_definitions FASTSHARD_HAS_DECODERS)
    endif()
  endif()
endif()

if(decoder_definitions)
  message(STATUS "fastshard: decoders from ${decoder_libraries}")
  target_link_libraries(fastshard_core PRIVATE ${decoder_libraries} m)
  # Last in the search, since a prefix may hold other headers that clash with the system's.
  set_source_files_properties(cpp/fastshard/codec/libraries.cpp PROPERTIES
                              COMPILE_DEFINITIONS "${decoder_definitions}" COMPILE_OPTIONS -idirafter${blosc2_headers})
  if(SKBUILD AND blosc2_archive)
    install(FILES cmake/decoder-licences.txt DESTINATION fastshard/licenses)
  endif()
elseif(FASTSHARD_SYSTEM_LIBRARIES)
  message(FATAL_ERROR "FASTSHARD_SYSTEM_LIBRARIES needs C-Blosc2 with its header, zstd, LZ4, and zlib-ng or zlib.")
else()
  message(WARNING "fastshard: no Blosc, zstd, LZ4 and zlib were found, so compressed HDF5, Zarr, TIFF and NIfTI "
                  "files will be refused. `pip install blosc2` provides all four.")
endif()

# Their loops rely on the vectoriser, and unpacked values must round as NumPy's do.
set_source_files_properties(cpp/fastshard/codec/reorder.cpp cpp/fastshard/codec/checksums.cpp
                            cpp/fastshard/chunks/copy_box.cpp cpp/fastshard/chunks/unpack.cpp PROPERTIES
                            COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>;-ffp-contract=off;-fno-trapping-math")
