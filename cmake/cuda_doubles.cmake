# The test doubles of the GPU's software, and the plug-in compiled for the host against them; see spec/cuda/README.md.
# The target cuda_doubles builds it all, and spec/with-doubles in the build folder runs a command with it.
option(DLR_CUDA_DOUBLES "With the tests, build the CUDA doubles if the toolkit's headers are found" ON)
set(doubles_source ${PROJECT_SOURCE_DIR}/spec/cuda/doubles)
set(doubles_folder ${PROJECT_BINARY_DIR}/spec/doubles)
set(DLR_WITH_DOUBLES ${PROJECT_BINARY_DIR}/spec/with-doubles)

if(DLR_CUDA_DOUBLES AND DLR_CUDA_INCLUDE_DIRS AND CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  include(CheckLanguage)
  check_language(CXX)
  if(CMAKE_CXX_COMPILER)
    set(doubles_possible ON)
  endif()
endif()
if(NOT doubles_possible)
  message(STATUS "The CUDA doubles are left out: they need the toolkit's headers, a C++ compiler and x86-64")
  file(REMOVE ${DLR_WITH_DOUBLES})
  return()
endif()
enable_language(CXX)
configure_file(${doubles_source}/with-doubles.in ${DLR_WITH_DOUBLES} @ONLY)
add_custom_target(cuda_doubles)

# double_NAME, which builds libNAME.so.VERSION from the sources that follow.
function(dlr_double name version)
  add_library(double_${name} SHARED ${ARGN})
  set_target_properties(double_${name} PROPERTIES OUTPUT_NAME ${name} SOVERSION ${version}
                        LIBRARY_OUTPUT_DIRECTORY ${doubles_folder})
  target_include_directories(double_${name} PUBLIC ${doubles_source})
  target_include_directories(double_${name} SYSTEM PUBLIC ${DLR_CUDA_INCLUDE_DIRS})
  target_link_libraries(double_${name} PRIVATE Threads::Threads m)
  if(NOT name STREQUAL cudart)
    target_link_libraries(double_${name} PRIVATE double_cudart)
  endif()
  add_dependencies(cuda_doubles double_${name})
endfunction()

include(CheckCSourceRuns)
check_c_source_runs("int main(void) { return !__builtin_cpu_supports(\"fma\"); }" DLR_HOST_HAS_FMA)

set(fusing "")
if(DLR_HOST_HAS_FMA) # as nvcc does; GCC fuses only among its expensive optimisations
  set(fusing -mfma -ffp-contract=fast)
  if(CMAKE_CXX_COMPILER_ID STREQUAL GNU)
    list(APPEND fusing -fexpensive-optimizations)
  endif()
endif()

# Adds the .cu files that follow to a target, compiled for the host behind the shim.
function(dlr_host_kernels target)
  set(options -x c++ -include ${doubles_source}/shim.h -fdata-sections -fno-strict-aliasing -fno-exceptions -fno-rtti
              -Wno-unknown-pragmas -O1 ${fusing})
  set_source_files_properties(${ARGN} PROPERTIES LANGUAGE CXX)
  target_sources(${target} PRIVATE ${ARGN})
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${options}>")
  set_target_properties(${target} PROPERTIES CXX_STANDARD 17 CXX_VISIBILITY_PRESET hidden)
  target_link_libraries(${target} PRIVATE double_cudart)
  target_link_options(${target} PRIVATE LINKER:-T,${doubles_source}/shared.ld)
endfunction()

file(GLOB sources CONFIGURE_DEPENDS ${doubles_source}/runtime/*.c)
dlr_double(cudart ${cuda_major} ${sources})
target_link_libraries(double_cudart PRIVATE ${CMAKE_DL_LIBS})
target_link_options(double_cudart PRIVATE LINKER:-z,nodelete)
# The sanitizers are there for the code under test, and would slow the switching of threads severalfold.
set_source_files_properties(${doubles_source}/runtime/threads.c PROPERTIES COMPILE_OPTIONS "-O2;-fno-sanitize=all")

set(libraries ${doubles_source}/libraries)
dlr_double(cublasLt ${cuda_major} ${libraries}/cublaslt.c ${libraries}/arithmetic.c)
dlr_double(cudnn 9 ${libraries}/cudnn_descriptors.c ${libraries}/cudnn_checks.c ${libraries}/cudnn_engines.c
           ${libraries}/rnn_descriptors.c ${libraries}/rnn_passes.c ${libraries}/arithmetic.c)
foreach(part graph heuristic engines_precompiled engines_runtime_compiled ops adv)
  dlr_double(cudnn_${part} 9 ${libraries}/cudnn_part.c)
endforeach()
set_source_files_properties(${libraries}/arithmetic.c PROPERTIES COMPILE_OPTIONS "-O3;-fno-sanitize=all")

find_path(DLR_NVRTC_INCLUDE_DIR nvrtc.h HINTS ${DLR_CUDA_INCLUDE_DIRS})
if(DLR_NVRTC_INCLUDE_DIR)
  dlr_double(nvrtc ${cuda_major} ${libraries}/nvrtc.c)
  string(JOIN " " command ${CMAKE_CXX_COMPILER} -std=c++17 -O1 ${fusing} -w -fno-strict-aliasing -fPIC -shared -nostdinc
         -nostdlib -fsanitize=alignment -fsanitize-undefined-trap-on-error -include ${libraries}/nvrtc_builtins.h
         -Wl,--no-as-needed ${doubles_folder}/libcudart.so -lm)
  target_compile_definitions(double_nvrtc PRIVATE DLR_DOUBLE_COMPILER="${command}")
  target_include_directories(double_nvrtc SYSTEM PRIVATE ${DLR_NVRTC_INCLUDE_DIR})
endif()

file(GLOB sources CONFIGURE_DEPENDS ${doubles_source}/nccl*.c ${doubles_source}/nccl/*.c)
if(sources AND DLR_NCCL_INCLUDE_DIR AND TARGET dlrun_parallel)
  dlr_double(nccl 2 ${sources})
  target_include_directories(double_nccl PRIVATE ${engine} ${DLR_NCCL_INCLUDE_DIR})
  dlr_nccl_plugin(double_nccl_plugin double_cudart)
  set_target_properties(double_nccl_plugin PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${doubles_folder})
  add_dependencies(cuda_doubles double_nccl_plugin)
endif()

add_library(double_plugin MODULE ${DLR_CUDA_HOST_SOURCES})
dlr_host_kernels(double_plugin ${DLR_CUDA_KERNEL_SOURCES})
target_compile_options(double_plugin PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${DLR_KERNEL_OPTIONS}>")
set_target_properties(double_plugin PROPERTIES OUTPUT_NAME dlrun_cuda LIBRARY_OUTPUT_DIRECTORY ${doubles_folder})
target_include_directories(double_plugin PRIVATE ${engine} ${generated})
target_compile_definitions(double_plugin PRIVATE ${DLR_CUDA_DEFINITIONS})
target_link_libraries(double_plugin PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
target_link_options(double_plugin PRIVATE LINKER:--no-undefined)
add_dependencies(double_plugin chain_headers)
add_dependencies(cuda_doubles double_plugin)
