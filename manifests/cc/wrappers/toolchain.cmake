include("${CMAKE_CURRENT_LIST_DIR}/target.cmake")

# Finding no Debian, CMake would choose `lib64`.
if(NOT DEFINED CACHE{CMAKE_INSTALL_LIBDIR})
  set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries are installed")
endif()
# C++20 would otherwise take a scanner for modules, which `cc` lacks.
if(NOT DEFINED CMAKE_CXX_SCAN_FOR_MODULES)
  set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
endif()

if(mlstore_is_cross)
  # Only the target's system and packages are searched, and what the build has made itself.
  string(REPLACE ":" ";" mlstore_packages "$ENV{CMAKE_PREFIX_PATH}")
  list(APPEND CMAKE_FIND_ROOT_PATH ${mlstore_packages} "${mlstore_system}")
  list(APPEND CMAKE_FIND_ROOT_PATH $ENV{MLSTORE_BUILD_TOP} $ENV{out})
  set(CMAKE_FIND_ROOT_PATH_MODE_PROGRAM NEVER)
  set(CMAKE_FIND_ROOT_PATH_MODE_LIBRARY ONLY)
  set(CMAKE_FIND_ROOT_PATH_MODE_INCLUDE ONLY)
  set(CMAKE_FIND_ROOT_PATH_MODE_PACKAGE ONLY)
else()
  list(APPEND CMAKE_SYSTEM_PREFIX_PATH "${mlstore_system}/usr")
endif()
