/* A loaded model, from the inside. docs/export.md describes the file. */
#ifndef DLR_MODEL_MODEL_H
#define DLR_MODEL_MODEL_H

#include "model/export.h"
#include "op.h"

enum { DLR_MODEL_PARAMETERS = 9, DLR_MODEL_RESULTS = 3 };

/* A number of the graph: base + slope * batch size. For a tensor it is its place among the values, or -1 for none. */
typedef struct dlr_term {
    double base, slope;
} dlr_term;

/* An argument as it is stored. One that is no list has one term. */
typedef struct dlr_terms {
    const dlr_term *terms; /* NULL for a list that is absent */
    int count;
} dlr_terms;

/* An argument at one batch size. Only the array of its own kind has values; all are NULL for an absent list. */
typedef struct dlr_argument {
    int64_t *integers;
    double *reals;
    dlr_tensor **tensors;
    char *text;
    int count;
} dlr_argument;

typedef struct dlr_model_operation {
    dlr_model_signature signature;
    dlr_tensor *(*call)(dlr_context *ctx, const dlr_argument *arguments); /* NULL for an element-wise function */
} dlr_model_operation;

/* NULL if this release has no such op. */
const dlr_model_operation *dlr_model_find_operation(const char *name);
/* Whether the op writes to its first argument, and has no result. */
bool dlr_model_writes(const dlr_model_operation *operation);
dlr_tensor *dlr_model_apply(dlr_context *ctx, const dlr_model_operation *operation, const dlr_argument *arguments);

typedef struct dlr_model_node {
    const dlr_model_operation *operation;
    int results;
    dlr_terms arguments[DLR_MODEL_PARAMETERS];
} dlr_model_node;

typedef struct dlr_model_entries {
    dlr_model_entry *at;
    int count;
} dlr_model_entries;

struct dlr_model {
    dlr_context *ctx;
    const char *device;
    int64_t *graph; /* that part of the file; names and terms point into it */
    dlr_metadata *metadata;
    dlr_model_node *nodes;
    int metadata_count, node_count;
    dlr_model_entries inputs, weights, outputs;
    int *output_values;
    dlr_tensor **values; /* the inputs, the weights and then each node's results; only the weights outlast a run */
    dlr_argument room;   /* for the terms of any one node, which has at most one string */
};

/* Fills in all but the weights' values from model->graph, which has `words` words. Returns NULL, or what is wrong with
 * the file. Running out of memory, and an unknown op, leave their own errors, which blame `label`. */
const char *dlr_model_parse(dlr_model *model, size_t words, const char *label);

#endif
