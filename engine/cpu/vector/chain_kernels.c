/* Chains of element-wise functions. All links run over one tile of a few vectors before the next tile, so the operands
 * stream through once and side by side. Plain float32 arithmetic passes its tile on in registers. Other links call the
 * loops of the separate instructions, and so the results have the bits of those. */
#include "cpu/vector/chunks.h"
#include "kernels/chain.h"

enum { VECTORS = 8, TILE = VECTORS * DLR_LANES };
/* In bytes. The processor's own prefetching falls behind with many streams. */
enum { AHEAD = 512 };

/* clang-format off */
#define ARITHMETIC(X) \
    X(ADD, a + b) X(SUB, a - b) X(MUL, a * b) X(DIV, a / b) X(RELU_GRAD, v_gate(b, a)) \
    X(NEG, -a) X(SQUARE, a * a) X(CUBE, a * a * a) X(RELU, v_relu(a))
/* clang-format on */

/* The arithmetic has `a` in registers, or if REVERSED `b`. */
#define NAME_ACTIONS(id, formula) id, id##_REVERSED,
typedef enum action { CALL, CONVERT, MOVE, ARITHMETIC(NAME_ACTIONS) } action;

/* A place holds a tile. First come the operands, numbered as by dlr_instr_operand(), and then buffers: one for each
 * number and link, and those for a link's sources and result in its working type. */
enum {
    FIRST_NUMBER = DLR_MAX_OPERANDS,
    FIRST_LINK = FIRST_NUMBER + DLR_MAX_NUMS,
    FIRST_SPARE = FIRST_LINK + DLR_MAX_LINKS,
    PLACES = FIRST_SPARE + DLR_LINK_SOURCES + 1
};

typedef struct value {
    uint8_t place, dtype;
} value;

typedef struct step {
    dlr_chunk_loop loop;
    value to, from[DLR_LINK_SOURCES];
    uint8_t action, held, other; /* the places of the arithmetic's operands */
    bool loads, stores;          /* whether the tile in registers comes from `held`, and goes to `to` */
} step;

typedef struct work {
    const dlr_instr *instr;
    dlr_stream streams[DLR_MAX_OPERANDS];
    uint8_t operands[DLR_MAX_OPERANDS]; /* those that are present */
    unsigned gathered;                  /* a bit for each that is not used where it lies */
    value numbers[DLR_MAX_NUMS];
    step steps[DLR_MAX_LINKS * (DLR_LINK_SOURCES + 2)];
    int operand_count, number_count, step_count;
} work;

/* ---- From links to steps ---- */

static step *add_step(work *w, action what, value to, const value *from) {
    step *s = &w->steps[w->step_count++];
    *s = (step){.action = (uint8_t)what, .to = to, .loads = true, .stores = true};
    s->from[0] = s->from[1] = s->from[2] = *from;
    s->held = s->other = from->place;
    return s;
}

static action action_for(dlr_link link) {
#define CHOOSE(id, formula) \
    case DLR_FUNCTION_##id: return id;
    switch (link.kind == DLR_LINK_FLOAT32 ? link.function : DLR_FUNCTION_COUNT) {
        ARITHMETIC(CHOOSE)
    default: return CALL;
    }
}

/* Lets the last step take over the registers of the one before. `reads` counts the readers of each place. */
static void pass_in_registers(work *w, const uint8_t *reads) {
    step *s = &w->steps[w->step_count - 1];
    if (w->step_count < 2 || s->action < MOVE || s[-1].action < MOVE) return;
    uint8_t last = s[-1].to.place;
    if (s->held != last && s->other == last) {
        s->action++;
        s->other = s->held;
        s->held = last;
    }
    s->loads = s->held != last;
    s[-1].stores = s->loads || last < FIRST_LINK || last >= FIRST_SPARE || reads[last] > 1;
}

