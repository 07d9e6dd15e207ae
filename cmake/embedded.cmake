# The source from which `pare compile` makes libraries, as the table of compiler/library/embedded.h.
file(GLOB_RECURSE embedded CONFIGURE_DEPENDS
    include/pare/*.h src/base/*.h src/kernels/*.[ch] src/ops/*.[ch] src/fuse/*.[ch]
    src/runtime/*.[ch] src/compiler/library/templates/*.in)
list(FILTER embedded EXCLUDE REGEX "/(engine_file|engine_write|dispatch)\\.c$")
foreach(name arena bytes cpu error mapped_file name_map thread_pool)
    list(APPEND embedded ${PROJECT_SOURCE_DIR}/src/base/${name}.c)
endforeach()

set(embedded_texts "")
set(embedded_rows "")
foreach(file ${embedded})
    file(RELATIVE_PATH path ${PROJECT_SOURCE_DIR} ${file})
    string(MAKE_C_IDENTIFIER ${path} symbol)
    string(REGEX MATCH "/(.*)" path ${path})
    string(APPEND embedded_texts "EMBED(${symbol}, \"${file}\");\n")
    string(APPEND embedded_rows "    {\"${CMAKE_MATCH_1}\", ${symbol}},\n")
endforeach()

set(embedded_source ${PROJECT_BINARY_DIR}/generated/embedded.c)
configure_file(src/compiler/library/embedded.c.in ${embedded_source} @ONLY)
set_source_files_properties(${embedded_source} PROPERTIES OBJECT_DEPENDS "${embedded}")
