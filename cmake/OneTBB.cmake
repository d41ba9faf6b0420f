# Finds oneTBB. Without it, batches are assembled on plain threads, with the same results.
#
# A wheel cannot depend on Intel's `tbb` package, which would overwrite a conda environment's copy and
# lies where a venv's loader does not look. It carries the library itself, under a file name of its own
# so that an older oneTBB in the environment never stands in for it. Intel's licence allows only unmodified
# copies, so the copy with a changed soname serves for linking alone.
include(cmake/Bundling.cmake)

if(NOT SKBUILD OR FASTSHARD_SYSTEM_LIBRARIES)
  find_package(TBB 2021 CONFIG QUIET)
  if(TBB_FOUND)
    target_link_libraries(fastshard_core PRIVATE TBB::tbb)
    target_compile_definitions(fastshard_core PRIVATE FASTSHARD_HAS_TBB)
  endif()
  message(STATUS "fastshard: oneTBB found: ${TBB_FOUND}")
  return()
endif()

execute_process(
  COMMAND ${bundling_python} -c
          "import os, sys; print(*[os.path.normpath(p + '/../../..') for p in sys.path if p.endswith('site-packages')], sep=';')"
  OUTPUT_VARIABLE python_prefixes OUTPUT_STRIP_TRAILING_WHITESPACE)
find_path(tbb_prefix include/oneapi/tbb/task_arena.h PATHS ${python_prefixes} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH NO_CACHE)
find_program(patchelf patchelf NO_CACHE)
if(NOT tbb_prefix OR NOT EXISTS ${tbb_prefix}/lib/libtbb.so.12 OR NOT patchelf)
  message(STATUS "fastshard: no oneTBB to bundle, so it will use plain threads")
  return()
endif()

set(private_name libfastshard_tbb.so.12)
set(private_tbb ${PROJECT_BINARY_DIR}/${private_name})
file(REAL_PATH ${tbb_prefix}/lib/libtbb.so.12 original_tbb)
configure_file(${original_tbb} ${private_tbb} COPYONLY USE_SOURCE_PERMISSIONS)
execute_process(COMMAND ${patchelf} --set-soname ${private_name} ${private_tbb} COMMAND_ERROR_IS_FATAL ANY)
# Only oneTBB's own headers: the prefix may hold others that clash with the system's.
file(COPY ${tbb_prefix}/include/oneapi DESTINATION ${PROJECT_BINARY_DIR}/tbb)
target_include_directories(fastshard_core SYSTEM PRIVATE ${PROJECT_BINARY_DIR}/tbb)
target_link_libraries(fastshard_core PRIVATE ${private_tbb})
target_compile_definitions(fastshard_core PRIVATE FASTSHARD_HAS_TBB)
install(PROGRAMS ${original_tbb} DESTINATION fastshard RENAME ${private_name})
file(GLOB_RECURSE tbb_licences ${tbb_prefix}/lib/python*/site-packages/tbb-*.dist-info/LICENSE*)
file(GLOB tbb_notices ${tbb_prefix}/share/doc/tbb/licensing/third-party-programs.txt)
install(FILES ${tbb_licences} ${tbb_notices} DESTINATION fastshard/licenses/oneTBB)
