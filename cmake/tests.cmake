# Each file of tests/unit is a cmocka program; each of tests/tools is a helper for tests/python.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(test_support STATIC ${support_sources})
# No function that takes wide vectors is called from another file.
set_source_files_properties(tests/support/wide_kernels.c tests/support/sparse_wide.c PROPERTIES COMPILE_OPTIONS "-Wno-psabi;-O2")
target_include_directories(test_support PUBLIC tests)
target_link_libraries(test_support PUBLIC pare_cli PkgConfig::CMOCKA)
target_compile_definitions(test_support PUBLIC FIXTURE_FOLDER="${PROJECT_SOURCE_DIR}/tests/fixtures")

file(GLOB test_sources CONFIGURE_DEPENDS tests/unit/*.c tests/tools/*.c)
foreach(source ${test_sources})
    get_filename_component(name ${source} NAME_WE)
    add_executable(${name} ${source})
    target_link_libraries(${name} PRIVATE test_support)
    if(name MATCHES "^test_")
        add_test(NAME ${name} COMMAND ${name})
        # LeakSanitizer misreads the bounds of a plug-in's thread-local storage, and crashes.
        set_tests_properties(${name} PROPERTIES ENVIRONMENT ASAN_OPTIONS=intercept_tls_get_addr=0)
    endif()
endforeach()

# The CUDA back end on a simulated GPU. With its folder in LD_LIBRARY_PATH it is the device "cuda".
add_library(simulated_gpu MODULE tests/simulated_gpu/gpu.c $<TARGET_OBJECTS:plugin_support>)
target_compile_options(simulated_gpu PRIVATE -fno-strict-aliasing)
target_link_libraries(simulated_gpu PRIVATE cuda_calls m)
set_target_properties(simulated_gpu PROPERTIES OUTPUT_NAME pare_cuda LIBRARY_OUTPUT_DIRECTORY simulated)
target_compile_definitions(test_train_backend PRIVATE SIMULATED_GPU="$<TARGET_FILE:simulated_gpu>")
add_dependencies(test_train_backend simulated_gpu)

add_library(failing_allocation MODULE tests/faults/allocation.c)

# The fuzz targets run on stored inputs in any build, and under libFuzzer in Clang's sanitized one.
file(GLOB fuzz_sources CONFIGURE_DEPENDS tests/fuzz/*.c)
list(FILTER fuzz_sources EXCLUDE REGEX "/main\\.c$")
add_library(fuzz_targets OBJECT ${fuzz_sources})
target_link_libraries(fuzz_targets PUBLIC test_support)
target_link_libraries(test_hostile PRIVATE fuzz_targets)
add_library(fuzz_main OBJECT tests/fuzz/main.c)
target_link_libraries(fuzz_main PUBLIC test_support)
if(PARE_FUZZ)
    add_executable(fuzz)
    target_link_libraries(fuzz PRIVATE fuzz_main fuzz_targets)
    target_link_options(fuzz PRIVATE -fsanitize=fuzzer)
endif()
