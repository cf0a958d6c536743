# Runs as part of an install: copies what the links in the build's folder `modules` lead to.
file(GLOB_RECURSE files FOLLOW_SYMLINKS RELATIVE ${modules} ${modules}/*)
list(FILTER files EXCLUDE REGEX "\\.[ch]$")
foreach(file ${files})
  get_filename_component(source ${modules}/${file} REALPATH)
  get_filename_component(folder ${CMAKE_INSTALL_PREFIX}/share/dlrun/lua/${file} DIRECTORY)
  get_filename_component(name ${file} NAME)
  file(INSTALL DESTINATION ${folder} TYPE FILE MESSAGE_NEVER RENAME ${name} FILES ${source})
endforeach()
