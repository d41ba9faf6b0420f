# Finds libjpeg-turbo, whose makers publish no wheel. Without it, imagecodecs decodes JPEG.
option(FASTSHARD_JPEG "Decode JPEG with libjpeg-turbo where it is found" ON)
if(NOT FASTSHARD_JPEG)
  return()
endif()

# Sets `jpeg_headers` and `jpeg_library`, if the search finds one that will do. IJG's libjpeg gives other values
# and cannot crop, and libjpeg-turbo before 2.1 crops wrongly.
function(fastshard_find_jpeg)
  find_path(found_headers jpeglib.h PATH_SUFFIXES include NO_CACHE ${ARGN})
  find_library(found_library jpeg PATH_SUFFIXES lib lib64 NO_CACHE ${ARGN})
  if(NOT found_headers OR NOT found_library)
    return()
  endif()
  set(probe ${PROJECT_BINARY_DIR}/jpeg_probe.cpp)
  file(WRITE ${probe} "#include <cstdio>\n#include <jpeglib.h>\n"
       "static_assert(LIBJPEG_TURBO_VERSION_NUMBER >= 2001000);\n"
       "int main() { jpeg_crop_scanline(nullptr, nullptr, nullptr); }\n")
  try_compile(jpeg_will_do ${PROJECT_BINARY_DIR}/jpeg_probe ${probe}
              CMAKE_FLAGS -DINCLUDE_DIRECTORIES=${found_headers} LINK_LIBRARIES ${found_library})
  if(jpeg_will_do)
    set(jpeg_headers ${found_headers} PARENT_SCOPE)
    set(jpeg_library ${found_library} PARENT_SCOPE)
  endif()
endfunction()

set(jpeg_prefixes ${FASTSHARD_BUNDLE_FROM})
if(SKBUILD AND NOT FASTSHARD_BUNDLE_FROM AND NOT FASTSHARD_SYSTEM_LIBRARIES)  # A conda environment, active or not.
  execute_process(COMMAND ${Python_EXECUTABLE} -c "import sys; print(sys.base_prefix)"
                  OUTPUT_VARIABLE jpeg_prefixes OUTPUT_STRIP_TRAILING_WHITESPACE)
endif()
if(jpeg_prefixes)
  fastshard_find_jpeg(PATHS ${jpeg_prefixes} NO_DEFAULT_PATH)
endif()
if(NOT jpeg_library AND NOT FASTSHARD_BUNDLE_FROM)
  fastshard_find_jpeg()
endif()
if(NOT jpeg_library)
  if(FASTSHARD_SYSTEM_LIBRARIES OR FASTSHARD_BUNDLE_FROM)
    message(FATAL_ERROR "A package needs libjpeg-turbo 2.1 or later, with its headers.")
  endif()
  message(WARNING "fastshard: found no libjpeg-turbo 2.1 or later with its headers. JPEG will be decoded by "
                  "imagecodecs, more slowly, and only in Python.")
  return()
endif()

# A compute node may lack what the login node has, so `pip install` carries a copy, under a name that no other
# package's libjpeg can answer to. auditwheel does the same for a published wheel.
if(SKBUILD AND NOT FASTSHARD_BUNDLE_FROM AND NOT FASTSHARD_SYSTEM_LIBRARIES AND NOT jpeg_library MATCHES "\\.a$")
  find_program(patchelf patchelf NO_CACHE)
  if(patchelf)
    set(private_jpeg ${PROJECT_BINARY_DIR}/libfastshard_jpeg.so)
    file(REAL_PATH ${jpeg_library} original_jpeg)
    configure_file(${original_jpeg} ${private_jpeg} COPYONLY NO_SOURCE_PERMISSIONS)
    execute_process(COMMAND ${patchelf} --set-soname libfastshard_jpeg.so ${private_jpeg} COMMAND_ERROR_IS_FATAL ANY)
    install(PROGRAMS ${private_jpeg} DESTINATION fastshard)
    set(jpeg_library ${private_jpeg})
  else()
    cmake_path(GET jpeg_library PARENT_PATH jpeg_folder)
  endif()
endif()
fastshard_use_libraries(codec/jpeg.cpp ${jpeg_headers} ${jpeg_library})
set_source_files_properties(cpp/fastshard/codec/jpeg.cpp PROPERTIES COMPILE_DEFINITIONS FASTSHARD_HAS_JPEG)
