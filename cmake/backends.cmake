# Training back ends are plug-ins, so commands that only run a model never load their libraries.
find_package(OpenMP REQUIRED COMPONENTS C)
find_path(DNNL_INCLUDE_FOLDER dnnl.h REQUIRED)
find_library(DNNL_LIBRARY dnnl REQUIRED)

pare_sources(onednn_sources device/onednn)
list(FILTER onednn_sources EXCLUDE REGEX "/loops\\.c$")

# The plug-in's own copies. clang-tidy misreads va_list in a file that is listed twice.
add_library(plugin_support OBJECT src/base/error.c src/ops/tensor.c)
set_target_properties(plugin_support PROPERTIES EXPORT_COMPILE_COMMANDS OFF)

add_library(pare_onednn MODULE ${onednn_sources} $<TARGET_OBJECTS:plugin_support>)
target_include_directories(pare_onednn SYSTEM PRIVATE ${DNNL_INCLUDE_FOLDER})
target_link_libraries(pare_onednn PRIVATE ${DNNL_LIBRARY} OpenMP::OpenMP_C m)
target_link_options(pare_onednn PRIVATE ${no_undefined})

# The inner loops, for one instruction set and both element types.
function(pare_onednn_loops instruction_set)
    foreach(type f32 bf16)
        set(name loops_${type}_${instruction_set})
        add_library(${name} OBJECT src/device/onednn/loops.c)
        target_compile_definitions(${name} PRIVATE
            LOOP_TABLE=${name} LOOP_BF16=$<STREQUAL:${type},bf16>)
        target_compile_options(${name} PRIVATE -fopenmp-simd -fno-trapping-math ${ARGN})
        target_link_libraries(pare_onednn PRIVATE ${name})
    endforeach()
endfunction()

pare_onednn_loops(baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
    pare_onednn_loops(avx2 -mavx2 -mfma)
    pare_onednn_loops(avx512 -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma
                      -mprefer-vector-width=512)
endif()

add_dependencies(pare_objects pare_onednn)

# So is MPI, which only a run of several ranks loads.
if(PARE_MPI)
    find_package(MPI COMPONENTS C)
endif()
if(PARE_MPI AND MPI_FOUND)
    add_library(pare_mpi MODULE src/ranks/mpi/transport.c)
    target_link_libraries(pare_mpi PRIVATE MPI::MPI_C)
    add_dependencies(pare_objects pare_mpi)
endif()
