# Benchmarks of single kernels. They call the engine from the inside, so they link its objects. Built only when named.
add_executable(bench_kernels EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/bench/kernels.c ${DLR_ENGINE_OBJECTS})
target_include_directories(bench_kernels PRIVATE ${PROJECT_SOURCE_DIR}/engine)
target_link_libraries(bench_kernels PRIVATE Threads::Threads m)
