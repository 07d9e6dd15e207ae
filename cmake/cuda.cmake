# The GPU's plug-in. All but its folder nvidia/ is plain C, which the tests run on a simulated GPU.
pare_sources(cuda_sources device/cuda)
list(FILTER cuda_sources EXCLUDE REGEX "/nvidia/")
add_library(cuda_calls OBJECT ${cuda_sources})

if(PARE_CUDA)
    find_program(CMAKE_CUDA_COMPILER nvcc HINTS ${PROJECT_BINARY_DIR}/cuda/bin PATHS /usr/local/cuda/bin)
endif()
if(PARE_CUDA AND CMAKE_CUDA_COMPILER)
    get_filename_component(cuda_folder ${CMAKE_CUDA_COMPILER}/../.. ABSOLUTE)
    find_path(CUDNN_INCLUDE_FOLDER cudnn_graph.h HINTS ${cuda_folder}/include)
    find_library(CUDNN_LIBRARY NAMES libcudnn.so.9 HINTS ${cuda_folder}/lib64 ${cuda_folder}/lib)
endif()
if(NOT (PARE_CUDA AND CMAKE_CUDA_COMPILER AND CUDNN_INCLUDE_FOLDER AND CUDNN_LIBRARY))
    if(PARE_CUDA STREQUAL "ON")
        message(FATAL_ERROR "PARE_CUDA needs nvcc of CUDA 12 or later, and cuDNN 9; `make cuda` gets them")
    endif()
    return()
endif()

# Code for Ampere and Hopper; the driver compiles the rest for any other GPU from Turing on.
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
    set(CMAKE_CUDA_ARCHITECTURES 75-virtual 80-real 90)
endif()
set(CMAKE_CUDA_FLAGS_RELEASE -O3)
set(CMAKE_CUDA_VISIBILITY_PRESET hidden)
enable_language(CUDA)
find_package(CUDAToolkit 12 REQUIRED)

add_library(cuda_kernels OBJECT src/device/cuda/nvidia/kernels.cu)
set_target_properties(cuda_kernels PROPERTIES EXPORT_COMPILE_COMMANDS OFF COMPILE_OPTIONS
    "--fmad=false;-Xcompiler=-Wall,-Wextra,-Wno-missing-field-initializers;$<$<BOOL:${PARE_WERROR}>:-Werror=all-warnings>")

pare_sources(nvidia_sources device/cuda/nvidia)
add_library(pare_cuda MODULE ${nvidia_sources} $<TARGET_OBJECTS:plugin_support>)
target_include_directories(pare_cuda SYSTEM PRIVATE ${CUDNN_INCLUDE_FOLDER})
target_link_libraries(pare_cuda PRIVATE cuda_calls cuda_kernels ${CUDNN_LIBRARY} CUDA::cublas m)
target_link_options(pare_cuda PRIVATE ${no_undefined})
get_filename_component(cudnn_folder ${CUDNN_LIBRARY} DIRECTORY)
set(library_folders ${CUDAToolkit_LIBRARY_DIR} ${cudnn_folder})
set_target_properties(pare_cuda PROPERTIES
    BUILD_RPATH "${library_folders}" INSTALL_RPATH "${library_folders}")
add_dependencies(pare pare_cuda)
