set(mlstore_system "@cc-core@/x86_64-conda-linux-gnu/sysroot")
