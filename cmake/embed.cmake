# libdlrun_lua, with which a C program hosts Lua.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/embed ${modules}/embed SYMBOLIC)
add_library(dlrun_lua SHARED ${PROJECT_SOURCE_DIR}/embed/lua.c ${PROJECT_SOURCE_DIR}/embed/log_stream.c)
target_include_directories(dlrun_lua PRIVATE ${LUAJIT_INCLUDE_DIR})
target_link_libraries(dlrun_lua PUBLIC dlrun PRIVATE ${LUAJIT_LIBRARY} ${CMAKE_DL_LIBS} m)
# Not linked, since Lua opens them on first use.
foreach(part dlrun_declarations dlrun_io dlrun_parallel dlrun_cuda)
  if(TARGET ${part})
    add_dependencies(dlrun_lua ${part})
  endif()
endforeach()
