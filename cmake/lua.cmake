# The dlrun program and its Lua modules, in share/dlrun/lua. Sources are linked there, so edits need no rebuild.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(PC_LUAJIT QUIET luajit)
endif()
find_path(LUAJIT_INCLUDE_DIR luajit.h HINTS ${PC_LUAJIT_INCLUDE_DIRS} PATH_SUFFIXES luajit-2.1)
find_library(LUAJIT_LIBRARY luajit-5.1 HINTS ${PC_LUAJIT_LIBRARY_DIRS})
if(NOT LUAJIT_INCLUDE_DIR OR NOT LUAJIT_LIBRARY)
  dlr_missing(LuaJIT libluajit-5.1-dev "conda-forge: luajit")
endif()

set(modules ${PROJECT_BINARY_DIR}/share/dlrun/lua)
file(MAKE_DIRECTORY ${modules})
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/bindings/lua/dl ${modules}/dl SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/workloads ${modules}/workloads SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/lab ${modules}/lab SYMBOLIC)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/cli ${modules}/cli SYMBOLIC)
# help() reads the headers, from where a prefix has them.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/engine/dlrun ${PROJECT_BINARY_DIR}/include/dlrun SYMBOLIC)

# Both are plain Lua that runs on every version, so a copy installed for any Lua will do.
string(REGEX REPLACE "/\\?[^;]*" "" lua_folders "$ENV{LUA_PATH}")
foreach(name argparse dkjson)
  string(TOUPPER LUA_${name} variable)
  find_file(${variable} ${name}.lua HINTS ${lua_folders} PATHS $ENV{HOME}/.luarocks
            PATH_SUFFIXES share/lua/5.1 share/lua/5.2 share/lua/5.3 share/lua/5.4 share/lua/5.5)
  if(${variable})
    file(CREATE_LINK ${${variable}} ${modules}/${name}.lua SYMBOLIC)
  else()
    dlr_missing(${name}.lua lua-${name} "conda-forge: luarocks, then luarocks --lua-version 5.1 --local install ${name}")
  endif()
endforeach()

if(EXISTS ${DLR_MISSING_FILE})
  return()
endif()

