/* Writes HDF5 files. libhdf5 cannot close a file after a failed write, and then crashes at exit. So it never meets the
 * disk: it builds the file in memory, and a dlr_output writes that out. */
#include <stdlib.h>
#include <string.h>

#include "hdf5_library.h"

/* The memory of libhdf5's "core" driver. It is ours, so that it outlives the file and need not be copied out, and it
 * is reserved beforehand, so that running out of it is not a failed write either. */
typedef struct image {
    void *bytes;
    size_t capacity;
} image;

static void *resize_image(void *earlier, size_t size, H5FD_file_image_op_t operation, void *state) {
    (void)earlier, (void)operation;
    image *memory = state;
    if (size <= memory->capacity) return memory->bytes;
    void *bytes = realloc(memory->bytes, size);
    if (bytes) *memory = (image){bytes, size};
    return bytes;
}

static void *allocate_image(size_t size, H5FD_file_image_op_t operation, void *state) {
    return resize_image(NULL, size, operation, state);
}

static herr_t keep_image(void *bytes, H5FD_file_image_op_t operation, void *state) {
    (void)bytes, (void)operation, (void)state;
    return 0;
}

static void *share_state(void *state) { return state; }

static herr_t keep_state(void *state) {
    (void)state;
    return 0;
}

enum { IMAGE_STEP = 1 << 16, OBJECT_BYTES = 2048 };

/* More than the file will take; pages that stay unused cost nothing. SIZE_MAX if that overflows. */
static size_t generous_size(const dlr_contents *contents) {
    size_t size = 4 * IMAGE_STEP;
    for (size_t i = 0; i < contents->count; i++) {
        const char *name = contents->tensors[i].name;
        size += OBJECT_BYTES + 4 * strlen(name);
        for (; (name = strchr(name, '/')); name++) size += OBJECT_BYTES;
        if (__builtin_add_overflow(size, dlr_tensor_bytes(contents->tensors[i].tensor), &size) || size > SIZE_MAX / 4) {
            return SIZE_MAX;
        }
    }
    for (size_t i = 0; i < contents->metadata_count; i++) {
        size += OBJECT_BYTES + 4 * (strlen(contents->metadata[i].key) + strlen(contents->metadata[i].value));
    }
    return size;
}

typedef struct writer {
    dlr_context *ctx;
    const char *path;
    hid_t file;
} writer;

/* Passes a libhdf5 result through, and turns a failure into the context's error. */
static hid_t checked(const writer *to, hid_t result) {
    if (result < 0) dlr_fail(to->ctx, DLR_ERROR_FILE, "save: cannot write %s: %s", to->path, dlr_hdf5_cause().text);
    return result;
}

/* A creation list for objects that record no times, so that the same tensors give the same bytes. */
static hid_t timeless(const writer *to, hid_t list_class) {
    hid_t list = checked(to, H5Pcreate(list_class));
    checked(to, H5Pset_obj_track_times(list, false));
    return list;
}

static hid_t create_file(const writer *to, image *memory) {
    H5FD_file_image_callbacks_t callbacks = {.image_malloc = allocate_image,
                                             .image_realloc = resize_image,
                                             .image_free = keep_image,
                                             .udata_copy = share_state,
                                             .udata_free = keep_state,
                                             .udata = memory};
    hid_t creation = timeless(to, H5P_FILE_CREATE), access = checked(to, H5Pcreate(H5P_FILE_ACCESS));
    checked(to, H5Pset_fapl_core(access, IMAGE_STEP, false));
    checked(to, H5Pset_file_image_callbacks(access, &callbacks));
    checked(to, H5Pset_libver_bounds(access, H5F_LIBVER_EARLIEST, H5F_LIBVER_LATEST));
    /* The driver would first read a file of this name, so it gets one that cannot exist. */
    hid_t file = dlr_error(to->ctx) ? -1 : checked(to, H5Fcreate("/dev/null/image", H5F_ACC_TRUNC, creation, access));
    dlr_hdf5_release(access);
    dlr_hdf5_release(creation);
    return file;
}

