# Runs as part of an install: has the built `program` write its man page, by way of the file `page` of the build.
execute_process(COMMAND ${program} --device cpu ${source}/tools/man_page.lua OUTPUT_FILE ${page} RESULT_VARIABLE failed)
if(failed)
  message(FATAL_ERROR "${program} could not write its man page.")
endif()
file(INSTALL DESTINATION ${CMAKE_INSTALL_PREFIX}/share/man/man1 TYPE FILE FILES ${page})
file(REMOVE ${page}) # under sudo, it would belong to root
