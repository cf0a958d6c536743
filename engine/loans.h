/* Tensors lent to other libraries, which give them back on any thread and at any time. The context's own thread
 * releases them later. A context that is freed meanwhile keeps its memory until the last one is back. */
#ifndef DLR_LOANS_H
#define DLR_LOANS_H

#include "binding.h"

/* The start of a block from dlr_allocate(), which is freed with the tensor. */
typedef struct dlr_loan {
    dlr_context *ctx;
    dlr_tensor *tensor; /* one reference */
    struct dlr_loan *next;
} dlr_loan;

typedef struct dlr_loans {
    size_t count; /* not yet released; only whoever may release them touches it */
    bool locked;  /* guards the rest */
    dlr_loan *returned;
    bool unattended; /* the context has been freed, and no thread is releasing its loans */
} dlr_loans;

void dlr_loan_return(dlr_loan *loan);
/* Releases those that are back. */
void dlr_loans_collect(dlr_context *ctx);
/* The end of dlr_context_free(): frees the memory and the context itself, now or with the last loan. */
void dlr_loans_close(dlr_context *ctx);

#endif
