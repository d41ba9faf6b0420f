# Finds libdeflate, zstd, LZ4 and C-Blosc2 for chunks, and zlib for .npz members. libdeflate is the fastest
# inflater, but cannot stream.
#
# `pip install` takes them from its build requirements, so that it needs only a compiler. Every other build,
# that of a published wheel too, takes installed libraries with their headers.
include(cmake/Bundling.cmake)

set(python_folders "")
if(bundling_python)  # blosc2 for Python 3.9 installs under the prefix.
  execute_process(
    COMMAND ${bundling_python} -c
            "import os, sys; print(*[os.path.normpath(p + q) for p in sys.path for q in ('/blosc2', '/deflate', '/cmeel.prefix', '/blosc2/../../../..') if os.path.isdir(p + q)], sep=';')"
    OUTPUT_VARIABLE python_folders OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
set(from_python PATHS ${python_folders} PATH_SUFFIXES lib lib64 NO_DEFAULT_PATH NO_CACHE)

# Only `source` sees `headers`, since a prefix may hold others that clash with the system's.
function(fastshard_use_libraries source headers libraries)
  message(STATUS "fastshard: ${source} uses ${libraries}")
  target_link_libraries(fastshard_core PRIVATE ${libraries})
  # -isystem with one of the compiler's own folders breaks #include_next. Some CMakes find "/usr/include/".
  list(TRANSFORM headers REPLACE "/+$" "")
  list(REMOVE_ITEM headers ${CMAKE_CXX_IMPLICIT_INCLUDE_DIRECTORIES})
  list(TRANSFORM headers PREPEND -isystem)
  set_source_files_properties(cpp/fastshard/${source} PROPERTIES COMPILE_OPTIONS "${headers}")
endfunction()

# Appends an installed library to `headers` and `libraries`.
macro(fastshard_find_installed name header)
  find_path(${name}_headers ${header} HINTS ${FASTSHARD_BUNDLE_FROM} PATH_SUFFIXES include NO_CACHE)
  find_library(${name}_library ${name} HINTS ${FASTSHARD_BUNDLE_FROM} PATH_SUFFIXES lib NO_CACHE)
  list(APPEND headers ${${name}_headers})
  list(APPEND libraries ${${name}_library})
endmacro()

find_file(blosc2_archive libblosc2.a ${from_python})
find_file(deflate_module NAMES _deflate.abi3.so _deflate.${Python_SOABI}.so ${from_python})
if(SKBUILD AND blosc2_archive AND deflate_module AND NOT FASTSHARD_BUNDLE_FROM)
  # The module exports libdeflate, and is carried under a name of its own. Blosc's archive holds zstd and LZ4.
  set(headers ${PROJECT_SOURCE_DIR}/cmake/prototypes)
  set(libraries ${PROJECT_BINARY_DIR}/libfastshard_deflate.so)
  configure_file(${deflate_module} ${libraries} COPYONLY)
  install(PROGRAMS ${libraries} DESTINATION fastshard)
else()
  fastshard_find_installed(deflate libdeflate.h)
  fastshard_find_installed(zstd zstd.h)
  fastshard_find_installed(lz4 lz4.h)
endif()
if(SKBUILD AND blosc2_archive)  # Published wheels too: auditwheel refuses the zlib-ng of conda-forge's Blosc.
  cmake_path(SET blosc2_headers NORMALIZE ${blosc2_archive}/../../include)
  list(PREPEND headers ${blosc2_headers})
  list(APPEND libraries ${blosc2_archive} m)
else()
  fastshard_find_installed(blosc2 blosc2.h)
endif()
string(REGEX MATCHALL "[a-z0-9_]+-NOTFOUND" missing "${headers};${libraries}")
if(missing STREQUAL "")
  fastshard_use_libraries(codec/libraries.cpp "${headers}" "${libraries}")
  set_source_files_properties(cpp/fastshard/codec/libraries.cpp PROPERTIES COMPILE_DEFINITIONS FASTSHARD_HAS_DECODERS)
elseif(FASTSHARD_SYSTEM_LIBRARIES OR FASTSHARD_BUNDLE_FROM)
  message(FATAL_ERROR "A package needs libdeflate, zstd, LZ4 and C-Blosc2 with their headers: ${missing}")
else()
  message(WARNING "fastshard: compressed HDF5, Zarr, TIFF and NIfTI files will be refused. They need libdeflate, "
                  "zstd, LZ4 and C-Blosc2 with their headers: ${missing}")
endif()

# Every Linux has zlib, but clusters often lack its header. This copy serves for linking alone.
find_file(z_library libz.so ${from_python})
if(z_library MATCHES "cmeel.prefix")
  cmake_path(SET z_headers NORMALIZE ${z_library}/../../include)
else()
  unset(z_library)
endif()
fastshard_find_installed(z zlib.h)
if(NOT z_headers OR NOT z_library)
  message(FATAL_ERROR "fastshard needs zlib with its header: zlib1g-dev, zlib-devel, or `pip install cmeel-zlib`.")
endif()
fastshard_use_libraries(format/inflate.cpp ${z_headers} ${z_library})

include(cmake/Jpeg.cmake)

if(SKBUILD AND NOT FASTSHARD_SYSTEM_LIBRARIES)
  install(FILES cmake/decoder-licences.txt DESTINATION fastshard/licenses)
endif()

# Their loops rely on the vectoriser, and unpacked values must round as NumPy's do.
set_source_files_properties(cpp/fastshard/codec/reorder.cpp cpp/fastshard/codec/checksums.cpp
                            cpp/fastshard/chunks/copy_box.cpp cpp/fastshard/chunks/unpack.cpp
                            cpp/fastshard/picture/colours.cpp cpp/fastshard/picture/png.cpp
                            cpp/fastshard/picture/png_filters.cpp PROPERTIES
                            COMPILE_OPTIONS "$<$<NOT:$<CONFIG:Debug>>:-O3>;-ffp-contract=off;-fno-trapping-math")