file(GLOB repl_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/cli/repl/*.c)
add_executable(dlrun_cli ${PROJECT_SOURCE_DIR}/cli/main.c ${PROJECT_SOURCE_DIR}/cli/launcher.c ${repl_sources})
# Lua's C modules take the interpreter's functions from the program, which matters if LuaJIT is a static library.
set_target_properties(dlrun_cli PROPERTIES OUTPUT_NAME dlrun ENABLE_EXPORTS ON)
# Not SYSTEM, which would rank it below a CPATH that holds the lua.h of another Lua.
target_include_directories(dlrun_cli PRIVATE ${LUAJIT_INCLUDE_DIR} ${engine})
target_link_libraries(dlrun_cli PRIVATE dlrun_launcher Threads::Threads ${LUAJIT_LIBRARY} ${CMAKE_DL_LIBS} m)
# Not linked, since Lua opens them on first use, but building the program should give one that works.
add_dependencies(dlrun_cli dlrun)
if(TARGET dlrun_cuda)
  add_dependencies(dlrun_cli dlrun_cuda)
endif()

# A library that Lua opens on first use, and needs no header of. Sets KEY_library to its entry for dl_build.lua.
macro(dlr_lua_library key name sonames debian conda)
  find_library(${name}_LIBRARY NAMES ${sonames})
  set(${key}_library nil)
  if(${name}_LIBRARY)
    dlr_opened_library(opened_name ${${name}_LIBRARY})
    set(${key}_library "[[${opened_name}]]")
  else()
    dlr_wanted(${name} ${debian} "conda-forge: ${conda}")
  endif()
endmacro()

dlr_lua_library(zmq ZeroMQ libzmq.so.5 libzmq5 zeromq)
dlr_lua_library(sqlite SQLite libsqlite3.so.0 libsqlite3-0 libsqlite)
dlr_lua_library(http libmicrohttpd libmicrohttpd.so.12 libmicrohttpd12 libmicrohttpd)
dlr_lua_library(curl libcurl libcurl.so.4 libcurl4 libcurl)
# The one that ZeroMQ brings, whose soname changes with the version: so each folder in turn is asked for any of them.
dlr_lua_library(sodium libsodium "libsodium.so.26;libsodium.so.23;libsodium.so;NAMES_PER_DIR" libsodium23 libsodium)

find_file(CHART_JS chart.min.js PATHS /usr/share/javascript/chart.js $ENV{HOME}/node_modules/chart.js/dist)
if(CHART_JS)
  file(CREATE_LINK ${CHART_JS} ${modules}/chart.min.js SYMBOLIC)
  get_filename_component(chart_folder ${CHART_JS} DIRECTORY)
  foreach(licence ${chart_folder}/../LICENSE.md ${chart_folder}/../../doc/libjs-chart.js/copyright)
    install(FILES ${licence} DESTINATION share/doc/dlrun RENAME LICENSE.chart.js OPTIONAL)
  endforeach()
else()
  dlr_wanted("Chart.js 3, for the lab's curves" libjs-chart.js "npm install --prefix ~ chart.js@3.9.1")
endif()

# The REPL opens it on a terminal, and needs no header either.
find_library(EDIT_LIBRARY NAMES libedit.so.2 libedit.so.0)
if(EDIT_LIBRARY)
  dlr_opened_library(libedit ${EDIT_LIBRARY})
  set_source_files_properties(${PROJECT_SOURCE_DIR}/cli/repl/editor.c PROPERTIES COMPILE_DEFINITIONS
                              DLR_EDIT_LIBRARY="${libedit}")
else()
  dlr_wanted("libedit, for the REPL's line editing" libedit2 "conda-forge: libedit")
endif()

set(io_library nil)
if(TARGET dlrun_io)
  add_dependencies(dlrun_cli dlrun_io)
  set(io_library "libraries .. \"$<TARGET_FILE_NAME:dlrun_io>\"")
endif()
set(parallel_library nil)
if(TARGET dlrun_parallel)
  add_dependencies(dlrun_cli dlrun_parallel)
  set(parallel_library "libraries .. \"$<TARGET_FILE_NAME:dlrun_parallel>\"")
endif()
file(GENERATE OUTPUT ${modules}/dl_build.lua CONTENT "-- Made by cmake/lua.cmake.
local folder = debug.getinfo(1, \"S\").source:match(\"^@(.*/)\") or \"./\"
local libraries = folder .. \"../../../lib/\"
return {
  version = \"${PROJECT_VERSION}\",
  library = libraries .. \"$<TARGET_FILE_NAME:dlrun>\",
  io_library = ${io_library},
  why_no_cuda = [[${DLR_WHY_NO_CUDA}]],
  parallel_library = ${parallel_library},
  zmq_library = ${zmq_library},
  sqlite_library = ${sqlite_library},
  http_library = ${http_library},
  curl_library = ${curl_library},
  sodium_library = ${sodium_library},
}
")

file(GLOB headers CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/engine/*.h ${PROJECT_SOURCE_DIR}/engine/dlrun/*.h)
add_custom_command(
  OUTPUT ${modules}/dl_declarations.lua
  COMMAND ${CMAKE_COMMAND} -DCOMPILER=${CMAKE_C_COMPILER} -DENGINE=${PROJECT_SOURCE_DIR}/engine
          -DOUTPUT=${modules}/dl_declarations.lua -P ${PROJECT_SOURCE_DIR}/cmake/declarations.cmake
  DEPENDS ${headers} ${PROJECT_SOURCE_DIR}/io/datasets.h ${PROJECT_SOURCE_DIR}/io/yaml_events.h
          ${PROJECT_SOURCE_DIR}/engine/model/export.h
          ${PROJECT_SOURCE_DIR}/io/pytorch/values.h ${PROJECT_SOURCE_DIR}/cmake/declarations.cmake
  VERBATIM)
add_custom_target(dlrun_declarations ALL DEPENDS ${modules}/dl_declarations.lua)
add_dependencies(dlrun_cli dlrun_declarations)
