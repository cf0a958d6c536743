/* The ops that a model file may name: functions of dlrun.h, with their parameters after the context. Files depend on
 * these lines, so add to them but never change one. A name that ends in _ writes to its first argument.
 *
 * The letters are how the reader, the runner and dl.export know a parameter:
 *   t tensor or NULL   i int64_t   e enum   d double   b bool
 *   I, D, T  a list of int64_t, doubles or tensors, or NULL     n  the length of the lists before it
 *   1, 2     that many int64_t, or NULL                         4  four tensors
 *   a, c, r  the fields of the options of attention, of a convolution or of a recurrent layer, as a list
 *   s        a string, as a list of bytes
 *   o        where further results go
 * A file stores nothing for n and o. */
#include "kernels/functions.h"
#include "model/model.h"
#include <string.h>

/* clang-format off */
#define OPS(X) \
    X(number, d) X(boolean, b) X(full, e, I, n, d) X(full_like, t, e, d) \
    X(arange, e, d, d, d) X(linspace, e, d, d, i) X(eye, e, i, i) \
    X(detach, t) X(clone, t) X(contiguous, t) X(cast, t, e) X(copy_, t, t) X(fill_, t, d) \
    X(narrow, t, i, i, i) X(slice, t, i, i, i, i) X(select, t, i, i) X(unfold, t, i, i, i) \
    X(permute, t, I, n) X(transpose, t, i, i) X(unsqueeze, t, i) X(squeeze, t, I, n) X(expand, t, I, n) \
    X(reshape, t, I, n) X(view_as_shape, t, I, n) X(flatten, t, i, i) \
    X(nan_to_num, t, d, d, d) \
    X(sum, t, I, n, b) X(prod, t, I, n, b) X(mean, t, I, n, b) X(amin, t, I, n, b) X(amax, t, I, n, b) \
    X(any, t, I, n, b) X(all, t, I, n, b) X(logsumexp, t, I, n, b) X(argmin, t, I, n, b) X(argmax, t, I, n, b) \
    X(var, t, I, n, b, d) X(std, t, I, n, b, d) X(norm, t, I, n, b, d) X(min, t, i, b, o) X(max, t, i, b, o) \
    X(cat, T, n, i) X(stack, T, n, i) X(pad, t, I, n, e, d) X(flip, t, I, n) X(roll, t, I, I, n) \
    X(repeat, t, I, n) X(repeat_interleave, t, t, i) X(tril, t, i) X(triu, t, i) \
    X(index_select, t, i, t) X(gather, t, i, t) X(take, t, t) \
    X(index_add, t, i, t, t) X(index_copy, t, i, t, t) X(index_fill, t, i, t, t) \
    X(index_add_, t, i, t, t) X(index_copy_, t, i, t, t) X(index_fill_, t, i, t, t) \
    X(scatter, t, i, t, t) X(scatter_, t, i, t, t) X(scatter_add, t, i, t, t) X(scatter_add_, t, i, t, t) \
    X(masked_fill, t, t, t) X(masked_fill_, t, t, t) X(masked_scatter, t, t, t) X(masked_scatter_, t, t, t) \
    X(masked_select, t, t) X(nonzero, t) \
    X(argsort, t, i, b) X(sort, t, i, b, o) X(topk, t, i, i, b, o) X(median, t, i, b, o) X(median_all, t) \
    X(cumsum, t, i) \
    X(matmul, t, t) X(linear, t, t, t) X(conv1d, t, t, t, c) X(conv2d, t, t, t, c) X(conv_transpose2d, t, t, t, c) \
    X(max_pool1d, t, 1, 1, 1, 1, b, o) X(avg_pool1d, t, 1, 1, 1, b, b, i) \
    X(max_pool2d, t, 2, 2, 2, 2, b, o) X(avg_pool2d, t, 2, 2, 2, b, b, i) \
    X(adaptive_max_pool1d, t, 1, o) X(adaptive_avg_pool1d, t, 1) \
    X(adaptive_max_pool2d, t, 2, o) X(adaptive_avg_pool2d, t, 2) \
    X(interpolate, t, I, D, n, e, b) \
    X(batch_norm, t, t, t, t, t, b, d, d) X(layer_norm, t, I, n, t, t, d) X(group_norm, t, i, t, t, d) \
    X(normalize, t, d, I, n, d) X(softmax, t, i) X(log_softmax, t, i) X(embedding, t, t, 1) X(one_hot, t, i) \
    X(lstm, t, t, t, t, T, n, r, o) X(gru, t, t, t, T, n, r, o) X(lstm_cell, t, t, t, 4, o) X(gru_cell, t, t, 4) \
    X(einsum, s, T, n) X(scaled_dot_product_attention, t, t, t, t, a, o) \
    X(mse_loss, t, t, e) X(l1_loss, t, t, e) X(huber_loss, t, t, e, d) X(smooth_l1_loss, t, t, e, d) \
    X(binary_cross_entropy, t, t, t, e) X(binary_cross_entropy_with_logits, t, t, t, e, t) \
    X(nll_loss, t, t, t, i, e) X(cross_entropy, t, t, t, i, e, d)

