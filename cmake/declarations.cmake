# A script: writes OUTPUT, a Lua module that returns the preprocessed C headers for ffi.cdef.
execute_process(COMMAND ${COMPILER} -x c -std=c11 -E -P -DDLR_FFI -I${ENGINE} -include ${ENGINE}/binding.h
                        -include ${ENGINE}/../io/yaml_events.h -include ${ENGINE}/../io/pytorch/values.h
                        -include ${ENGINE}/model/export.h ${ENGINE}/../io/datasets.h
                OUTPUT_VARIABLE declarations RESULT_VARIABLE status)
if(NOT status EQUAL 0)
  message(FATAL_ERROR "Cannot preprocess ${ENGINE}/binding.h")
endif()
file(WRITE ${OUTPUT} "-- Made from the C headers by cmake/declarations.cmake.\nreturn [==[\n${declarations}]==]\n")
