# How what we build refers to others' libraries, so that an installed copy names as little of this machine as it can.

# Sets `variable` to the name by which the loader knows the shared library `file`, or to nothing if it is not one.
function(dlr_soname variable file)
  execute_process(COMMAND ${CMAKE_COMMAND} -E env LC_ALL=C ${CMAKE_OBJDUMP} -p ${file} OUTPUT_VARIABLE headers ERROR_QUIET)
  string(REGEX MATCH "SONAME +([^\n]+)" found "${headers}")
  set(${variable} "${CMAKE_MATCH_1}" PARENT_SCOPE)
endfunction()

# Sets `variable` to what finds `file` at run time: its soname if it is the system's or this is a package, else its path.
function(dlr_library_name variable file)
  dlr_soname(name ${file})
  if(NOT name)
    get_filename_component(name ${file} NAME)
  endif()
  get_filename_component(real ${file} REALPATH)
  set(${variable} ${file} PARENT_SCOPE)
  foreach(folder /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE} /usr/lib64 /usr/lib)
    get_filename_component(system ${folder}/${name} REALPATH)
    if(DLR_PACKAGE OR system STREQUAL real)
      set(${variable} ${name} PARENT_SCOPE)
    endif()
  endforeach()
endfunction()

# The same for a library that is opened at run time and not linked. The tarball then holds it, and the .deb depends on it.
function(dlr_opened_library variable file)
  dlr_library_name(name ${file})
  set(${variable} ${name} PARENT_SCOPE)
  set_property(GLOBAL APPEND PROPERTY DLR_OPENED_LIBRARIES ${file})
endfunction()

# Sets `variable` to the linker's flag for an item of target_link_libraries() that is not ours.
function(dlr_link_flag variable item)
  if(item STREQUAL "Threads::Threads")
    set(flag -pthread)
  elseif(TARGET ${item})
    message(FATAL_ERROR "A public library links the target ${item}, which its users will lack; link the file.")
  elseif(item MATCHES "^-")
    set(flag ${item})
  elseif(item MATCHES "^(.*/lib)?(m|dl|rt|pthread)(\\.a|\\.so)?$")
    set(flag -l${CMAKE_MATCH_2})
  elseif(NOT IS_ABSOLUTE ${item})
    set(flag -l${item})
  else()
    dlr_library_name(flag ${item})
    if(NOT IS_ABSOLUTE ${flag})
      set(flag -l:${flag}) # by soname, which needs no development package
    endif()
  endif()
  set(${variable} ${flag} PARENT_SCOPE)
endfunction()
