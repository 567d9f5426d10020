set(CMAKE_SYSTEM_NAME Linux)
set(CMAKE_SYSTEM_PROCESSOR aarch64)
set(mlstore_system "@out@/aarch64-conda-linux-gnu/sysroot")
set(mlstore_is_cross TRUE)
