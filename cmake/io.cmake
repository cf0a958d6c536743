# libdlrun_io: the file formats.

# Finds one library as ${name}_INCLUDE_DIR and ${name}_LIBRARY, or reports it missing.
macro(dlr_io_dependency name header library debian conda)
  find_path(${name}_INCLUDE_DIR ${header})
  find_library(${name}_LIBRARY NAMES ${library})
  if(NOT ${name}_INCLUDE_DIR OR NOT ${name}_LIBRARY)
    dlr_missing(${name} ${debian} "conda-forge: ${conda}")
  endif()
endmacro()

dlr_io_dependency(libzip zip.h zip libzip-dev libzip)
dlr_io_dependency(zlib zlib.h z zlib1g-dev zlib)
dlr_io_dependency(libpng png.h "png;png16" libpng-dev libpng)
dlr_io_dependency(Jansson jansson.h jansson libjansson-dev jansson)
dlr_io_dependency(libyaml yaml.h yaml libyaml-dev yaml)
dlr_io_dependency(libjpeg jpeglib.h jpeg libjpeg-dev libjpeg-turbo)
dlr_io_dependency(libcurl curl/curl.h curl libcurl4-openssl-dev libcurl)
dlr_io_dependency(libcrypto openssl/evp.h crypto libssl-dev openssl)
find_package(HDF5 QUIET COMPONENTS C)
if(NOT HDF5_FOUND OR (HDF5_VERSION AND HDF5_VERSION VERSION_LESS 1.10))
  dlr_missing("HDF5 1.10 or later" libhdf5-dev "conda-forge: hdf5")
endif()
if(EXISTS ${DLR_MISSING_FILE})
  return()
endif()

file(GLOB dlr_io_sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/io/*.c ${PROJECT_SOURCE_DIR}/io/csv/*.c
     ${PROJECT_SOURCE_DIR}/io/pytorch/*.c)
add_library(dlrun_io SHARED ${dlr_io_sources})
target_include_directories(dlrun_io SYSTEM PRIVATE ${HDF5_INCLUDE_DIRS} ${libzip_INCLUDE_DIR} ${zlib_INCLUDE_DIR}
                           ${libpng_INCLUDE_DIR} ${Jansson_INCLUDE_DIR} ${libjpeg_INCLUDE_DIR} ${libcurl_INCLUDE_DIR}
                           ${libcrypto_INCLUDE_DIR} ${libyaml_INCLUDE_DIR})
target_link_libraries(dlrun_io PUBLIC dlrun PRIVATE ${HDF5_LIBRARIES} ${libzip_LIBRARY} ${libpng_LIBRARY}
                      ${zlib_LIBRARY} ${Jansson_LIBRARY} ${libjpeg_LIBRARY} ${libcurl_LIBRARY}
                      ${libcrypto_LIBRARY} ${libyaml_LIBRARY} ${CMAKE_DL_LIBS} m Threads::Threads rt)

# In a conda environment GNU libiconv's header hides the C library's.
find_library(libiconv_LIBRARY iconv)
if(libiconv_LIBRARY)
  target_link_libraries(dlrun_io PRIVATE ${libiconv_LIBRARY})
endif()

# Opened at run time, and only for an archive.
find_path(libarchive_INCLUDE_DIR archive_entry.h)
find_library(libarchive_LIBRARY archive)
if(libarchive_INCLUDE_DIR AND libarchive_LIBRARY)
  target_include_directories(dlrun_io SYSTEM PRIVATE ${libarchive_INCLUDE_DIR})
  dlr_opened_library(libarchive ${libarchive_LIBRARY})
  set_source_files_properties(${PROJECT_SOURCE_DIR}/io/tar.c PROPERTIES COMPILE_DEFINITIONS DLR_LIBARCHIVE="${libarchive}")
else()
  dlr_wanted(libarchive libarchive-dev "conda-forge: libarchive")
endif()
