# A toolchain file: Apple silicon, with the Clang, the headers and the linker of $ENV{ZIG}.
set(CMAKE_SYSTEM_NAME Darwin)
set(CMAKE_SYSTEM_PROCESSOR arm64)
# The oldest release that PyTorch's wheel runs on.
set(CMAKE_CXX_COMPILER $ENV{ZIG} c++ -target aarch64-macos.14.0)
# Zig has no install_name_tool, so libraries are linked with their installed names at once.
set(CMAKE_INSTALL_NAME_TOOL false)
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_BUILD_WITH_INSTALL_NAME_DIR ON)
# Zig would turn that sanitizer on in the files that are not optimised.
set(CMAKE_CXX_FLAGS_INIT -fno-sanitize=undefined)
