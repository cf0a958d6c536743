#include "context.h"
#include <sched.h>

static void lock(dlr_loans *loans) {
    while (__atomic_test_and_set(&loans->locked, __ATOMIC_ACQUIRE)) sched_yield();
}

static void unlock(dlr_loans *loans) { __atomic_clear(&loans->locked, __ATOMIC_RELEASE); }

/* A release may return further loans. Returns whether any are still out; if `leave`, the context may then be gone. */
static bool release_returned(dlr_context *ctx, bool leave) {
    dlr_loans *loans = &ctx->loans;
    for (;;) {
        lock(loans);
        dlr_loan *loan = loans->returned;
        bool some_out = loans->count > 0;
        if (loan) loans->returned = loan->next;
        loans->unattended = leave && !loan;
        unlock(loans);
        if (!loan) return some_out;
        loans->count--;
        dlr_release(ctx, loan->tensor);
        dlr_free(loan);
    }
}

void dlr_loans_collect(dlr_context *ctx) { release_returned(ctx, false); }

void dlr_loans_close(dlr_context *ctx) {
    if (release_returned(ctx, true)) return;
    dlr_small_free(&ctx->small);
    dlr_devices_free(&ctx->devices);
    dlr_free(ctx);
}

void dlr_loan_return(dlr_loan *loan) {
    dlr_context *ctx = loan->ctx;
    dlr_loans *loans = &ctx->loans;
    lock(loans);
    loan->next = loans->returned;
    loans->returned = loan;
    bool unattended = loans->unattended;
    loans->unattended = false;
    unlock(loans);
    if (unattended) dlr_loans_close(ctx);
}
