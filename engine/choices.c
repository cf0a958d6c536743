#include "choices.h"
#include <string.h>

dlr_choice *dlr_choice_for(dlr_choice choices[DLR_CHOICES], const dlr_instr *instr) {
    if (instr->kernel < DLR_KERNEL_MATMUL || instr->kernel > DLR_KERNEL_CONV_WEIGHT) return NULL;
    bool gradient = instr->kernel == DLR_KERNEL_CONV_WEIGHT;
    const dlr_view *views[] = {instr->in[0], instr->in[1], instr->out[0], gradient ? instr->out[1] : instr->in[2]};
    int64_t key[DLR_CHOICE_WORDS], *word = key + 1 + DLR_MAX_ATTRS;
    uint64_t hash = instr->kernel;
    key[0] = instr->kernel;
    memcpy(key + 1, instr->attr, sizeof instr->attr);
    for (int k = 0; k < 4 && views[k]; k++) {
        *word++ = (int64_t)views[k]->ndim * DLR_DTYPE_COUNT + views[k]->dtype;
        for (int d = 0; d < views[k]->ndim; d++) {
            *word++ = views[k]->shape[d];
            *word++ = views[k]->stride[d];
            hash = hash * 33 + (uint64_t)views[k]->shape[d] * 5 + (uint64_t)views[k]->stride[d];
        }
    }
    size_t size = (size_t)(word - key);
    dlr_choice *choice = &choices[(hash * UINT64_C(0x9e3779b97f4a7c15) >> 40) % DLR_CHOICES];
    if (choice->key_size == size && memcmp(choice->key, key, size * sizeof *key) == 0) return choice;
    choice->routine = NULL;
    choice->key_size = size;
    memcpy(choice->key, key, size * sizeof *key);
    return choice;
}

void dlr_forget_choices(dlr_choice choices[DLR_CHOICES]) {
    for (int i = 0; i < DLR_CHOICES; i++) choices[i].routine = NULL;
}