static void add_link(work *w, dlr_link link, value *from, value result, const uint8_t *reads) {
    uint8_t working = (uint8_t)dlr_link_working_type(link);
    if (link.kind == DLR_LINK_COPY) {
        add_step(w, from->dtype == DLR_FLOAT32 && working == DLR_FLOAT32 ? MOVE : CONVERT, result, from);
        pass_in_registers(w, reads);
        return;
    }
    int arity = dlr_link_arity(link);
    for (int k = 0; k < arity; k++)
        if (from[k].dtype != working)
            from[k] = add_step(w, CONVERT, (value){(uint8_t)(FIRST_SPARE + k), working}, &from[k])->to;
    step *s = add_step(w, action_for(link), result.dtype == working ? result : (value){PLACES - 1, working}, from);
    s->loop = dlr_function_loop(link.function, (dlr_dtype)working);
    for (int k = 1; k < arity; k++) s->from[k] = from[k];
    s->other = s->from[1].place;
    pass_in_registers(w, reads);
    if (result.dtype != working) add_step(w, CONVERT, result, &s->to);
}

static void list_steps(work *w) {
    dlr_chain chain = dlr_chain_of(w->instr);
    value values[DLR_CHAIN_SOURCES];
    uint8_t reads[PLACES] = {0};
    for (int n = 0; n < chain.length; n++) {
        values[DLR_FROM_LINK + n] = (value){(uint8_t)(FIRST_LINK + n), chain.links[n].dtype};
        for (int k = 0; k < dlr_link_arity(chain.links[n]); k++) {
            int source = dlr_link_source(chain.links[n], k);
            if (source >= DLR_FROM_LINK) reads[values[source].place]++;
        }
    }
    for (int i = 0; i < w->operand_count; i++) {
        uint8_t k = w->operands[i];
        int source = k < DLR_MAX_INPUTS ? DLR_FROM_INPUT + k : DLR_FROM_LINK + chain.result[k - DLR_MAX_INPUTS];
        values[source] = (value){k, (uint8_t)w->streams[k].dtype};
    }
    for (int n = 0; n < chain.length; n++) {
        dlr_link link = chain.links[n];
        value from[DLR_LINK_SOURCES] = {{0}};
        for (int k = 0; k < dlr_link_arity(link); k++) {
            int source = dlr_link_source(link, k);
            if (dlr_is_number_source(source))
                values[source] = w->numbers[w->number_count++] =
                    (value){(uint8_t)(FIRST_NUMBER + source - DLR_FROM_NUMBER), (uint8_t)dlr_link_working_type(link)};
            from[k] = values[source];
        }
        add_link(w, link, from, values[DLR_FROM_LINK + n], reads);
    }
}

/* ---- Running ---- */

DLR_INLINE void call(const step *s, char *const *places, int64_t count) {
    const value *from = s->from;
    if (s->loop)
        s->loop(places[s->to.place], places[from[0].place], places[from[1].place], places[from[2].place], count);
    else
        dlr_chunk_convert(places[s->to.place], (dlr_dtype)s->to.dtype, places[from->place], (dlr_dtype)from->dtype,
                          count);
}

#define EACH_VECTOR DLR_UNROLLED for (int v = 0; v < VECTORS; v++)
#define COMPUTE(label, held, loaded, formula) \
    case label: \
        EACH_VECTOR { \
            vfloat held = tile[v], loaded = v_load(other + v * DLR_LANES); \
            (void)a, (void)b; \
            tile[v] = (formula); \
        } \
        break;
#define COMPUTE_BOTH_WAYS(id, formula) COMPUTE(id, a, b, formula) COMPUTE(id##_REVERSED, b, a, formula)

DLR_INLINE void run_tile(const step *s, const step *end, char *const *places) {
    while (s < end) {
        vfloat tile[VECTORS] = {{0}};
        for (; s < end && s->action >= MOVE; s++) {
            const float *held = (const float *)places[s->held], *other = (const float *)places[s->other];
            float *to = (float *)places[s->to.place];
            if (s->loads) EACH_VECTOR tile[v] = v_load(held + v * DLR_LANES);
            switch (s->action) {
                ARITHMETIC(COMPUTE_BOTH_WAYS)
            default: break;
            }
            if (s->stores) EACH_VECTOR v_store(to + v * DLR_LANES, tile[v]);
        }
        for (; s < end && s->action < MOVE; s++) call(s, places, TILE);
    }
}

static void run_block(const work *w, char **places, int64_t count) {
    const step *end = w->steps + w->step_count;
    for (; count >= TILE; count -= TILE) {
        run_tile(w->steps, end, places);
        for (int i = 0; i < w->operand_count; i++) {
            int k = w->operands[i];
            uintptr_t next = (uintptr_t)places[k] + AHEAD; /* which may lie past the end */
            for (size_t byte = 0; byte < TILE * sizeof(float); byte += 64)
                __builtin_prefetch((const void *)(next + byte));
            places[k] += TILE * w->streams[k].size;
        }
    }
    for (const step *s = w->steps; s < end && count; s++) call(s, places, count);
}

