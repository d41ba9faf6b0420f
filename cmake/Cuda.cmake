# The GPU kernels, as PTX in a string. NVRTC makes it without a GPU or a toolkit. An old release of it is
# preferred, since a driver must be as new as the PTX. Without any, the string is empty.
set(FASTSHARD_NVRTC "" CACHE FILEPATH "libnvrtc.so, to compile the GPU kernels with; OFF to build without them")
include(cmake/Bundling.cmake)
set(ptx_python ${Python_EXECUTABLE})
if(FASTSHARD_BUNDLE_FROM)
  set(ptx_python ${bundling_python})
endif()
set(make_ptx ${ptx_python} ${PROJECT_SOURCE_DIR}/cmake/make_ptx.py)
set(nvrtc "${FASTSHARD_NVRTC}")
if(nvrtc STREQUAL "" AND Python_EXECUTABLE)
  execute_process(COMMAND ${make_ptx} OUTPUT_VARIABLE nvrtc)
  if(NOT nvrtc)
    find_library(installed_nvrtc NAMES nvrtc libnvrtc.so.12 libnvrtc.so.13 HINTS ENV CUDA_HOME PATH_SUFFIXES lib64 lib NO_CACHE)
    set(nvrtc ${installed_nvrtc})
  endif()
endif()

set(ptx_source ${PROJECT_BINARY_DIR}/kernel_ptx.cpp)
if(nvrtc AND Python_EXECUTABLE)
  message(STATUS "fastshard: the GPU kernels are compiled by ${nvrtc}")
  file(GLOB kernel_sources CONFIGURE_DEPENDS cpp/fastshard/cuda/kernels/*)
  add_custom_command(
    OUTPUT ${ptx_source}
    COMMAND ${make_ptx} ${PROJECT_SOURCE_DIR}/cpp/fastshard/cuda/kernels/entries.cu ${PROJECT_SOURCE_DIR}/cpp
            ${ptx_source} ${nvrtc}
    DEPENDS ${kernel_sources} cpp/fastshard/dataset/color_step.hpp cmake/make_ptx.py
    VERBATIM)
else()
  message(STATUS "fastshard: no NVRTC, so device_memory will be refused")
  set(ptx_source ${PROJECT_BINARY_DIR}/no_kernel_ptx.cpp)
  file(CONFIGURE OUTPUT ${ptx_source} CONTENT "namespace fastshard::cuda { extern const char* const kernel_ptx = \"\"; }\n")
endif()
target_sources(fastshard_core PRIVATE ${ptx_source})
