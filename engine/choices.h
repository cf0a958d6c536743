/* What the CPU back end chose for recent eager products. For a small one, choosing takes longer than the arithmetic. */
#ifndef DLR_CHOICES_H
#define DLR_CHOICES_H

#include "instr.h"

/* A key has the kernel, the attributes, and the types, shapes and strides of at most four operands. */
enum { DLR_CHOICES = 64, DLR_CHOICE_WORDS = 1 + DLR_MAX_ATTRS + 4 * (1 + 2 * DLR_MAX_DIMS) };

typedef struct dlr_choice {
    const void *routine; /* NULL until it has been chosen */
    size_t workspace_bytes, key_size;
    int64_t key[DLR_CHOICE_WORDS];
} dlr_choice;

/* The place in `choices` for `instr`, which has no epilogue; it is emptied if it held another. NULL for a kernel that
 * is no product. */
dlr_choice *dlr_choice_for(dlr_choice choices[DLR_CHOICES], const dlr_instr *instr);
void dlr_forget_choices(dlr_choice choices[DLR_CHOICES]);

#endif
