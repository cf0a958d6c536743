/* oneDNN's side. Each pass has the layouts that oneDNN prefers for it, and no reorder is timed. */
#include "layer.h"
#include <dnnl.h>
#include <dnnl_debug.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check(#call, call)

enum { MOST_ARGUMENTS = 16, MOST_DESCRIPTIONS = 8 };

/* A primitive with its memory. Only an LSTM has two. */
typedef struct stage {
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[MOST_ARGUMENTS];
    int count;
} stage;

static dnnl_engine_t engine;
static dnnl_stream_t stream;
static stage stages[2];
static int stage_count;
static dnnl_memory_desc_t descriptions[MOST_DESCRIPTIONS];
static int description_count;

static void check(const char *call, dnnl_status_t status) {
    if (status != dnnl_success) give_up(dnnl_status2str(status), call);
}

static dnnl_memory_desc_t any_layout(int ndim, const dnnl_dims_t shape) {
    dnnl_memory_desc_t *made = &descriptions[description_count++];
    CHECK(dnnl_memory_desc_create_with_tag(made, ndim, shape, dnnl_f32, dnnl_format_tag_any));
    return *made;
}

static dnnl_memory_t random_memory(const_dnnl_memory_desc_t description) {
    dnnl_memory_t memory;
    void *data;
    CHECK(dnnl_memory_create(&memory, description, engine, DNNL_MEMORY_ALLOCATE));
    CHECK(dnnl_memory_get_data_handle(memory, &data));
    size_t count = dnnl_memory_desc_get_size(description) / sizeof(float);
    for (size_t i = 0; i < count; i++) ((float *)data)[i] = (float)(LARGEST_VALUE * (2 * drand48() - 1));
    return memory;
}

/* Gives the primitive every argument that it has. A second stage takes the first one's workspace. */
static void add_stage(const_dnnl_primitive_desc_t plan) {
    static const int roles[] = {
        DNNL_ARG_SRC,       DNNL_ARG_WEIGHTS,  DNNL_ARG_WEIGHTS_ITER, DNNL_ARG_BIAS,
        DNNL_ARG_DST,       DNNL_ARG_DIFF_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_WEIGHTS_ITER,
        DNNL_ARG_DIFF_BIAS, DNNL_ARG_DIFF_DST, DNNL_ARG_WORKSPACE};
    stage *s = &stages[stage_count++];
    CHECK(dnnl_primitive_create(&s->primitive, plan));
    s->count = 0;
    for (size_t i = 0; i < sizeof roles / sizeof *roles; i++) {
        const_dnnl_memory_desc_t description = dnnl_primitive_desc_query_md(plan, dnnl_query_exec_arg_md, roles[i]);
        if (!description || dnnl_memory_desc_get_size(description) == 0) continue;
        dnnl_memory_t memory;
        if (s > stages && roles[i] == DNNL_ARG_WORKSPACE) {
            void *data;
            CHECK(dnnl_memory_get_data_handle(stages->arguments[stages->count - 1].memory, &data));
            CHECK(dnnl_memory_create(&memory, description, engine, data));
        } else {
            memory = random_memory(description);
        }
        s->arguments[s->count++] = (dnnl_exec_arg_t){roles[i], memory};
    }
}

/* These three describe the forward pass, and the backward pass that `l` asks for, if any. */

static void plan_product(const layer *l, dnnl_primitive_desc_t *forward, dnnl_primitive_desc_t *back) {
    dnnl_memory_desc_t x = any_layout(2, (dnnl_dims_t){l->batch, l->in});
    dnnl_memory_desc_t y = any_layout(2, (dnnl_dims_t){l->batch, l->out});
    if (l->kind == MATMUL) {
        dnnl_memory_desc_t other = any_layout(2, (dnnl_dims_t){l->in, l->out});
        CHECK(dnnl_matmul_primitive_desc_create(forward, engine, x, other, NULL, y, NULL));
        return;
    }
    dnnl_memory_desc_t weight = any_layout(2, (dnnl_dims_t){l->out, l->in});
    dnnl_memory_desc_t bias = l->bias ? any_layout(1, (dnnl_dims_t){l->out}) : NULL;
    CHECK(dnnl_inner_product_forward_primitive_desc_create(forward, engine, dnnl_forward_training, x, weight, bias, y,
                                                           NULL));
    if (l->pass == INPUT_GRADIENT)
        CHECK(dnnl_inner_product_backward_data_primitive_desc_create(back, engine, x, weight, y, *forward, NULL));
    if (l->pass == WEIGHT_GRADIENT)
        CHECK(dnnl_inner_product_backward_weights_primitive_desc_create(back, engine, x, weight, bias, y, *forward,
                                                                        NULL));
}

