# libpare and the pare program: everything above the runtime.
find_package(PkgConfig REQUIRED)
set(pare_modules
    expat jansson libarchive libcurl libexif libjpeg libmicrohttpd libpcre2-8 libpng libprotobuf-c
    libsodium libwebp libwebpdemux libxxhash stb yaml-0.1 zlib)
pkg_check_modules(LIBRARIES REQUIRED IMPORTED_TARGET ${pare_modules})

find_library(UNISTRING_LIBRARY unistring REQUIRED)

find_program(PROTOC_C protoc-c REQUIRED)
find_path(ONNX_PROTO_FOLDER onnx.proto PATH_SUFFIXES onnx REQUIRED)
set(generated ${PROJECT_BINARY_DIR}/generated)

# Generates the C of a protobuf schema, and adds it to `schema_sources`.
function(pare_schema folder name)
    add_custom_command(
        OUTPUT ${generated}/${name}.pb-c.c ${generated}/${name}.pb-c.h
        COMMAND ${CMAKE_COMMAND} -E make_directory ${generated}
        COMMAND ${PROTOC_C} --c_out=${generated} --proto_path=${folder} ${name}.proto
        DEPENDS ${folder}/${name}.proto)
    set(schema_sources ${schema_sources} ${generated}/${name}.pb-c.c PARENT_SCOPE)
endfunction()

pare_schema(${ONNX_PROTO_FOLDER} onnx)
pare_schema(${PROJECT_SOURCE_DIR}/src/formats/tensorflow frozen)
pare_schema(${PROJECT_SOURCE_DIR}/src/formats/tensorflow example)

pare_sources(toolkit_sources
    ranks numeric graph formats passes compiler device data models tasks measure train prune quant recipe
    jobs serve workflow report search compat/blueoil steps api)
list(FILTER toolkit_sources EXCLUDE REGEX "/src/(device/(onednn|cuda)|ranks/mpi)/")

set(page ${PROJECT_SOURCE_DIR}/src/serve/page.html)
set_source_files_properties(src/serve/routes.c PROPERTIES
    COMPILE_DEFINITIONS PAGE_PATH="${page}" OBJECT_DEPENDS ${page})

include(cmake/embedded.cmake)
add_library(pare_objects OBJECT ${toolkit_sources} ${schema_sources} ${embedded_source})
target_include_directories(pare_objects SYSTEM PUBLIC ${generated})
target_link_libraries(pare_objects PUBLIC PkgConfig::LIBRARIES Threads::Threads m ${CMAKE_DL_LIBS})
target_link_libraries(pare_objects PUBLIC ${UNISTRING_LIBRARY})

# The program and the tests use internal functions, which the shared library hides.
add_library(pare_internal STATIC $<TARGET_OBJECTS:pare_rt_objects>)
target_link_libraries(pare_internal PUBLIC pare_objects)

pare_sources(cli_sources compat/tao cli)
list(FILTER cli_sources EXCLUDE REGEX "/main\\.c$")
add_library(pare_cli STATIC ${cli_sources})
target_link_libraries(pare_cli PUBLIC pare_internal)
add_executable(pare src/cli/main.c)
target_link_libraries(pare PRIVATE pare_objects pare_cli)

# TAO's programs are the same one, under other names in a folder of their own.
set(tao_names classification converter tao-converter tao-dataset-convert ngc tao)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/tao)
foreach(name ${tao_names})
    file(CREATE_LINK ../pare ${PROJECT_BINARY_DIR}/tao/${name} SYMBOLIC)
endforeach()

pare_library(pare_shared pare pare pare_objects pare_rt_objects)
