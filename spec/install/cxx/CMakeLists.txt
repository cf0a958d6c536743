# A project that knows no C, against an installed dlrun.
cmake_minimum_required(VERSION 3.16)
project(host LANGUAGES CXX)
find_package(dlrun 0.1 REQUIRED COMPONENTS io parallel)
foreach(kind "" _static)
  add_executable(host${kind} host.cpp)
  target_link_libraries(host${kind} PRIVATE dlrun::io${kind} dlrun::parallel${kind})
endforeach()

find_package(dlrun QUIET COMPONENTS telepathy)
if(dlrun_FOUND)
  message(FATAL_ERROR "A component that does not exist was found.")
endif()
