# What libpare_rt and libpare have in common: a shared and a static form, and their installation.
set(CMAKE_INSTALL_LIBDIR lib CACHE PATH "The libraries' folder, beneath the prefix")
include(GNUInstallDirs)
include(CMakePackageConfigHelpers)

# Programs keep working in every later release, so this does not follow the version.
set(soname_version 0)

# `target` is the shared library, and `target`_static the other. ARGN are their object libraries.
function(pare_library target file_name export_name)
    add_library(${target} SHARED)
    target_link_libraries(${target} PRIVATE ${ARGN})
    target_link_options(${target} PRIVATE ${no_undefined})
    set_target_properties(${target} PROPERTIES OUTPUT_NAME ${file_name} EXPORT_NAME ${export_name}
        VERSION ${PROJECT_VERSION} SOVERSION ${soname_version})
    install(TARGETS ${target} EXPORT pare INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})

    # One object in which only the public names are global, so that none clashes with a program's.
    set(whole ${PROJECT_BINARY_DIR}/generated/${file_name}.o)
    list(TRANSFORM ARGN REPLACE "(.+)" "$<TARGET_OBJECTS:\\1>" OUTPUT_VARIABLE objects)
    add_custom_command(
        OUTPUT ${whole}
        COMMAND ${CMAKE_LINKER} -r -o ${whole} ${objects}
        COMMAND ${CMAKE_OBJCOPY} --strip-debug --wildcard --keep-global-symbol=pare_* ${whole}
        DEPENDS ${ARGN} ${objects}
        COMMAND_EXPAND_LISTS VERBATIM)
    add_library(${target}_static STATIC ${whole})
    set_target_properties(${target}_static PROPERTIES OUTPUT_NAME ${file_name} LINKER_LANGUAGE C
        EXPORT_NAME ${export_name}_static)
endfunction()

# The file finds the prefix from its own place, so an installation may be moved.
function(pare_pkg_config name description private_requires private_libraries)
    file(RELATIVE_PATH to_prefix ${CMAKE_INSTALL_FULL_LIBDIR}/pkgconfig ${CMAKE_INSTALL_PREFIX})
    file(RELATIVE_PATH to_headers ${CMAKE_INSTALL_PREFIX} ${CMAKE_INSTALL_FULL_INCLUDEDIR})
    string(REGEX REPLACE "/$" "" to_prefix ${to_prefix})
    configure_file(${PROJECT_SOURCE_DIR}/cmake/pare.pc.in generated/${name}.pc @ONLY)
    install(FILES ${PROJECT_BINARY_DIR}/generated/${name}.pc
            DESTINATION ${CMAKE_INSTALL_LIBDIR}/pkgconfig)
endfunction()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
set(version_file ${PROJECT_BINARY_DIR}/generated/pare-config-version.cmake)
write_basic_package_version_file(${version_file} COMPATIBILITY AnyNewerVersion)
install(FILES ${version_file} DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/pare)
install(EXPORT pare NAMESPACE pare:: FILE pare-config.cmake
        DESTINATION ${CMAKE_INSTALL_LIBDIR}/cmake/pare)
