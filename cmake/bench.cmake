# The roofline's workers, built only when named. The first calls the engine from the inside, so it links its objects.
# bench/parts/roofline.py compiles oneDNN's, against the library that comes with PyTorch.
set(workers ${PROJECT_SOURCE_DIR}/bench/layers)
add_executable(bench_layers EXCLUDE_FROM_ALL ${workers}/main.c ${workers}/engine.c ${DLR_ENGINE_OBJECTS})
target_include_directories(bench_layers PRIVATE ${PROJECT_SOURCE_DIR}/engine)
target_link_libraries(bench_layers PRIVATE Threads::Threads m ${CMAKE_DL_LIBS})
add_executable(bench_machine EXCLUDE_FROM_ALL ${workers}/main.c ${workers}/machine.c)
target_compile_options(bench_machine PRIVATE -O3 -ffp-contract=fast)
target_link_libraries(bench_machine PRIVATE Threads::Threads)
