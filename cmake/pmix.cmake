# PMIx, for the job's files in libdlrun_parallel and for the launcher. Only its headers are needed to build: the library is
# opened at run time. Without them dlrun runs as one rank.
find_package(PkgConfig QUIET)
if(PKG_CONFIG_FOUND)
  pkg_check_modules(PC_PMIX QUIET pmix>=4)
endif()
find_path(PMIX_INCLUDE_DIR pmix_server.h HINTS ${PC_PMIX_INCLUDE_DIRS} PATH_SUFFIXES pmix2/include
          PATHS /usr/lib/${CMAKE_LIBRARY_ARCHITECTURE})
find_library(PMIX_LIBRARY pmix HINTS ${PMIX_INCLUDE_DIR}/../lib ${PC_PMIX_LIBRARY_DIRS})
if(PMIX_INCLUDE_DIR AND EXISTS ${PMIX_INCLUDE_DIR}/pmix_version.h)
  file(STRINGS ${PMIX_INCLUDE_DIR}/pmix_version.h pmix_is_recent REGEX "define PMIX_VERSION_MAJOR +([4-9]|[1-9][0-9])")
endif()

set(parallel ${PROJECT_SOURCE_DIR}/parallel)
if(DLR_PMIX AND pmix_is_recent AND PMIX_LIBRARY)
  dlr_opened_library(libpmix ${PMIX_LIBRARY})
  if(DLR_PACKAGE STREQUAL tarball) # the loader expands $ORIGIN, which is bin or lib
    set(libpmix $ORIGIN/../lib/dlrun/fallback/${libpmix})
  endif()
  set_source_files_properties(
    ${parallel}/job_pmix.c ${parallel}/pmix_library.c ${parallel}/launcher/server.c
    PROPERTIES COMPILE_DEFINITIONS DLR_PMIX_LIBRARY="${libpmix}" COMPILE_OPTIONS "-idirafter;${PMIX_INCLUDE_DIR}")
elseif(DLR_PMIX)
  dlr_wanted("PMIx 4 or later, for several ranks" libpmix-dev "conda-forge: libpmix-devel")
endif()

file(GLOB launcher_sources CONFIGURE_DEPENDS ${parallel}/launcher/*.c)
add_library(dlrun_launcher STATIC EXCLUDE_FROM_ALL ${launcher_sources} ${parallel}/job_environment.c
            ${parallel}/pmix_library.c)
set_target_properties(dlrun_launcher PROPERTIES ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/CMakeFiles)
target_include_directories(dlrun_launcher PUBLIC ${parallel})
target_link_libraries(dlrun_launcher PRIVATE Threads::Threads ${CMAKE_DL_LIBS} m)
