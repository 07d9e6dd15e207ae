# Installs all but the runtime. The program and libpare find their plug-ins in lib/pare, and TAO's
# names lie in lib/pare/tao, which is not on PATH.
set(private_folder ${CMAKE_INSTALL_LIBDIR}/pare)
set(plug_ins pare_onednn)
foreach(optional pare_mpi pare_cuda)
    if(TARGET ${optional})
        list(APPEND plug_ins ${optional})
    endif()
endforeach()
file(RELATIVE_PATH to_plug_ins ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR}/pare)
set_target_properties(pare PROPERTIES INSTALL_RPATH "$ORIGIN/${to_plug_ins}")
set_target_properties(pare_shared PROPERTIES INSTALL_RPATH "$ORIGIN/pare")
install(TARGETS pare pare_shared_static)
install(TARGETS ${plug_ins} LIBRARY DESTINATION ${private_folder})
install(FILES include/pare/pare.h DESTINATION ${CMAKE_INSTALL_INCLUDEDIR}/pare)
list(JOIN pare_modules " " requires)
pare_pkg_config(pare "Runs pare's commands and engines" "${requires}"
                "-lunistring -ldl -lm -pthread -Wl,-rpath,\${libdir}/pare")

file(MAKE_DIRECTORY ${generated}/tao)
file(RELATIVE_PATH to_program ${CMAKE_INSTALL_FULL_LIBDIR}/pare/tao ${CMAKE_INSTALL_FULL_BINDIR}/pare)
foreach(name ${tao_names})
    file(CREATE_LINK ${to_program} ${generated}/tao/${name} SYMBOLIC)
endforeach()
install(DIRECTORY ${generated}/tao DESTINATION ${private_folder})

pare_sources(generator_sources generate)
add_executable(pare_generate ${generator_sources})
target_link_libraries(pare_generate PRIVATE pare_cli)
add_custom_command(
    OUTPUT ${generated}/pare.1 ${generated}/_steps.py
    COMMAND pare_generate ${generated}/pare.1 ${generated}/_steps.py
    DEPENDS pare_generate)
add_custom_target(pare_generated ALL DEPENDS ${generated}/pare.1 ${generated}/_steps.py)
install(FILES ${generated}/pare.1 DESTINATION ${CMAKE_INSTALL_MANDIR}/man1)
install(DIRECTORY docs examples TYPE DOC)
install(FILES README.md CHANGELOG.md CONTRIBUTING.md LICENSE TYPE DOC)

add_custom_target(installed)
add_dependencies(installed pare pare_generated pare_rt pare_rt_static pare_shared pare_shared_static)

# The Python package is a small installation of its own, with the package's folder as the prefix.
set(python COMPONENT python EXCLUDE_FROM_ALL)
install(DIRECTORY python/pare/ DESTINATION . ${python} PATTERN __pycache__ EXCLUDE)
install(FILES ${generated}/_steps.py DESTINATION . ${python})
install(TARGETS pare pare_shared RUNTIME DESTINATION bin ${python}
        LIBRARY DESTINATION lib ${python} NAMELINK_SKIP)
install(TARGETS ${plug_ins} LIBRARY DESTINATION lib/pare ${python})

set(CPACK_GENERATOR DEB)
set(CPACK_PACKAGE_CONTACT "The pare project")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "Makes vision models small and fast")
set(CPACK_PACKAGE_DESCRIPTION
    "Trains, prunes, quantizes, compiles, measures and serves models for\nclassification, detection and segmentation.")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_SECTION science)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS_POLICY ">=")
set(CPACK_DEBIAN_PACKAGE_RECOMMENDS ca-certificates)
set(CPACK_DEBIAN_PACKAGE_SUGGESTS "gcc, openmpi-bin")
include(CPack)
