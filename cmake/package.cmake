# CPack's settings for the kind of package in DLR_PACKAGE. packaging/build configures, builds and packs.
get_property(opened GLOBAL PROPERTY DLR_OPENED_LIBRARIES)

set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "deep learning engine in C, scripted from LuaJIT")
set(CPACK_PACKAGE_DESCRIPTION "The dlrun program with its Lua modules and training scripts, and the C
libraries with their headers. It has PyTorch's names and numerics, and runs on
one core, on GPUs or across a Slurm cluster.")
set(CPACK_PACKAGE_CONTACT "The dlrun authors <dlrun@localhost>" CACHE STRING "The .deb's maintainer")
set(CPACK_STRIP_FILES ON)

if(DLR_PACKAGE STREQUAL deb)
  set(depends "")
  foreach(library ${opened})
    get_filename_component(library ${library} REALPATH)
    get_filename_component(library ${library} NAME) # dpkg may know its folder as /lib or as /usr/lib
    execute_process(COMMAND dpkg-query --search */${library} OUTPUT_VARIABLE owner ERROR_QUIET)
    if(NOT owner MATCHES "^([^:]+):")
      message(FATAL_ERROR "The .deb cannot depend on ${library}, which is in no installed package.")
    endif()
    list(APPEND depends ${CMAKE_MATCH_1})
  endforeach()
  list(JOIN depends ", " CPACK_DEBIAN_PACKAGE_DEPENDS)
  set(CPACK_GENERATOR DEB)
  set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
  set(CPACK_DEBIAN_COMPRESSION_TYPE xz)
  set(CPACK_DEBIAN_PACKAGE_SECTION science)
  set(CPACK_DEBIAN_PACKAGE_RECOMMENDS "ca-certificates, openmpi-bin")
  set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
  set(CPACK_DEBIAN_PACKAGE_GENERATE_SHLIBS ON)
  install(FILES LICENSE DESTINATION share/doc/dlrun RENAME copyright)
elseif(DLR_PACKAGE STREQUAL tarball AND DLR_BUNDLE_FROM)
  set(CPACK_GENERATOR TXZ)
  set(CPACK_PACKAGE_FILE_NAME dlrun-${PROJECT_VERSION}-linux-${CMAKE_SYSTEM_PROCESSOR})
  install(CODE "
    execute_process(COMMAND [[${PROJECT_SOURCE_DIR}/packaging/bundle]] \"\${CMAKE_INSTALL_PREFIX}\" [[${DLR_BUNDLE_FROM}]]
                            ${opened} RESULT_VARIABLE failed)
    if(failed)
      message(FATAL_ERROR \"The libraries could not be bundled.\")
    endif()")
else()
  message(FATAL_ERROR "DLR_PACKAGE is set by packaging/build, to deb or tarball.")
endif()
include(CPack)
