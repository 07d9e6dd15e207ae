# libpare_rt: loads and runs engines, with nothing beneath it but libc, libm and pthreads.
find_package(Threads REQUIRED)

pare_sources(runtime_sources base kernels ops fuse runtime)

# Only an instruction set's own folder is compiled for it; the choice is made at run time.
pare_sources(avx2_sources kernels/avx2 kernels/avxvnni)
pare_sources(avx512_sources kernels/avx512)
pare_sources(neon_sources kernels/neon)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64")
    list(REMOVE_ITEM runtime_sources ${neon_sources})
endif()
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    set_source_files_properties(${avx2_sources} PROPERTIES COMPILE_OPTIONS "-mavx2;-mfma")
    set_source_files_properties(${avx512_sources} PROPERTIES COMPILE_OPTIONS
        "-mavx512f;-mavx512bw;-mavx512dq;-mavx512vl;-mavx512vnni;-mfma")
else()
    list(REMOVE_ITEM runtime_sources ${avx2_sources} ${avx512_sources})
endif()

# The kernels' branches tell the fuzzer nothing, and counting them would slow it down.
if(PARE_FUZZ)
    pare_sources(kernel_sources kernels)
    set_property(SOURCE ${kernel_sources} APPEND PROPERTY COMPILE_OPTIONS -fno-sanitize=fuzzer-no-link)
endif()

add_library(pare_rt_objects OBJECT ${runtime_sources})
target_link_libraries(pare_rt_objects PUBLIC Threads::Threads m)

pare_library(pare_rt pare_rt rt pare_rt_objects)
target_link_libraries(pare_rt_static INTERFACE m -pthread)
install(TARGETS pare_rt_static EXPORT pare INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(FILES include/pare/runtime.h include/pare/types.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/pare)
pare_pkg_config(pare_rt "Runs pare's engines" "" "-lm -pthread")

foreach(example classify run_tensors)
    add_executable(${example} examples/${example}.c)
    target_link_libraries(${example} PRIVATE pare_rt)
endforeach()