/* Makes the groups of "a/b/dataset". */
static void create_groups(const writer *to, const char *name, hid_t links) {
    char *path = dlr_allocated(to->ctx, "save", strdup(name));
    for (char *part = path ? path + (*path == '/') : NULL; part && !dlr_error(to->ctx);) {
        char *slash = strchr(part, '/');
        if (slash) *slash = '\0';
        if (!*part || strcmp(part, ".") == 0) {
            dlr_fail(to->ctx, DLR_ERROR_ARGUMENT,
                     "save: in HDF5 a '/' separates groups, so no part of '%.100s' may be "
                     "empty or '.'",
                     name);
        } else if (H5Lexists(to->file, path, H5P_DEFAULT) > 0) {
            hid_t object = checked(to, H5Oopen(to->file, path, H5P_DEFAULT));
            if (!slash || H5Iget_type(object) != H5I_GROUP) {
                dlr_fail(to->ctx, DLR_ERROR_ARGUMENT, "save: '%.100s' clashes with the name '%.100s' in HDF5", name,
                         path);
            }
            dlr_hdf5_release(object);
        } else if (slash) {
            hid_t creation = timeless(to, H5P_GROUP_CREATE);
            dlr_hdf5_release(checked(to, H5Gcreate2(to->file, path, links, creation, H5P_DEFAULT)));
            dlr_hdf5_release(creation);
        }
        if (slash) *slash = '/';
        part = slash ? slash + 1 : NULL;
    }
    free(path);
}

static void write_dataset(const writer *to, const dlr_named_tensor *item, hid_t links) {
    dlr_tensor *x = item->tensor;
    create_groups(to, item->name, links);
    if (dlr_error(to->ctx) || dlr_scope_begin(to->ctx) != DLR_OK) return;
    const void *values = dlr_row_major_values(to->ctx, x);
    hsize_t sizes[DLR_MAX_DIMS] = {0};
    for (int d = 0; d < dlr_ndim(x); d++) sizes[d] = (hsize_t)dlr_shape(x)[d];
    hid_t space = checked(to, dlr_ndim(x) ? H5Screate_simple(dlr_ndim(x), sizes, NULL) : H5Screate(H5S_SCALAR));
    hid_t type = checked(to, dlr_hdf5_type(dlr_dtype_of(x))), creation = timeless(to, H5P_DATASET_CREATE);
    hid_t dataset = checked(to, H5Dcreate2(to->file, item->name, type, space, links, creation, H5P_DEFAULT));
    if (values && dlr_numel(x)) checked(to, H5Dwrite(dataset, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, values));
    dlr_hdf5_release(dataset);
    dlr_hdf5_release(creation);
    dlr_hdf5_release(type);
    dlr_hdf5_release(space);
    dlr_scope_end(to->ctx);
}

static void write_attribute(const writer *to, const dlr_metadata *pair) {
    hid_t type = checked(to, dlr_hdf5_string_type()), space = checked(to, H5Screate(H5S_SCALAR));
    hid_t attribute = checked(to, H5Acreate2(to->file, pair->key, type, space, H5P_DEFAULT, H5P_DEFAULT));
    checked(to, H5Awrite(attribute, type, &pair->value));
    dlr_hdf5_release(attribute);
    dlr_hdf5_release(space);
    dlr_hdf5_release(type);
}

/* Returns the size of the file. */
static ssize_t fill_file(const writer *to, const dlr_contents *contents) {
    hid_t links = checked(to, H5Pcreate(H5P_LINK_CREATE));
    checked(to, H5Pset_char_encoding(links, H5T_CSET_UTF8));
    for (size_t i = 0; i < contents->count && !dlr_error(to->ctx); i++) write_dataset(to, &contents->tensors[i], links);
    for (size_t i = 0; i < contents->metadata_count && !dlr_error(to->ctx); i++) {
        write_attribute(to, &contents->metadata[i]);
    }
    dlr_hdf5_release(links);
    checked(to, H5Fflush(to->file, H5F_SCOPE_GLOBAL));
    return checked(to, H5Fget_file_image(to->file, NULL, 0));
}

void dlr_hdf5_write(dlr_context *ctx, dlr_output *output, const dlr_contents *contents) {
    image memory = {.capacity = generous_size(contents)};
    memory.bytes = dlr_allocated(ctx, "save", memory.capacity < SIZE_MAX / 2 ? malloc(memory.capacity) : NULL);
    if (!memory.bytes) return;
    ssize_t size = 0;
    dlr_hdf5_enter();
    writer to = {ctx, output->path};
    to.file = create_file(&to, &memory);
    if (to.file >= 0) {
        size = fill_file(&to, contents);
        checked(&to, H5Fclose(to.file));
    }
    dlr_hdf5_leave();
    if (!dlr_error(ctx)) dlr_output_write(output, memory.bytes, (size_t)size);
    free(memory.bytes);
}
