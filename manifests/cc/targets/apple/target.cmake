set(mlstore_system "$ENV{SDKROOT}")
if(DEFINED ENV{MLSTORE_BUILD_TOP})
  # The sandbox lets CMake see that these have a library, and then not read it.
  list(APPEND CMAKE_SYSTEM_IGNORE_PREFIX_PATH /opt/homebrew /opt/local /sw /usr/local)
endif()
