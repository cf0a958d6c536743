# libdlrun_cuda, the plug-in that the engine opens at run time. Without a toolkit or cuDNN's headers it is left out.
# nvcc is run by plain commands, since CMake's own CUDA support knows only the toolkits that are older than it is.
set(DLR_CUDA_ARCHITECTURES "" CACHE STRING "Such as 80;90, or ends. By default, all that the toolkit has")
set(cuda ${PROJECT_SOURCE_DIR}/engine/cuda)

# Says why there is no plug-in, now and in `dlrun --check-build`.
macro(dlr_without_cuda reason)
  message(STATUS "No CUDA plug-in: ${reason}")
  set(DLR_WHY_NO_CUDA "${reason}")
  set_property(SOURCE ${PROJECT_SOURCE_DIR}/engine/plugin.c PROPERTY COMPILE_DEFINITIONS "DLR_WHY_NO_CUDA=\"${reason}\"")
  file(REMOVE ${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/libdlrun_cuda.so)
  return()
endmacro()

if(NOT DLR_CUDA AND NOT DLR_TESTS) # the doubles use the toolkit's headers even so
  dlr_without_cuda("it was configured with -DDLR_CUDA=OFF")
endif()
find_program(DLR_NVCC nvcc HINTS ${CUDAToolkit_ROOT} ENV CUDAToolkit_ROOT ENV CUDA_HOME ENV CUDA_PATH
             PATHS /usr/local/cuda PATH_SUFFIXES bin)
if(NOT DLR_NVCC)
  dlr_without_cuda("nvcc was not found: put it on the PATH, as `module load cuda` does, then `./run --check-build`")
endif()
execute_process(COMMAND ${DLR_NVCC} --version OUTPUT_VARIABLE version ERROR_QUIET)
if(NOT version MATCHES "release (1[23])\\.")
  dlr_without_cuda("the nvcc that was found is not of CUDA 12 or 13: put one on the PATH, then `./run --check-build`")
endif()
set(cuda_major ${CMAKE_MATCH_1})

# Looks again if the toolkit has changed.
get_filename_component(toolkit ${DLR_NVCC} REALPATH)
get_filename_component(toolkit ${toolkit}/../.. ABSOLUTE)
if(NOT toolkit STREQUAL DLR_LAST_TOOLKIT)
  foreach(name CUDART_INCLUDE_DIR CUDART_LIBRARY CUBLAS_INCLUDE_DIR CUDNN_INCLUDE_DIR NVCC_WORKS)
    unset(DLR_${name} CACHE)
  endforeach()
  set(DLR_LAST_TOOLKIT ${toolkit} CACHE INTERNAL "")
endif()

# The layouts of NVIDIA's installer, conda-forge and the HPC SDK.
file(GLOB roots ${toolkit} ${toolkit}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux ${toolkit}/targets/sbsa-linux
     ${toolkit}/../../math_libs)
find_path(DLR_CUDART_INCLUDE_DIR cuda_runtime_api.h HINTS ${roots} PATH_SUFFIXES include)
find_library(DLR_CUDART_LIBRARY libcudart_static.a HINTS ${roots} PATH_SUFFIXES lib64 lib)
find_path(DLR_CUBLAS_INCLUDE_DIR cublasLt.h HINTS ${roots} PATH_SUFFIXES include)
if(NOT DLR_CUDART_INCLUDE_DIR OR NOT DLR_CUDART_LIBRARY OR NOT DLR_CUBLAS_INCLUDE_DIR)
  dlr_without_cuda("the toolkit lacks cuBLAS or the static runtime: install all of it, then `./run --check-build`")
endif()

find_path(DLR_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${CUDNN_ROOT} ENV CUDNN_ROOT ENV CUDNN_HOME ENV CUDNN_PATH ${roots}
          PATH_SUFFIXES include)
if(NOT DLR_CUDNN_INCLUDE_DIR)
  # The wheel that PyTorch brings.
  execute_process(COMMAND python3 -c "import nvidia.cudnn as c; print(list(c.__path__)[0], end='')"
                  OUTPUT_VARIABLE wheel ERROR_QUIET)
  find_path(DLR_CUDNN_INCLUDE_DIR cudnn_graph.h HINTS ${wheel}/include NO_DEFAULT_PATH)
endif()
if(NOT DLR_CUDNN_INCLUDE_DIR)
  dlr_without_cuda("cuDNN 9 was not found: load its module, set CUDNN_ROOT or `pip install nvidia-cudnn-cu${cuda_major}`, then `./run --check-build`")
endif()

# Sets `variable` to the folder beside `headers` that holds `library`, where the plug-in looks if the loader finds none.
# A package is for other machines, and so has no such folder.
function(dlr_folder_of variable headers library)
  set(${variable} "" PARENT_SCOPE)
  if(DLR_PACKAGE)
    return()
  endif()
  file(GLOB found ${headers}/../lib64/${library} ${headers}/../lib/${library})
  list(APPEND found ${headers}/../lib/${library})
  list(GET found 0 found)
  get_filename_component(found ${found}/.. ABSOLUTE)
  set(${variable} ${found} PARENT_SCOPE)
endfunction()
dlr_folder_of(cublas_folder ${DLR_CUBLAS_INCLUDE_DIR} libcublasLt.so.${cuda_major})
dlr_folder_of(cudnn_folder ${DLR_CUDNN_INCLUDE_DIR} libcudnn.so.9)

# NVRTC is optional. It lies in the toolkit, or in a wheel beside cuDNN's.
set(nvrtc_folder "")
foreach(root ${roots} ${cudnn_folder}/../../cuda_nvrtc ${cudnn_folder}/../../cu${cuda_major})
  foreach(folder ${root}/lib64 ${root}/lib)
    if(NOT nvrtc_folder AND NOT DLR_PACKAGE AND EXISTS ${folder}/libnvrtc.so.${cuda_major})
      get_filename_component(nvrtc_folder ${folder} ABSOLUTE)
    endif()
  endforeach()
endforeach()

file(GLOB headers CONFIGURE_DEPENDS ${cuda}/*.h ${cuda}/kernels/*.cuh ${cuda}/kernels/*.h ${cuda}/libraries/chains.h
     ${engine}/*.h ${engine}/kernels/*.h ${engine}/dlrun/*.h)
add_custom_command(
  OUTPUT ${generated}/chain_headers.h
  COMMAND ${CMAKE_COMMAND} -DENGINE=${engine} -DOUTPUT=${generated}/chain_headers.h -P ${CMAKE_CURRENT_LIST_DIR}/embed_headers.cmake
  DEPENDS ${headers} ${CMAKE_CURRENT_LIST_DIR}/embed_headers.cmake
  VERBATIM)
add_custom_target(chain_headers DEPENDS ${generated}/chain_headers.h)

set(architectures ${DLR_CUDA_ARCHITECTURES})
if(NOT architectures OR architectures STREQUAL "ends")
  execute_process(COMMAND ${DLR_NVCC} --list-gpu-code OUTPUT_VARIABLE listed)
  string(REGEX MATCHALL "[0-9]+" architectures "${listed}")
endif()
if(DLR_CUDA_ARCHITECTURES STREQUAL "ends") # the oldest and the newest, which the toolkit lists first and last
  list(GET architectures 0 -1 architectures)
endif()
set(oldest 9999)
foreach(architecture ${architectures})
  if(architecture LESS oldest)
    set(oldest ${architecture})
  endif()
endforeach()

# Lists the routine tables for engine/cuda/tasks.c, the libraries' first.
set(tables "#define DLR_CUDA_TABLES(X)")
foreach(pattern libraries/*_routines.c kernels/*_routines.cu)
  file(GLOB files CONFIGURE_DEPENDS ${cuda}/${pattern})
  foreach(file ${files})
    string(REGEX REPLACE "^.*/(.*)_routines.cu?$" "\\1" name ${file})
    string(APPEND tables " X(${name})")
  endforeach()
endforeach()
file(GENERATE OUTPUT ${generated}/cuda_routine_tables.h CONTENT "${tables}\n")

# The tests build these sources for the host too.
file(GLOB DLR_CUDA_HOST_SOURCES CONFIGURE_DEPENDS ${cuda}/*.c ${cuda}/libraries/*.c)
file(GLOB DLR_CUDA_KERNEL_SOURCES CONFIGURE_DEPENDS ${cuda}/kernels/*.cu)
set(DLR_CUDA_INCLUDE_DIRS ${DLR_CUDART_INCLUDE_DIR} ${DLR_CUBLAS_INCLUDE_DIR} ${DLR_CUDNN_INCLUDE_DIR} ${generated})
list(REMOVE_DUPLICATES DLR_CUDA_INCLUDE_DIRS)
list(REMOVE_ITEM DLR_CUDA_INCLUDE_DIRS ${CMAKE_C_IMPLICIT_INCLUDE_DIRECTORIES})
set(DLR_CUDA_DEFINITIONS DLR_CUDA_OLDEST=${oldest} DLR_CUBLAS_FOLDER="${cublas_folder}" DLR_CUDNN_FOLDER="${cudnn_folder}"
    DLR_NVRTC_FOLDER="${nvrtc_folder}")
if(NOT DLR_CUDA)
  dlr_without_cuda("it was configured with -DDLR_CUDA=OFF")
endif()

# The kernels use nothing that only some architectures have. So they are compiled once, for the oldest, and that PTX is
# assembled for each; it is kept too, for GPUs that are newer than the toolkit.
string(REPLACE ";" ",sm_" codes "sm_${architectures}")
set(nvcc ${DLR_NVCC} -std=c++17 -O3 -I${PROJECT_SOURCE_DIR}/engine -Wno-deprecated-gpu-targets
         -Xcompiler=-fPIC,-fvisibility=hidden,-fno-exceptions,-fno-threadsafe-statics,-Wall,-Wextra,-Wno-missing-field-initializers)
if(DEFINED ENV{CUDAHOSTCXX})
  list(APPEND nvcc -ccbin $ENV{CUDAHOSTCXX})
endif()
if(NOT DLR_NVCC_WORKS)
  file(WRITE ${generated}/trial.cu "__global__ void trial() {}\n")
  execute_process(COMMAND ${nvcc} -c ${generated}/trial.cu -o ${generated}/trial.o RESULT_VARIABLE failed
                  OUTPUT_VARIABLE output ERROR_VARIABLE output)
  if(failed)
    message(STATUS "${output}")
    dlr_without_cuda("nvcc fails with this C++ compiler: set CUDAHOSTCXX to one that it supports, then `./run --check-build`")
  endif()
  set(DLR_NVCC_WORKS ON CACHE INTERNAL "")
endif()
if(DLR_WERROR)
  list(APPEND nvcc -Werror all-warnings -Xcompiler=-Werror)
endif()

file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/cuda)
set(objects "")
foreach(source ${DLR_CUDA_KERNEL_SOURCES})
  get_filename_component(name ${source} NAME_WE)
  set(object ${PROJECT_BINARY_DIR}/cuda/${name}.o)
  add_custom_command(
    OUTPUT ${object}
    COMMAND ${nvcc} -arch=compute_${oldest} -code=${codes},compute_${oldest} -Xfatbin=-compress-all -c ${source} -o ${object}
    DEPENDS ${source} ${headers}
    COMMENT "Building CUDA object ${name}.o"
    VERBATIM)
  list(APPEND objects ${object})
endforeach()

add_library(dlrun_cuda MODULE ${DLR_CUDA_HOST_SOURCES} ${objects})
add_dependencies(dlrun_cuda chain_headers)
target_include_directories(dlrun_cuda PRIVATE ${PROJECT_SOURCE_DIR}/engine)
target_include_directories(dlrun_cuda SYSTEM PRIVATE ${DLR_CUDA_INCLUDE_DIRS})
target_compile_definitions(dlrun_cuda PRIVATE ${DLR_CUDA_DEFINITIONS})
target_link_libraries(dlrun_cuda PRIVATE ${DLR_CUDART_LIBRARY} Threads::Threads ${CMAKE_DL_LIBS} rt m)
target_link_options(dlrun_cuda PRIVATE -Wl,--exclude-libs,ALL -Wl,--no-undefined)
