/* What reading and writing HDF5 share: the lock, the library's errors, and element types. Works with 1.10 to 2.x. */
#ifndef DLR_IO_HDF5_LIBRARY_H
#define DLR_IO_HDF5_LIBRARY_H

#include <hdf5.h>

#include "format.h"

/* Every use of libhdf5 lies between these calls, which do not nest. They hold one lock, since the library is often
 * built without its own, and keep it from printing its errors. */
void dlr_hdf5_enter(void);
void dlr_hdf5_leave(void);
/* The innermost cause of the call that has just failed. Any other libhdf5 call erases it. */
dlr_text dlr_hdf5_cause(void);
/* Closes an identifier of any kind; ignores the negative one of a failed call. */
void dlr_hdf5_release(hid_t id);
/* A new type that describes `dtype` in memory. Bool is h5py's enum. */
hid_t dlr_hdf5_type(dlr_dtype dtype);
/* A new type for UTF-8 strings of any length, held as char pointers. */
hid_t dlr_hdf5_string_type(void);

void dlr_hdf5_write(dlr_context *ctx, dlr_output *output, const dlr_contents *contents);

#endif
