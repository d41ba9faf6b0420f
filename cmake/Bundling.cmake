# Gives `bundling_python`, whose packages supply libraries that a wheel carries.
include_guard()

option(FASTSHARD_SYSTEM_LIBRARIES "Link the system's oneTBB, decoders and libstdc++, as a conda package does" OFF)
set(FASTSHARD_BUNDLE_FROM "" CACHE PATH "The conda environment whose libraries a published wheel carries")

if(FASTSHARD_PYTHON)
  find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python QUIET COMPONENTS Interpreter)
endif()
if(FASTSHARD_SYSTEM_LIBRARIES)
  set(bundling_python "")
elseif(FASTSHARD_BUNDLE_FROM)
  set(bundling_python ${FASTSHARD_BUNDLE_FROM}/bin/python)
else()
  set(bundling_python ${Python_EXECUTABLE})
endif()
