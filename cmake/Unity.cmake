# Compiles many files as one, so that torch's headers are parsed once for all of them. Files are
# grouped by namespace, so private names can clash only there.

# This bounds one compiler's memory, and leaves work for other cores.
set(files_in_a_group 20)

# Every allocation passes through the allocator, the pool and the ledger, which can then be inlined.
set_target_properties(ampdev_runtime PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)

foreach(target torch_ampdev ampdev_kernels)
  get_target_property(sources ${target} SOURCES)
  list(FILTER sources INCLUDE REGEX "\\.cpp$")
  foreach(source IN LISTS sources)
    cmake_path(GET source PARENT_PATH directory)
    string(REGEX REPLACE "(/csrc/ops)/[a-z]+$" "\\1" directory "${directory}")
    cmake_path(GET directory FILENAME name)
    math(EXPR group "(${seen_in_${name}} + 0) / ${files_in_a_group}")
    math(EXPR seen_in_${name} "${seen_in_${name}} + 1")
    set_source_files_properties("${source}" PROPERTIES UNITY_GROUP "${name}${group}")
  endforeach()
  # So few files do not repay a precompiled header, which they would all have to wait for.
  set_target_properties(${target} PROPERTIES
    UNITY_BUILD ON UNITY_BUILD_MODE GROUP DISABLE_PRECOMPILE_HEADERS ON)
endforeach()

# A unity file includes by absolute path, which would otherwise end up in error messages.
target_compile_options(ampdev_options INTERFACE "-fmacro-prefix-map=${PROJECT_SOURCE_DIR}/=")

# Sources may count on the precompiled header's contents.
get_target_property(headers torch_ampdev PRECOMPILE_HEADERS)
list(TRANSFORM headers PREPEND "#include ")
list(JOIN headers "\n" includes)
set_target_properties(torch_ampdev PROPERTIES UNITY_BUILD_CODE_BEFORE_INCLUDE "${includes}")
