# Flags for all of our C.
include(CheckCCompilerFlag)
include(CheckFunctionExists)

add_compile_definitions(_GNU_SOURCE)
add_compile_options(-Wall -Wextra -Wshadow -Wvla -Wno-missing-field-initializers -fno-math-errno -fno-trapping-math
                    $<$<COMPILE_LANGUAGE:C>:-Wstrict-prototypes>)
# So that a static link with --gc-sections keeps only what the program can reach.
add_compile_options(-ffunction-sections -fdata-sections)
check_c_compiler_flag(-fno-semantic-interposition DLR_HAS_NO_INTERPOSITION)
if(DLR_HAS_NO_INTERPOSITION)
  add_compile_options(-fno-semantic-interposition)
endif()
check_function_exists(memfd_create DLR_HAS_RECENT_LIBC)
if(NOT DLR_HAS_RECENT_LIBC)
  include_directories(SYSTEM ${PROJECT_SOURCE_DIR}/engine/old_glibc)
endif()
if(DLR_WERROR)
  add_compile_options(-Werror)
endif()
if(DLR_SANITIZE)
  add_compile_definitions(DLR_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all -fno-omit-frame-pointer)
  add_link_options(-fsanitize=address,undefined)
  # For unrolled kernels, which then compile a third faster. The same checks run, but a fault is an illegal instruction.
  set(DLR_KERNEL_OPTIONS -fsanitize-undefined-trap-on-error)
endif()
