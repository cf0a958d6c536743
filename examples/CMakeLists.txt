# The C examples, built against an installed dlrun:
#   cmake -S examples -B build-examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-examples
#   cd build-examples && ctest
cmake_minimum_required(VERSION 3.16)
project(dlrun_examples LANGUAGES C)
find_package(dlrun REQUIRED)
enable_testing()

# Builds NAME.c as NAME, with dlrun::LIBRARY, and as NAME_static. Each is run with the further arguments, and its output
# must match the pattern. An example whose library this dlrun lacks is left out.
function(example name library pattern)
  foreach(kind "" _static)
    if(NOT TARGET dlrun::${library}${kind})
      return()
    endif()
    add_executable(${name}${kind} ${name}.c)
    target_link_libraries(${name}${kind} PRIVATE dlrun::${library}${kind} m)
    # CTest ignores the exit status of a test that has a pattern, so a failure is made part of the output.
    add_test(NAME ${name}${kind} COMMAND sh -c "\"$@\" || echo FAILED" sh $<TARGET_FILE:${name}${kind}> ${ARGN})
    set_tests_properties(${name}${kind} PROPERTIES PASS_REGULAR_EXPRESSION "${pattern}" FAIL_REGULAR_EXPRESSION FAILED)
  endforeach()
  target_link_options(${name}_static PRIVATE LINKER:--gc-sections)
endfunction()

example(regression dlrun "^y = 3.000 x \\+ 2.000\n$")
example(train io "^epoch 1: .*\nreloaded: (9[0-9]|100)% right\n$")
example(host_lua lua "^script: .*\nat 0.5: 0\\.2[0-9]*\nrefused: .*host_lua.lua:[0-9]+: linear: "
        ${CMAKE_CURRENT_SOURCE_DIR}/host_lua.lua)

# The retrieval needs a model, which the program trains and exports. retrieval_small is the smallest that it can be.
if(TARGET dlrun::program)
  set(retrieved "step 2: mean thickness 4.7, retrieved [2-6]")
  example(retrieval dlrun ${retrieved} cot.dlr 3)
  add_executable(retrieval_small retrieval.c)
  target_link_libraries(retrieval_small PRIVATE dlrun::serve)
  add_test(NAME retrieval_small COMMAND retrieval_small cot.dlr 3)
  add_test(NAME retrieval_model COMMAND sh -c [["$0" "${0%/*}/../share/dlrun/scripts/train_cot.lua" --device cpu \
    --fold 0 --epochs 1 --maps none --out cot --resume && "$0" export cot cot.dlr]] $<TARGET_FILE:dlrun::program>)
  set_tests_properties(retrieval_small PROPERTIES PASS_REGULAR_EXPRESSION ${retrieved})
  set_tests_properties(retrieval_model PROPERTIES FIXTURES_SETUP cot)
  set_tests_properties(retrieval retrieval_static retrieval_small PROPERTIES FIXTURES_REQUIRED cot)
endif()
