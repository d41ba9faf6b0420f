# Gives `bundling_python`, whose blosc2 and tbb-devel packages supply the libraries that a wheel carries.
include_guard()

option(FASTSHARD_SYSTEM_LIBRARIES "Link the system's oneTBB, decoders and libstdc++, as a conda package does" OFF)
set(FASTSHARD_BUNDLE_FROM "" CACHE FILEPATH "The Python that has blosc2 and tbb-devel, if not the one built for")

if(FASTSHARD_PYTHON)
  find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
else()
  find_package(Python QUIET COMPONENTS Interpreter)
endif()
if(FASTSHARD_SYSTEM_LIBRARIES)
  set(bundling_python "")
elseif(FASTSHARD_BUNDLE_FROM)
  set(bundling_python ${FASTSHARD_BUNDLE_FROM})
else()
  set(bundling_python ${Python_EXECUTABLE})
endif()
