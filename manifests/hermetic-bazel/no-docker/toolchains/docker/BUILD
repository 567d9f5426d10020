# bazel-toolchains clones rules_docker and registers these, so Bazel loads them whatever it builds.
package(default_visibility = ["//visibility:public"])

toolchain_type(name = "toolchain_type")

filegroup(name = "nothing")

[toolchain(
    name = "default_%s_toolchain" % system,
    toolchain = ":nothing",
    toolchain_type = ":toolchain_type",
) for system in ["linux", "osx", "windows"]]