#define CREATE(pass) \
    (l->kind == CONV ? dnnl_convolution_##pass##_primitive_desc_create \
                     : dnnl_deconvolution_##pass##_primitive_desc_create)

static void plan_convolution(const layer *l, dnnl_primitive_desc_t *forward, dnnl_primitive_desc_t *back) {
    dnnl_memory_desc_t x = any_layout(4, (dnnl_dims_t){l->batch, l->in, l->size, l->size});
    dnnl_memory_desc_t y = any_layout(4, (dnnl_dims_t){l->batch, l->out, l->out_size, l->out_size});
    dnnl_memory_desc_t weight =
        l->groups == 1
            ? any_layout(4, (dnnl_dims_t){l->out, l->in, l->window, l->window})
            : any_layout(5, (dnnl_dims_t){l->groups, l->out / l->groups, l->in / l->groups, l->window, l->window});
    dnnl_memory_desc_t bias = l->bias ? any_layout(1, (dnnl_dims_t){l->out}) : NULL;
    dnnl_dims_t stride = {l->stride, l->stride}, gaps = {0}, padding = {l->padding, l->padding};
    dnnl_alg_kind_t way = l->kind == CONV ? dnnl_convolution_auto : dnnl_deconvolution_direct;
    CHECK(CREATE(forward)(forward, engine, dnnl_forward_training, way, x, weight, bias, y, stride, gaps, padding,
                          padding, NULL));
    if (l->pass == INPUT_GRADIENT)
        CHECK(CREATE(backward_data)(back, engine, way, x, weight, y, stride, gaps, padding, padding, *forward, NULL));
    /* dlrun sums a transposed layer's bias gradient in another kernel, so neither side is timed with it. */
    if (l->pass == WEIGHT_GRADIENT)
        CHECK(CREATE(backward_weights)(back, engine, way, x, weight, l->kind == CONV ? bias : NULL, y, stride, gaps,
                                       padding, padding, *forward, NULL));
}

static void plan_lstm(const layer *l, dnnl_primitive_desc_t *forward, dnnl_primitive_desc_t *back) {
    dnnl_memory_desc_t x = any_layout(3, (dnnl_dims_t){l->size, l->batch, l->in});
    dnnl_memory_desc_t y = any_layout(3, (dnnl_dims_t){l->size, l->batch, l->out});
    dnnl_memory_desc_t input = any_layout(5, (dnnl_dims_t){1, 1, l->in, 4, l->out});
    dnnl_memory_desc_t hidden = any_layout(5, (dnnl_dims_t){1, 1, l->out, 4, l->out});
    dnnl_memory_desc_t bias = any_layout(4, (dnnl_dims_t){1, 1, 4, l->out});
/* No states, peepholes or projection. */
#define OPERANDS x, NULL, NULL, input, hidden, NULL, NULL, bias, y, NULL, NULL
    CHECK(dnnl_lstm_forward_primitive_desc_create(forward, engine, dnnl_forward_training,
                                                  dnnl_unidirectional_left2right, OPERANDS, 0, NULL));
    CHECK(dnnl_lstm_backward_primitive_desc_create(back, engine, dnnl_backward, dnnl_unidirectional_left2right,
                                                   OPERANDS, OPERANDS, dnnl_rnn_flags_diff_weights_overwrite, *forward,
                                                   NULL));
}

static void drop_job(void) {
    while (description_count > 0) dnnl_memory_desc_destroy(descriptions[--description_count]);
    while (stage_count > 0) {
        stage *s = &stages[--stage_count];
        dnnl_primitive_destroy(s->primitive);
        for (int i = 0; i < s->count; i++) dnnl_memory_destroy(s->arguments[i].memory);
    }
}

void contestant_start(void) {
    CHECK(dnnl_engine_create(&engine, dnnl_cpu, 0));
    CHECK(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));
    printf("oneDNN %d.%d.%d\n", dnnl_version()->major, dnnl_version()->minor, dnnl_version()->patch);
}

void contestant_set_up(const char *kind, const int64_t *numbers) {
    layer l = layer_of(kind, numbers);
    drop_job();
    dnnl_primitive_desc_t forward = NULL, back = NULL;
    if (l.kind == LSTM)
        plan_lstm(&l, &forward, &back);
    else if (l.kind == LINEAR || l.kind == MATMUL)
        plan_product(&l, &forward, &back);
    else
        plan_convolution(&l, &forward, &back);
    if (l.pass == FORWARD || l.pass == FORWARD_AND_BACK) add_stage(forward);
    if (back) add_stage(back);
    dnnl_primitive_desc_destroy(back);
    dnnl_primitive_desc_destroy(forward);
}

void contestant_run(void) {
    for (const stage *s = stages; s < stages + stage_count; s++)
        CHECK(dnnl_primitive_execute(s->primitive, stream, s->count, s->arguments));
    CHECK(dnnl_stream_wait(stream));
}
