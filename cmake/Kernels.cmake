# Each table of kernels is one source file, compiled once per instruction set and chosen among at run time.
function(fastshard_add_kernels name)
  string(TOUPPER ${name} upper)
  add_library(fastshard_${name} OBJECT cpp/fastshard/kernels/target.cpp cpp/fastshard/kernels/value_target.cpp)
  if(name STREQUAL "avx512")
    target_sources(fastshard_${name} PRIVATE cpp/fastshard/kernels/wide_target.cpp)
  else()
    target_sources(fastshard_${name} PRIVATE cpp/fastshard/kernels/resample_target.cpp)
  endif()
  target_include_directories(fastshard_${name} PRIVATE cpp)
  target_compile_definitions(fastshard_${name} PRIVATE FASTSHARD_${upper} FASTSHARD_TARGET="${name}"
                                                       FASTSHARD_TABLE=${name}_kernels)
  # Fused multiply-add rounds differently, and instruction sets must agree to the bit.
  target_compile_options(fastshard_${name} PRIVATE -ffp-contract=off -ftree-vectorize ${ARGN})
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")  # GCC 12 warns about its own intrinsics.
    target_compile_options(fastshard_${name} PRIVATE -Wno-maybe-uninitialized -Wno-uninitialized)
  endif()
  target_sources(fastshard_core PRIVATE $<TARGET_OBJECTS:fastshard_${name}>)
endfunction()

fastshard_add_kernels(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  fastshard_add_kernels(avx2 -mavx2 -mf16c)
  fastshard_add_kernels(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mf16c)
elseif(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
  fastshard_add_kernels(neon)
endif()

# Draws and warps are worked out in floating point too. Plain x86-64 has no fused multiply-add.
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64" OR CMAKE_CXX_FLAGS)
  target_compile_options(fastshard_core PRIVATE -ffp-contract=off)
endif()
