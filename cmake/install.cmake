# `cmake --install`. A prefix has the folders of a build, bin, lib and share, whose files find each other by relative paths.
# So it can be moved, and the names of those folders are fixed.
include(CMakePackageConfigHelpers)

# The program, and every library and plug-in that is named dlrun_*.
set(DLR_LOADED_TARGETS "")
get_directory_property(targets BUILDSYSTEM_TARGETS)
list(FILTER targets INCLUDE REGEX "^dlrun(_|$)")
foreach(target ${targets})
  get_target_property(type ${target} TYPE)
  if(type STREQUAL EXECUTABLE)
    set(search $ORIGIN/../lib)
  elseif(type MATCHES "SHARED|MODULE")
    set(search $ORIGIN)
  else()
    continue()
  endif()
  # Also in the build, where CMake would else keep room for it with an empty entry, which means the working folder.
  set_target_properties(${target} PROPERTIES INSTALL_RPATH "${search}" BUILD_WITH_INSTALL_RPATH ON)
  if(NOT DLR_PACKAGE STREQUAL deb) # packaging/bundle sets the tarball's anew
    set_target_properties(${target} PROPERTIES INSTALL_RPATH_USE_LINK_PATH ON)
  endif()
  list(APPEND DLR_LOADED_TARGETS ${target})
endforeach()

# Builds what an install needs, and no tests.
add_custom_target(dlrun_installed)
add_dependencies(dlrun_installed ${DLR_LOADED_TARGETS} ${DLR_PUBLIC_TARGETS})

set(private_targets ${DLR_LOADED_TARGETS})
list(REMOVE_ITEM private_targets ${DLR_PUBLIC_TARGETS})
install(TARGETS ${private_targets} RUNTIME DESTINATION bin LIBRARY DESTINATION lib)
install(TARGETS ${DLR_PUBLIC_TARGETS} EXPORT dlrun RUNTIME DESTINATION bin LIBRARY DESTINATION lib ARCHIVE DESTINATION lib)
install(DIRECTORY ${engine}/dlrun DESTINATION include FILES_MATCHING PATTERN *.h)

install(FILES ${DLR_PKG_CONFIG_FILES} DESTINATION lib/pkgconfig)
install(EXPORT dlrun NAMESPACE dlrun:: FILE dlrun-targets.cmake DESTINATION lib/cmake/dlrun)
write_basic_package_version_file(${generated}/dlrun-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES cmake/dlrun-config.cmake ${generated}/dlrun-config-version.cmake DESTINATION lib/cmake/dlrun)

install(FILES LICENSE README.md DESTINATION share/doc/dlrun)
install(DIRECTORY docs third_party DESTINATION share/doc/dlrun)
install(DIRECTORY examples DESTINATION share/dlrun)

if(TARGET dlrun_cli)
  install(DIRECTORY scripts DESTINATION share/dlrun)
  install(CODE "set(modules [[${modules}]])")
  install(SCRIPT cmake/install_modules.cmake)
  if(NOT CMAKE_CROSSCOMPILING)
    install(CODE "set(program [[$<TARGET_FILE:dlrun_cli>]])
      set(source [[${PROJECT_SOURCE_DIR}]])
      set(page [[${generated}/dlrun.1]])")
    install(SCRIPT cmake/install_man_page.cmake)
  endif()
  install(FILES packaging/completion/bash.sh DESTINATION share/bash-completion/completions RENAME dlrun)
  if(DLR_PACKAGE STREQUAL deb) # Debian's zsh does not look in the usual folder
    install(FILES packaging/completion/_dlrun DESTINATION share/zsh/vendor-completions)
  else()
    install(FILES packaging/completion/_dlrun DESTINATION share/zsh/site-functions)
  endif()
  if(DLR_ROCK_MODULES)
    configure_file(packaging/rock_entry.lua.in ${generated}/dl.lua @ONLY)
    install(FILES ${generated}/dl.lua DESTINATION ${DLR_ROCK_MODULES})
  endif()
endif()
