/* The graph of a model file. Nothing in it is trusted: after this, every count and every place of a value is in range,
 * and the ops check the rest when they run. */
#include "model/model.h"
#include <math.h>
#include <string.h>

enum { MAX_PORTS = 1024, MAX_METADATA = 1024, MAX_WEIGHTS = 1 << 20, MAX_NODES = 1 << 20, MAX_LIST = 1 << 20 };
enum { MAX_NAME = 1024, MAX_TEXT = 1 << 20 };

/* After a problem, every call gives something harmless. */
typedef struct parser {
    dlr_model *model;
    const char *label, *problem;
    const int64_t *next;
    size_t left;
    int values; /* so far */
} parser;

static bool require(parser *p, bool holds, const char *problem) {
    if (!holds && !p->problem) p->problem = problem;
    return !p->problem;
}

static const void *take_words(parser *p, size_t count) {
    if (!require(p, count <= p->left, "its graph ends early")) return NULL;
    p->next += count;
    p->left -= count;
    return p->next - count;
}

static int64_t take_integer(parser *p, int64_t least, int64_t most, const char *problem) {
    const int64_t *word = take_words(p, 1);
    return word && require(p, *word >= least && *word <= most, problem) ? *word : 0;
}

static const char *take_text(parser *p, bool is_name) {
    size_t length = (size_t)take_integer(p, 0, is_name ? MAX_NAME : MAX_TEXT, "a name or a text is too long");
    const char *text = take_words(p, length / 8 + 1);
    if (!text || !require(p, memchr(text, '\0', length + 1) == text + length, "a text has a wrong length")) return "";
    for (size_t at = 0; is_name && at < length; at++)
        require(p, (unsigned char)text[at] >= ' ' && text[at] != '\177', "a name has a control character");
    return text;
}

static void *allocate(parser *p, int count, size_t size) {
    void *block = p->problem ? NULL : dlr_allocate(p->model->ctx, (size_t)count + 1, size);
    if (!block && !p->problem) dlr_fail(p->model->ctx, DLR_ERROR_MEMORY, "model_load: out of memory for %s", p->label);
    require(p, block != NULL, "");
    return block;
}

/* Takes a count and makes an array for it. Each element has at least three words, which keeps memory in proportion. */
static void *take_array(parser *p, int *count, int most, size_t size) {
    int wanted = (int)take_integer(p, 0, most, "it has more inputs, outputs, weights, ops or metadata than the limits");
    require(p, 3 * (size_t)wanted <= p->left, "its graph ends early");
    void *array = allocate(p, wanted, size);
    *count = array ? wanted : 0;
    return array;
}

static void take_entries(parser *p, dlr_model_entries *entries, int most, int64_t least_size) {
    entries->at = take_array(p, &entries->count, most, sizeof *entries->at);
    for (int index = 0; index < entries->count; index++) {
        dlr_model_entry *entry = &entries->at[index];
        entry->name = take_text(p, true);
        entry->dtype = (dlr_dtype)take_integer(p, 0, DLR_DTYPE_COUNT - 1, "a type is unknown");
        entry->ndim = (int)take_integer(p, 0, DLR_MAX_DIMS, "a tensor has too many dimensions");
        for (int d = 0; d < entry->ndim; d++)
            entry->shape[d] = take_integer(p, least_size, INT64_MAX, "a size is negative");
    }
}

/* The terms that a parameter takes, or -1 for any number. */
static int terms_of(char letter) {
    if (strchr("IDTs", letter)) return -1;
    if (strchr("124", letter)) return letter - '0';
    return letter == 'a' ? 4 : letter == 'c' ? 10 : letter == 'r' ? 2 : 1;
}

static dlr_terms take_argument(parser *p, char letter) {
    int count = (int)take_integer(p, strchr("IDT12", letter) ? -1 : 0, MAX_LIST, "a list has a wrong length");
    if (count < 0) return (dlr_terms){NULL, 0};
    require(p, terms_of(letter) < 0 || terms_of(letter) == count, "an argument has a wrong length");
    const dlr_term *terms = take_words(p, 2 * (size_t)count);
    for (int k = 0; terms && k < count; k++) {
        double base = terms[k].base;
        bool is_fixed = terms[k].slope == 0 && base == floor(base);
        if (strchr("tT4", letter))
            require(p, is_fixed && base >= -1 && base < p->values, "an op takes a value that does not come before it");
        else if (letter == 'e' || letter == 's')
            require(p, is_fixed && base >= 0 && base < 128, "an op has an unknown type, mode or character");
    }
    return (dlr_terms){terms, terms ? count : 0};
}

/* Returns the number of its terms. */
static int take_node(parser *p, dlr_model_node *node) {
    const char *name = take_text(p, true);
    node->operation = dlr_model_find_operation(name);
    if (!node->operation) {
        if (!p->problem)
            dlr_fail(p->model->ctx, DLR_ERROR_FILE,
                     "model_load: %s uses the op '%s', which dlrun %s lacks; it needs the release that exported it",
                     p->label, name, dlr_version());
        return require(p, false, "");
    }
    const char *letters = node->operation->signature.parameters;
    int least = !dlr_model_writes(node->operation), terms = 0;
    node->results = (int)take_integer(p, least, strchr(letters, 'o') ? DLR_MODEL_RESULTS : least,
                                      "an op has a wrong number of results");
    for (int k = 0, length = -1; letters[k]; k++) {
        dlr_terms *argument = &node->arguments[k];
        if (letters[k] == 'n' && length > 0) argument->count = length;
        if (letters[k] == 'n' || letters[k] == 'o') continue;
        *argument = take_argument(p, letters[k]);
        terms += argument->count;
        if (!strchr("IDT", letters[k]) || !argument->terms) continue;
        require(p, length < 0 || length == argument->count, "an op's lists differ in length");
        length = argument->count;
    }
    p->values += node->results;
    return terms;
}

const char *dlr_model_parse(dlr_model *model, size_t words, const char *label) {
    parser *p = &(parser){.model = model, .label = label, .next = model->graph, .left = words};
    model->metadata = take_array(p, &model->metadata_count, MAX_METADATA, sizeof *model->metadata);
    for (int index = 0; index < model->metadata_count; index++) {
        model->metadata[index].key = take_text(p, true);
        model->metadata[index].value = take_text(p, false);
    }
    take_entries(p, &model->inputs, MAX_PORTS, -1);
    take_entries(p, &model->weights, MAX_WEIGHTS, 0);
    p->values = model->inputs.count + model->weights.count;

    int widest = 0;
    model->nodes = take_array(p, &model->node_count, MAX_NODES, sizeof *model->nodes);
    for (int index = 0; index < model->node_count && !p->problem; index++) {
        int terms = take_node(p, &model->nodes[index]);
        if (terms > widest) widest = terms;
    }

    take_entries(p, &model->outputs, MAX_PORTS, -1);
    require(p, model->outputs.count > 0, "it has no outputs");
    model->output_values = allocate(p, model->outputs.count, sizeof *model->output_values);
    for (int index = 0; index < model->outputs.count && !p->problem; index++)
        model->output_values[index] = (int)take_integer(p, 0, p->values - 1, "an output is none of its values");
    require(p, p->left == 0, "something follows its graph");

    model->room.integers = allocate(p, widest, sizeof *model->room.integers);
    model->room.reals = allocate(p, widest, sizeof *model->room.reals);
    model->room.tensors = allocate(p, widest, sizeof(dlr_tensor *));
    model->room.text = allocate(p, widest, 1);
    model->values = allocate(p, p->values, sizeof(dlr_tensor *));
    return p->problem;
}
