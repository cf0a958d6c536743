# A project that fetches dlrun from the git repository URL, and that dlrun must leave as it was.
cmake_minimum_required(VERSION 3.16)
project(parent LANGUAGES C)

macro(describe variable)
  get_directory_property(options COMPILE_OPTIONS)
  get_directory_property(definitions COMPILE_DEFINITIONS)
  get_directory_property(headers INCLUDE_DIRECTORIES)
  get_property(languages GLOBAL PROPERTY ENABLED_LANGUAGES)
  set(${variable} "${CMAKE_BUILD_TYPE}|${CMAKE_C_FLAGS}|${CMAKE_C_STANDARD}|${CMAKE_LIBRARY_OUTPUT_DIRECTORY}"
      "${options}|${definitions}|${headers}|${languages}")
endmacro()

describe(before)
include(FetchContent)
FetchContent_Declare(dlrun GIT_REPOSITORY ${URL} GIT_TAG main)
FetchContent_MakeAvailable(dlrun)
describe(after)
if(NOT before STREQUAL after)
  message(FATAL_ERROR "dlrun changed ${before} to ${after}")
endif()

get_directory_property(targets DIRECTORY ${dlrun_SOURCE_DIR} BUILDSYSTEM_TARGETS)
list(FILTER targets EXCLUDE REGEX "^dlrun(_static|_serve|_installed|_engine|_portable|_avx2|_avx512)?$")
if(targets)
  message(FATAL_ERROR "dlrun brought more than its engine: ${targets}")
endif()

foreach(kind "" _static)
  add_executable(regression${kind} ${dlrun_SOURCE_DIR}/examples/regression.c private_headers.c)
  target_link_libraries(regression${kind} PRIVATE dlrun::dlrun${kind})
endforeach()
