# libdlrun_serve.a (dlrun::serve): libdlrun for a small program that runs exported models. It has no GPU, and one vector
# path, without the routines that only training needs; plain loops do what that path cannot. The objects are libdlrun's.
set(training_only "loss|optim|pooled|random|scan")
string(REGEX MATCH "^([^\n]*\n)(.*)$" lines "${routine_tables}") # the reference tables, then the vector ones
set(reference_tables "${CMAKE_MATCH_1}")
string(REGEX REPLACE " X\\((${training_only}), path\\)" "" vector_tables "${CMAKE_MATCH_2}")
file(GENERATE OUTPUT ${generated}/serve/routine_tables.h CONTENT "${reference_tables}${vector_tables}")

set(path portable)
if(TARGET dlrun_avx2)
  set(path avx2)
endif()
add_library(dlrun_serve STATIC ${engine}/cpu/cpu.c ${engine}/serve/without_gpu.c
            "$<FILTER:$<TARGET_OBJECTS:dlrun_engine>,EXCLUDE,/engine/(cpu/cpu|plugin|self_check(/[^/]*)?)\\.c\\.o$>"
            "$<FILTER:$<TARGET_OBJECTS:dlrun_${path}>,EXCLUDE,/(${training_only})_kernels\\.c\\.o$>")
add_dependencies(dlrun_serve dlrun_engine dlrun_${path})
if(path STREQUAL avx2)
  target_compile_definitions(dlrun_serve PRIVATE DLR_AVX2_ALONE)
  target_sources(dlrun_serve PRIVATE ${engine}/serve/compact_math.c)
  set(renames acos asin atan atan2 tan)
  list(TRANSFORM renames REPLACE "^(.+)$" "--redefine-sym=\\1=dlr_compact_\\1")
  add_custom_command(TARGET dlrun_serve POST_BUILD VERBATIM # the tables for unwinding are 60 kB, which strip leaves
                     COMMAND ${CMAKE_OBJCOPY} ${renames} --remove-section=.eh_frame $<TARGET_FILE:dlrun_serve>)
endif()
target_include_directories(dlrun_serve PRIVATE ${engine} ${generated}/serve INTERFACE ${public_headers})
target_link_libraries(dlrun_serve INTERFACE -pthread m)
target_link_options(dlrun_serve INTERFACE LINKER:--gc-sections)
set_target_properties(dlrun_serve PROPERTIES EXPORT_NAME serve)
add_library(dlrun::serve ALIAS dlrun_serve)
list(APPEND DLR_PUBLIC_TARGETS dlrun_serve)