/* A thread's memory. A block is a run of elements that are adjacent in each operand, or in its copy here. */
enum { BLOCK = 512 };

typedef struct room {
    _Alignas(64) char blocks[DLR_MAX_OPERANDS][BLOCK * sizeof(double) + 64];
    char tiles[PLACES - FIRST_NUMBER][TILE * sizeof(double) + 64];
    struct {
        int64_t at, count;
    } held[DLR_MAX_INPUTS]; /* in `blocks` */
} room;

/* Points the operands' places at the block from `at`, and returns its length. */
static int64_t start_block(const work *w, room *r, char **places, int64_t at, int64_t count) {
    if (w->gathered) count = dlr_min64(count, BLOCK);
    for (int i = 0; i < w->operand_count; i++) {
        int k = w->operands[i];
        const dlr_stream *stream = &w->streams[k];
        places[k] = r->blocks[k];
        if (w->gathered >> k & 1) continue;
        int64_t index[DLR_MAX_DIMS], last = stream->walk.ndim - 1;
        places[k] = stream->data + dlr_walk_seek(&stream->walk, at, index) * stream->size;
        count = dlr_min64(count, stream->walk.shape[last] - index[last]);
    }
    for (int k = 0; k < DLR_MAX_INPUTS; k++) {
        const dlr_stream *stream = &w->streams[k];
        if (!(w->gathered >> k & 1) || (count <= r->held[k].count && dlr_stream_repeats(stream, at - r->held[k].at)))
            continue;
        dlr_stream_read(stream, r->held[k].at = at, r->held[k].count = count, stream->dtype, r->blocks[k]);
    }
    return count;
}

static void run_range(const void *argument, int64_t first, int64_t end) {
    const work *w = argument;
    room r;
    char *places[PLACES];
    memset(r.held, 0, sizeof r.held);
    for (int p = FIRST_NUMBER; p < PLACES; p++) places[p] = r.tiles[p - FIRST_NUMBER];
    for (const value *number = w->numbers; number < w->numbers + w->number_count; number++)
        dlr_chunk_fill(places[number->place], (dlr_dtype)number->dtype, dlr_min64(end - first, TILE),
                       w->instr->numbers.num[number->place - FIRST_NUMBER]);
    for (int64_t at = first, count; at < end; at += count) {
        count = start_block(w, &r, places, at, end - at);
        run_block(w, places, count);
        for (int k = DLR_MAX_INPUTS; w->gathered >> k; k++)
            if (w->gathered >> k & 1) dlr_stream_write(&w->streams[k], at, count, w->streams[k].dtype, r.blocks[k]);
    }
}

/* Long rows need no copy either. They must be whole vectors, so that each element meets the same part of a loop as it
 * would alone. */
static bool is_used_in_place(const dlr_stream *stream) {
    int64_t last = stream->walk.ndim - 1, length = stream->walk.shape[last];
    return stream->walk.stride[last] == 1 &&
           (last == 0 || (length >= 2 * TILE && length % DLR_LANES == 0 && !dlr_stream_repeats(stream, BLOCK)));
}

static void chain(const dlr_instr *instr, dlr_cpu_job *job) {
    work w;
    w.instr = instr;
    w.gathered = 0;
    w.operand_count = w.number_count = w.step_count = 0;
    int order[DLR_MAX_DIMS];
    dlr_order_by_stride(instr->out[0], order);
    for (int k = 0; k < DLR_MAX_OPERANDS; k++) {
        const dlr_view *view = *dlr_instr_operand((dlr_instr *)instr, k);
        if (!view) continue;
        w.operands[w.operand_count++] = (uint8_t)k;
        dlr_stream_start(&w.streams[k], view, order);
        w.gathered |= (unsigned)!is_used_in_place(&w.streams[k]) << k;
    }
    list_steps(&w);
    dlr_for_chunks(job, dlr_view_numel(instr->out[0]), run_range, &w);
}

DLR_ROUTINES(chain) = {{DLR_KERNEL_CHAIN, chain}, {0}};
