cmake_minimum_required(VERSION 3.22)
project(TorchAmpdev LANGUAGES CXX)

option(AMPDEV_WERROR "Treat compiler warnings as errors" OFF)
option(AMPDEV_UNITY "Compile each directory as one file: faster from clean, slower after an edit" OFF)
set(AMPDEV_PACKAGE_DIR "${PROJECT_SOURCE_DIR}/torch_ampdev" CACHE PATH
    "The Python package that receives the built files")

find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
include(cmake/Torch.cmake)

find_program(AMPDEV_CCACHE ccache)
if(AMPDEV_CCACHE AND NOT DEFINED CMAKE_CXX_COMPILER_LAUNCHER)
  set(CMAKE_CXX_COMPILER_LAUNCHER "${AMPDEV_CCACHE}")
endif()

add_library(ampdev_options INTERFACE)
target_compile_features(ampdev_options INTERFACE cxx_std_20)
# Without -fopenmp, at::parallel_for is silently serial. torch brings the runtime.
target_compile_options(ampdev_options INTERFACE
  -O2 -fPIC -fno-semantic-interposition -fopenmp -Wall -Wextra $<$<BOOL:${AMPDEV_WERROR}>:-Werror>)
target_compile_definitions(ampdev_options INTERFACE NDEBUG)
target_include_directories(ampdev_options INTERFACE csrc include third_party)
target_link_libraries(ampdev_options INTERFACE TorchAmpdev::libtorch)

# These include little of ATen, so the precompiled header would only slow them down.
file(GLOB runtime_sources CONFIGURE_DEPENDS
  third_party/ampdrv/*.cpp third_party/ampdrv/ledger/*.cpp csrc/runtime/*.cpp)
add_library(ampdev_runtime OBJECT ${runtime_sources})
target_link_libraries(ampdev_runtime PRIVATE ampdev_options)

# Every op crosses the bridge, so it is always one unit, whose parts the compiler can inline.
file(GLOB bridge_sources CONFIGURE_DEPENDS csrc/bridge/*.cpp)
add_library(ampdev_bridge OBJECT ${bridge_sources})
target_link_libraries(ampdev_bridge PRIVATE ampdev_options)
set_target_properties(ampdev_bridge PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

file(GLOB library_sources CONFIGURE_DEPENDS
  csrc/*.cpp csrc/amp/*.cpp csrc/distributed/*.cpp csrc/observers/*.cpp csrc/ops/*.cpp csrc/ops/*/*.cpp)
add_library(torch_ampdev SHARED ${library_sources})
target_link_libraries(torch_ampdev PRIVATE ampdev_options ampdev_runtime ampdev_bridge)
# Parsing these two is most of the time that a small file takes.
target_precompile_headers(torch_ampdev PRIVATE <ATen/ATen.h> <torch/library.h>)
target_link_options(torch_ampdev PRIVATE -fopenmp LINKER:-Bsymbolic-functions LINKER:--no-undefined)
set_target_properties(torch_ampdev PROPERTIES
  LIBRARY_OUTPUT_DIRECTORY "${AMPDEV_PACKAGE_DIR}/lib"
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/../../torch/lib")
# A tiny op is mostly calls, so these go straight to their targets.
foreach(target ampdev_runtime ampdev_bridge torch_ampdev)
  target_compile_options(${target} PRIVATE -fno-plt -fvisibility-inlines-hidden)
endforeach()
include(cmake/Kernels.cmake)
include(cmake/Package.cmake)

file(GLOB binding_sources CONFIGURE_DEPENDS csrc/python/*.cpp)
Python_add_library(_C MODULE WITH_SOABI ${binding_sources})
target_link_libraries(_C PRIVATE ampdev_options torch_ampdev "${AMPDEV_TORCH_DIR}/lib/libtorch_python.so")
set_target_properties(_C PROPERTIES
  UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0  # pybind11 is then compiled once.
  CXX_VISIBILITY_PRESET hidden
  LIBRARY_OUTPUT_DIRECTORY "${AMPDEV_PACKAGE_DIR}"
  BUILD_WITH_INSTALL_RPATH ON
  INSTALL_RPATH "$ORIGIN/lib;$ORIGIN/../torch/lib")

include(cmake/BuiltFor.cmake)
if(AMPDEV_UNITY)
  include(cmake/Unity.cmake)
endif()
