# Gives Catch2::Catch2WithMain and xtensor, which only the C++ tests need: the installed packages where
# there are any, else their sources.
include(FetchContent)

function(fastshard_fetch name repository tag)
  FetchContent_Declare(${name} GIT_REPOSITORY https://github.com/${repository}.git GIT_TAG ${tag}
                       GIT_SHALLOW TRUE)
  FetchContent_MakeAvailable(${name})
endfunction()

find_package(Catch2 3 QUIET)
if(NOT Catch2_FOUND)
  fastshard_fetch(Catch2 catchorg/Catch2 v3.8.1)
endif()

find_package(xtensor QUIET)
if(NOT xtensor_FOUND OR xtensor_VERSION VERSION_LESS 0.26)  # 0.26 moved the headers into folders.
  if(xtensor_FOUND)
    message(FATAL_ERROR "The tests need xtensor 0.26 or later, and found ${xtensor_VERSION} in ${xtensor_DIR}. "
                        "Pass -DCMAKE_DISABLE_FIND_PACKAGE_xtensor=ON to fetch a newer one.")
  endif()
  fastshard_fetch(xtl xtensor-stack/xtl 0.8.2)
  fastshard_fetch(xtensor xtensor-stack/xtensor 0.27.1)
endif()
