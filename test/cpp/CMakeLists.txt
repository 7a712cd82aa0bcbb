# Builds as any user's project does. docs/cpp.md has the commands.
cmake_minimum_required(VERSION 3.22)
project(TorchAmpdevTests LANGUAGES CXX)

find_package(TorchAmpdev REQUIRED)

add_executable(amp_tests main.cpp asserts_test.cpp autocast_test.cpp grad_scaler_test.cpp
                         sparse_test.cpp state_test.cpp training_test.cpp)
target_link_libraries(amp_tests PRIVATE TorchAmpdev::torch_ampdev)
target_compile_options(amp_tests PRIVATE -Wall -Wextra -Werror)
# Parsing libtorch's headers is most of the build, so do it once.
set_target_properties(amp_tests PROPERTIES UNITY_BUILD ON)

# It calls nothing in the library, so a linker that drops unused libraries must not drop ours.
add_executable(only_the_header only_the_header.cpp)
target_link_libraries(only_the_header PRIVATE -Wl,--as-needed TorchAmpdev::torch_ampdev)
set_target_properties(only_the_header PROPERTIES EXCLUDE_FROM_ALL ON)
