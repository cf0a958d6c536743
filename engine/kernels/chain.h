/* The program of a CHAIN instruction, which fills its attr[].
 *
 * Each link does to one element what a POINTWISE or a COPY instruction would, and its value is rounded to its type as
 * that instruction's result would be. An output may be the same elements as an input; no link after the one that gives
 * that output then reads the input. Otherwise outputs share no memory with anything. A chain cannot fail. */
#ifndef DLR_KERNELS_CHAIN_H
#define DLR_KERNELS_CHAIN_H

#include "instr.h"
#include "kernels/functions.h"
#include <string.h>

enum { DLR_MAX_LINKS = 22, DLR_LINK_SOURCES = 3 };

/* A source is one of these plus k, for in[k], num[k] or the value of the earlier link k. A number is used once. */
enum {
    DLR_FROM_INPUT = 0,
    DLR_FROM_NUMBER = DLR_FROM_INPUT + DLR_MAX_INPUTS,
    DLR_FROM_LINK = DLR_FROM_NUMBER + DLR_MAX_NUMS,
    DLR_CHAIN_SOURCES = DLR_FROM_LINK + DLR_MAX_LINKS
};

/* A link converts its first source, or applies its function in one of three types. */
typedef enum dlr_link_kind { DLR_LINK_COPY, DLR_LINK_FLOAT32, DLR_LINK_FLOAT64, DLR_LINK_INT64 } dlr_link_kind;

typedef struct dlr_link {
    unsigned kind : 2, function : 7, dtype : 4;
    unsigned a : 6, b : 6, c : 6; /* sources, as many as the function takes */
    unsigned : 1;
} dlr_link;

typedef struct dlr_chain {
    uint8_t length;
    uint8_t result[DLR_MAX_OUTPUTS]; /* the link that gives out[k], and has its type; none gives two */
    uint8_t unused[2];
    dlr_link links[DLR_MAX_LINKS];
} dlr_chain;

_Static_assert(sizeof(dlr_chain) == sizeof(int64_t) * DLR_MAX_ATTRS && DLR_FUNCTION_COUNT <= 128 &&
                   DLR_DTYPE_COUNT <= 16 && DLR_CHAIN_SOURCES <= 64,
               "a program must fill attr[], and its fields hold their values");

static inline dlr_chain dlr_chain_of(const dlr_instr *instr) {
    dlr_chain chain;
    memcpy(&chain, instr->attr, sizeof chain);
    return chain;
}

static inline int dlr_link_arity(dlr_link link) {
#define DLR_FUNCTION_ARITY(id, name, arity, ...) arity,
    static const uint8_t arities[] = {DLR_FUNCTIONS(DLR_FUNCTION_ARITY)};
    return link.kind == DLR_LINK_COPY ? 1 : arities[link.function];
}

static inline int dlr_link_source(dlr_link link, int k) { return k == 0 ? link.a : k == 1 ? link.b : link.c; }
static inline bool dlr_is_number_source(int source) { return source >= DLR_FROM_NUMBER && source < DLR_FROM_LINK; }

/* The type that a link converts its sources to. */
static inline dlr_dtype dlr_link_working_type(dlr_link link) {
    static const dlr_dtype types[] = {
        [DLR_LINK_FLOAT32] = DLR_FLOAT32, [DLR_LINK_FLOAT64] = DLR_FLOAT64, [DLR_LINK_INT64] = DLR_INT64};
    return link.kind == DLR_LINK_COPY ? (dlr_dtype)link.dtype : types[link.kind];
}

/* The output that link `n` gives, or -1. */
static inline int dlr_link_output(const dlr_instr *instr, const dlr_chain *chain, int n) {
    for (int k = 0; k < DLR_MAX_OUTPUTS && instr->out[k]; k++)
        if (chain->result[k] == n) return k;
    return -1;
}

#endif
