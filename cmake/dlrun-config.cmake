# find_package(dlrun [COMPONENTS io parallel lua]) gives dlrun::dlrun and the components that were built, such as dlrun::io.
# Each has a static twin, such as dlrun::dlrun_static.
include(${CMAKE_CURRENT_LIST_DIR}/dlrun-targets.cmake)

foreach(_dlrun_part ${dlrun_FIND_COMPONENTS})
  set(dlrun_${_dlrun_part}_FOUND FALSE)
  if(TARGET dlrun::${_dlrun_part})
    set(dlrun_${_dlrun_part}_FOUND TRUE)
  elseif(dlrun_FIND_REQUIRED_${_dlrun_part})
    set(dlrun_FOUND FALSE)
    set(dlrun_NOT_FOUND_MESSAGE "This dlrun was built without '${_dlrun_part}'. The components are io, parallel and lua.")
  endif()
endforeach()
