# The program finds its plug-ins in lib/pare. TAO's names lie in lib/pare/tao, which is not on PATH.
set_target_properties(pare PROPERTIES INSTALL_RPATH "$ORIGIN/../lib/pare")
install(TARGETS pare RUNTIME DESTINATION bin)
install(TARGETS pare_onednn LIBRARY DESTINATION lib/pare)
if(TARGET pare_mpi)
    install(TARGETS pare_mpi LIBRARY DESTINATION lib/pare)
endif()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated/tao)
foreach(name ${tao_names})
    file(CREATE_LINK ../../../bin/pare ${PROJECT_BINARY_DIR}/generated/tao/${name} SYMBOLIC)
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/generated/tao DESTINATION lib/pare)
