# Each file of tests/unit is a cmocka program; each of tests/tools is a helper for tests/python.
pkg_check_modules(CMOCKA REQUIRED IMPORTED_TARGET cmocka)

file(GLOB support_sources CONFIGURE_DEPENDS tests/support/*.c)
add_library(test_support STATIC ${support_sources})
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
    endif()
endforeach()
