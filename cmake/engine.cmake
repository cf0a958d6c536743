# libdlrun: engine/ and nn/. It needs only libc and pthreads.
find_package(Threads REQUIRED)
set(engine ${PROJECT_SOURCE_DIR}/engine)
set(generated ${PROJECT_BINARY_DIR}/generated)

file(GLOB sources CONFIGURE_DEPENDS ${engine}/*.c ${engine}/ops/*.c ${engine}/plan/*.c ${engine}/cpu/*.c
     ${engine}/cpu/reference/*.c ${engine}/model/*.c ${engine}/profile/*.c ${engine}/self_check/*.c
     ${PROJECT_SOURCE_DIR}/nn/*.c)
file(GLOB vector_sources CONFIGURE_DEPENDS ${engine}/cpu/vector/*.c)

# Lists the routine tables for engine/cpu/cpu.c: one for each NAME_kernels.c.
set(routine_tables "")
foreach(kind reference vector)
  string(TOUPPER ${kind} upper)
  string(APPEND routine_tables "#define DLR_${upper}_TABLES(X, path)")
  file(GLOB files CONFIGURE_DEPENDS ${engine}/cpu/${kind}/*_kernels.c)
  foreach(file ${files})
    string(REGEX REPLACE "^.*/(.*)_kernels.c$" "\\1" name ${file})
    string(APPEND routine_tables " X(${name}, path)")
  endforeach()
  string(APPEND routine_tables "\n")
endforeach()
file(GENERATE OUTPUT ${generated}/routine_tables.h CONTENT "${routine_tables}")

# GCC clears and copies a struct of a few hundred bytes with x86's string instructions, which are slow to start. Calling
# libc instead takes a fifth off a small op.
set(small_copies "")
if(CMAKE_C_COMPILER_ID STREQUAL "GNU" AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(small_copies -mstringop-strategy=libcall)
endif()

add_library(dlrun_engine OBJECT ${sources})
target_compile_options(dlrun_engine PRIVATE ${small_copies})
target_include_directories(dlrun_engine PRIVATE ${engine} ${generated})
target_compile_definitions(dlrun_engine PRIVATE DLR_VERSION="${PROJECT_VERSION}")
set(DLR_ENGINE_OBJECTS $<TARGET_OBJECTS:dlrun_engine>)

# DLPack is only a header. Without it, its calls give an error.
find_path(DLPack_INCLUDE_DIR dlpack/dlpack.h)
if(DLPack_INCLUDE_DIR)
  set_source_files_properties(${engine}/dlpack.c ${PROJECT_SOURCE_DIR}/spec/interchange/dlpack_spec.c PROPERTIES
                              COMPILE_DEFINITIONS DLR_HAS_DLPACK INCLUDE_DIRECTORIES ${DLPack_INCLUDE_DIR})
else()
  dlr_wanted(DLPack libdlpack-dev "conda-forge: dlpack")
endif()

# Compiles engine/cpu/vector/ for one CPU path; further arguments are compiler flags.
macro(dlr_cpu_path path lanes registers)
  add_library(dlrun_${path} OBJECT ${vector_sources})
  target_include_directories(dlrun_${path} PRIVATE ${engine})
  target_compile_definitions(dlrun_${path} PRIVATE DLR_PATH=${path} DLR_LANES=${lanes} DLR_REGISTERS=${registers})
  target_compile_options(dlrun_${path} PRIVATE -ffp-contract=fast ${DLR_KERNEL_OPTIONS} ${small_copies} ${ARGN})
  list(APPEND DLR_ENGINE_OBJECTS $<TARGET_OBJECTS:dlrun_${path}>)
endmacro()

if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  dlr_cpu_path(portable 4 32)
elseif(NOT DLR_X86_PATHS)
  dlr_cpu_path(portable 4 16)
else()
  target_compile_definitions(dlrun_engine PRIVATE DLR_X86_PATHS)
  dlr_cpu_path(portable 4 16)
  dlr_cpu_path(avx2 8 16 -mavx2 -mfma)
  if(DLR_EMULATE_AVX512)
    target_compile_definitions(dlrun_engine PRIVATE DLR_EMULATE_AVX512)
    dlr_cpu_path(avx512 16 32 -Wno-psabi)
  else()
    dlr_cpu_path(avx512 16 32 -mavx512f -mavx512vl -mavx512dq -mavx512bw -mfma -mprefer-vector-width=512)
  endif()
endif()

add_library(dlrun SHARED ${DLR_ENGINE_OBJECTS})
target_link_libraries(dlrun PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
