# The Python extension. It does not link torch, so one build serves every torch release.
find_package(Python 3.9 REQUIRED COMPONENTS Interpreter Development.Module)
# On Python 3.9 pybind11 imports distutils, which a venv can redirect to a setuptools that pip's isolation hides.
set(ENV{SETUPTOOLS_USE_DISTUTILS} stdlib)
find_package(pybind11 CONFIG REQUIRED)
file(GLOB binding_sources CONFIGURE_DEPENDS cpp/bindings/*.cpp)
pybind11_add_module(_native NO_EXTRAS ${binding_sources})
target_compile_options(_native PRIVATE -O1)
target_link_libraries(_native PRIVATE fastshard::core)
set_target_properties(_native PROPERTIES UNITY_BUILD ${FASTSHARD_UNITY} UNITY_BUILD_BATCH_SIZE 0)
set_property(TARGET _native PROPERTY INSTALL_RPATH $ORIGIN ${jpeg_folder})

# An older conda environment's libstdc++ may lack what the system's compiler assumes.
include(CheckCXXSourceCompiles)
set(CMAKE_REQUIRED_LINK_OPTIONS -static-libstdc++)
check_cxx_source_compiles("#include <string>\nint main() { return std::stoi(\"0\"); }" FASTSHARD_STATIC_LIBSTDCXX)
unset(CMAKE_REQUIRED_LINK_OPTIONS)
if(FASTSHARD_STATIC_LIBSTDCXX AND NOT FASTSHARD_SANITIZE AND NOT FASTSHARD_SYSTEM_LIBRARIES)
  # With -Bsymbolic, no other copy of the library stands in for the templates that were compiled here.
  target_link_options(_native PRIVATE -static-libstdc++ LINKER:--exclude-libs,ALL,-Bsymbolic)
endif()
install(TARGETS _native DESTINATION fastshard)
install(FILES cmake/runtime-licences.txt DESTINATION fastshard/licenses)
