# `cmake --install` gives the static core, its public headers and a package for find_package(fastshard).
include(CMakePackageConfigHelpers)
include(GNUInstallDirs)

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/fastshard)
set_target_properties(fastshard_core PROPERTIES EXPORT_NAME core)
install(TARGETS fastshard_core EXPORT fastshard)
install(SCRIPT cmake/InstallHeaders.cmake)
install(EXPORT fastshard NAMESPACE fastshard:: FILE fastshardTargets.cmake DESTINATION ${package_folder})

get_target_property(core_libraries fastshard_core LINK_LIBRARIES)
if(TBB::tbb IN_LIST core_libraries)
  set(core_has_tbb TRUE)
else()
  set(core_has_tbb FALSE)
endif()
configure_package_config_file(cmake/fastshardConfig.cmake.in ${PROJECT_BINARY_DIR}/fastshardConfig.cmake
                              INSTALL_DESTINATION ${package_folder})
write_basic_package_version_file(${PROJECT_BINARY_DIR}/fastshardConfigVersion.cmake COMPATIBILITY SameMinorVersion)
install(FILES ${PROJECT_BINARY_DIR}/fastshardConfig.cmake ${PROJECT_BINARY_DIR}/fastshardConfigVersion.cmake
        DESTINATION ${package_folder})
