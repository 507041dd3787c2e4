cmake_minimum_required(VERSION 3.18)
project(feedmill LANGUAGES CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)

find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS native/*/*.cpp)
list(FILTER sources EXCLUDE REGEX "/fuzz/[^/]+$")
# NOMINSIZE: nanobind would otherwise compile the kernels with -Os.
nanobind_add_module(_native NOMINSIZE ${sources})
target_include_directories(_native PRIVATE native)
target_compile_options(_native PRIVATE -Wall -Wextra)
# Fused multiply-adds round otherwise. A server must get the bits that training got, a
# mixture's draws those that numpy counts with, an image the same pixels and a plan the same packs on
# any CPU.
set_source_files_properties(native/transform/numbers.cpp native/rows/mixing.cpp
  native/images/crops.cpp native/images/resize.cpp
  native/packing/find_patterns.cpp native/packing/knots.cpp native/packing/simplex.cpp
  PROPERTIES COMPILE_OPTIONS -ffp-contract=off)

install(TARGETS _native LIBRARY DESTINATION feedmill)
