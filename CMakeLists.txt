cmake_minimum_required(VERSION 3.20)
project(pare VERSION 0.1.0 LANGUAGES C)

option(PARE_WERROR "Treat warnings as errors" OFF)
option(PARE_SANITIZE "Build with AddressSanitizer and UndefinedBehaviorSanitizer; with Clang, the fuzzer too" OFF)
option(PARE_RUNTIME_ONLY "Build only libpare_rt and its examples, which need no other library" OFF)
option(PARE_MPI "Build the plug-in for several ranks, if MPI is installed" ON)
set(PARE_CUDA AUTO CACHE STRING "Build the plug-in for NVIDIA GPUs: ON, OFF, or AUTO if CUDA is there")
option(PARE_TESTS "Build the tests" ON)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_C_FLAGS_RELEASE "-O3 -g1")
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_C_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_BUILD_RPATH_USE_ORIGIN ON)
set(CMAKE_BUILD_RPATH "$ORIGIN") # Where plug-ins are found.

# A compiler that fused multiplies and adds by itself would change how INT8 results round.
add_compile_options(-Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes
                    -ffp-contract=off -fno-math-errno)
add_compile_definitions(_GNU_SOURCE PARE_VERSION="${PROJECT_VERSION}")
include_directories(include src)
if(PARE_WERROR)
    add_compile_options(-Werror)
endif()
set(no_undefined -Wl,--no-undefined)
if(PARE_SANITIZE)
    add_compile_options(-O1 -fsanitize=address,undefined -fno-sanitize-recover=all)
    add_compile_definitions(PARE_SANITIZE)
    if(CMAKE_C_COMPILER_ID STREQUAL Clang)
        set(PARE_FUZZ ON)
        add_compile_options(-fsanitize=fuzzer-no-link -Wno-pass-failed) # Checks stop vectorization.
        set(no_undefined "") # Clang leaves the sanitizers' functions for the program to bring.
    endif()
    # ASan calls dlopen from its own library, which sees our RPATH but would not see a RUNPATH.
    add_link_options(-fsanitize=address,undefined -Wl,--disable-new-dtags)
endif()

# Every C file beneath the named folders of src/.
function(pare_sources variable)
    list(TRANSFORM ARGN REPLACE "(.+)" "${PROJECT_SOURCE_DIR}/src/\\1/*.c")
    file(GLOB_RECURSE files CONFIGURE_DEPENDS ${ARGN})
    set(${variable} ${files} PARENT_SCOPE)
endfunction()

include(cmake/libraries.cmake)
include(cmake/runtime.cmake)
if(PARE_RUNTIME_ONLY)
    return()
endif()
include(cmake/toolkit.cmake)
include(cmake/backends.cmake)
include(cmake/cuda.cmake)
include(cmake/install.cmake)
if(PARE_TESTS)
    enable_testing()
    include(cmake/tests.cmake)
endif()