#define AS_t(argument) (argument).tensors[0]
#define AS_i(argument) (argument).integers[0]
#define AS_e(argument) (int)(argument).integers[0]
#define AS_d(argument) (argument).reals[0]
#define AS_b(argument) (argument).integers[0] != 0
#define AS_I(argument) (argument).integers
#define AS_D(argument) (argument).reals
#define AS_T(argument) (argument).tensors
#define AS_n(argument) (argument).count
#define AS_s(argument) (argument).text
#define AS_1 AS_I
#define AS_2 AS_I
#define AS_4 AS_T
#define AS_o AS_T
#define AS_a(argument) ATTENTION((argument).reals)
#define AS_c(argument) CONVOLUTION((argument).integers)
#define AS_r(argument) RECURRENCE((argument).integers)
#define ATTENTION(f) &(dlr_attention_options){ \
    sizeof(dlr_attention_options), 0, (f)[0] != 0 ? (f) + 1 : NULL, (f)[2] != 0, (f)[3] != 0}
#define CONVOLUTION(f) &(dlr_conv_options){ \
    sizeof(dlr_conv_options), {(f)[0], (f)[1]}, {(f)[2], (f)[3]}, {(f)[4], (f)[5]}, {(f)[6], (f)[7]}, (f)[8], (f)[9]}
#define RECURRENCE(f) &(dlr_recurrent_options){sizeof(dlr_recurrent_options), 0, (f)[0], (f)[1]}

/* EACH(F, x, y) is F(x, 0) F(y, 1). */
#define EACH_1(F, k, x) F(x, k)
#define EACH_2(F, k, x, ...) F(x, k) EACH_1(F, (k) + 1, __VA_ARGS__)
#define EACH_3(F, k, x, ...) F(x, k) EACH_2(F, (k) + 1, __VA_ARGS__)
#define EACH_4(F, k, x, ...) F(x, k) EACH_3(F, (k) + 1, __VA_ARGS__)
#define EACH_5(F, k, x, ...) F(x, k) EACH_4(F, (k) + 1, __VA_ARGS__)
#define EACH_6(F, k, x, ...) F(x, k) EACH_5(F, (k) + 1, __VA_ARGS__)
#define EACH_7(F, k, x, ...) F(x, k) EACH_6(F, (k) + 1, __VA_ARGS__)
#define EACH_8(F, k, x, ...) F(x, k) EACH_7(F, (k) + 1, __VA_ARGS__)
#define EACH_9(F, k, x, ...) F(x, k) EACH_8(F, (k) + 1, __VA_ARGS__)
#define TENTH(a, b, c, d, e, f, g, h, i, j, ...) j
#define EACH(F, ...) \
    TENTH(__VA_ARGS__, EACH_9, EACH_8, EACH_7, EACH_6, EACH_5, EACH_4, EACH_3, EACH_2, EACH_1, )(F, 0, __VA_ARGS__)
/* clang-format on */

#define ARGUMENT(letter, k) , AS_##letter(arguments[k])
#define DEFINE_CALL(name, ...) \
    static dlr_tensor *call_##name(dlr_context *ctx, const dlr_argument *arguments) { \
        return dlr_##name(ctx EACH(ARGUMENT, __VA_ARGS__)); \
    }
OPS(DEFINE_CALL)

#define LETTER(letter, k) #letter
#define OP(name, ...) {{#name, EACH(LETTER, __VA_ARGS__), -1}, call_##name},
#define ELEMENT_WISE(id, name, arity, ...) \
    {{name, &"ttt"[3 - (arity)], DLR_FUNCTION_##id}, NULL}, {{name "_", &"ttt"[3 - (arity)], DLR_FUNCTION_##id}, NULL},

static const dlr_model_operation operations[] = {OPS(OP) DLR_FUNCTIONS(ELEMENT_WISE)};
enum { OPERATIONS = sizeof operations / sizeof *operations };

const dlr_model_signature *dlr_model_signature_at(int index) {
    return index >= 0 && index < OPERATIONS ? &operations[index].signature : NULL;
}

const dlr_model_operation *dlr_model_find_operation(const char *name) {
    for (int index = 0; index < OPERATIONS; index++)
        if (strcmp(name, operations[index].signature.name) == 0) return &operations[index];
    return NULL;
}

bool dlr_model_writes(const dlr_model_operation *operation) {
    return strchr(operation->signature.name, '\0')[-1] == '_';
}

dlr_tensor *dlr_model_apply(dlr_context *ctx, const dlr_model_operation *operation, const dlr_argument *arguments) {
    if (operation->call) return operation->call(ctx, arguments);
    dlr_tensor *x[3] = {NULL};
    for (int k = 0; operation->signature.parameters[k]; k++) x[k] = AS_t(arguments[k]);
    int function = operation->signature.function;
    return (dlr_model_writes(operation) ? dlr_pointwise_ : dlr_pointwise)(ctx, function, x[0], x[1], x[2]);
}

const void *dlr_storage_of(const dlr_tensor *x) { return x->storage; }

bool dlr_number_of(const dlr_tensor *x, double *value) {
    *value = x->number;
    return x->is_number;
}
