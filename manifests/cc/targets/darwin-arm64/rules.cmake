# CMake asks `sw_vers` whether macOS has run paths, and with no answer refuses `@rpath` libraries.
set(CMAKE_SHARED_LIBRARY_RUNTIME_C_FLAG "-Wl,-rpath,")
