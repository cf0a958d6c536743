/* Running a model that dl.export wrote. Part of dlrun.h; see docs/export.md.
 *
 * A model belongs to the context that loaded it, and must be freed before that. Each thread loads its own. */
#ifndef DLRUN_MODEL_H
#define DLRUN_MODEL_H

/* A loaded graph with its weights. */
typedef struct dlr_model dlr_model;

/* Loads the file, with its weights on the default device. One that is damaged, from a later release or no model is
 * DLR_ERROR_FILE. */
DLR_API dlr_model *dlr_model_load(dlr_context *ctx, const char *path);
/* The same from a file's bytes, which are copied. */
DLR_API dlr_model *dlr_model_from_data(dlr_context *ctx, const void *data, size_t bytes);
/* Accepts NULL, and works while an error is pending. */
DLR_API void dlr_model_free(dlr_model *model);

/* Runs a model of one input, and returns its first output. See dlr_model_call(). */
DLR_API dlr_tensor *dlr_model_run(dlr_context *ctx, dlr_model *model, dlr_tensor *x);
/* Runs the model as a planned step, without gradients, and fills `outputs` with its first `output_count` outputs, or on
 * failure with NULL. Like an op's results they live until the current scope ends, so a loop needs a scope inside it.
 * The inputs have one batch size and are not changed. Those of another type or device are converted, but to no integer
 * type that might not hold them. */
DLR_API dlr_status dlr_model_call(dlr_context *ctx, dlr_model *model, dlr_tensor *const *inputs, int input_count,
                                  dlr_tensor **outputs, int output_count);

/* An input, an output or a weight. */
typedef struct dlr_model_entry {
    const char *name;
    dlr_dtype dtype;
    int ndim;
    int64_t shape[DLR_MAX_DIMS]; /* -1 for an input's batch, and for an output's sizes that depend on it */
} dlr_model_entry;

/* These count from 0, and give NULL past the last or if `model` is NULL. What they return lives as long as the model.
 */
DLR_API const dlr_model_entry *dlr_model_input(const dlr_model *model, int index);
DLR_API const dlr_model_entry *dlr_model_output(const dlr_model *model, int index);
DLR_API const dlr_model_entry *dlr_model_weight(const dlr_model *model, int index);
/* The names of the graph's ops, in the order that they run. */
DLR_API const char *dlr_model_op(const dlr_model *model, int index);
/* The keys of the metadata that dl.export was given. */
DLR_API const char *dlr_model_metadata_key(const dlr_model *model, int index);
/* The text under `key`, or NULL if there is none. */
DLR_API const char *dlr_model_metadata(const dlr_model *model, const char *key);

#endif
