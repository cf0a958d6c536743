/* Making replicas: ranks compare their models, take one rank's values, and enter the parameters for averaging. */
#include "averaging.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Of a line's text beside the name; and how much of a line an error shows. */
enum { LINE_BYTES = sizeof(dlr_text) + 96, SHOWN_BYTES = 300 };

static size_t count_of(const dlr_replica *replica) {
    return (size_t)replica->parameter_count + (size_t)replica->buffer_count;
}

static void *fail_memory(dlr_context *ctx, const char *name) {
    return dlr_fail(ctx, DLR_ERROR_MEMORY, "%s: out of memory", name);
}

static const char *given_name(const dlr_replica *replica, size_t i) {
    return replica->names ? replica->names[i] : NULL;
}

/* A line for each tensor, such as "the parameter fc.weight\t(float32 [4, 2] on the CPU)". The caller frees it. */
static char *describe(dlr_context *ctx, const char *name, const dlr_replica *replica) {
    size_t size = 1;
    for (size_t i = 0; i < count_of(replica); i++)
        size += LINE_BYTES + (given_name(replica, i) ? strlen(given_name(replica, i)) : 0);
    char *text = calloc(size, 1), *end = text;
    if (!text) return fail_memory(ctx, name);
    for (size_t i = 0; i < count_of(replica); i++) {
        const dlr_tensor *x = replica->tensors[i];
        char number[32], *line = end;
        snprintf(number, sizeof number, "at index %zu", i);
        end += snprintf(end, size - (size_t)(end - text), "the %s %s",
                        i < (size_t)replica->parameter_count ? "parameter" : "buffer",
                        given_name(replica, i) ? given_name(replica, i) : number);
        while ((line = strpbrk(line, "\t\n"))) *line = ' ';
        end += snprintf(end, size - (size_t)(end - text), "\t(%s %s on %s)\n", dlr_dtype_name(x->dtype),
                        dlr_shape_text(x).text, strcmp(dlr_device_of(x), "cpu") == 0 ? "the CPU" : "a GPU");
    }
    return text;
}

typedef struct digest {
    uint64_t length, hash, bucket_bytes;
} digest;

static digest digest_of(const char *text, size_t bucket_bytes) {
    digest d = {strlen(text), UINT64_C(14695981039346656037), bucket_bytes};
    for (; *text; text++) d.hash = (d.hash ^ (unsigned char)*text) * UINT64_C(1099511628211);
    return d;
}

/* Cuts `line` off at its end, for a message. */
static const char *shown(char *line) {
    if (!*line) return "nothing more";
    line[strcspn(line, "\n")] = '\0';
    line[strcspn(line, "\t")] = ' ';
    return line;
}

/* Fetches the descriptions of rank 0 and of `odd`, and fails with the first line in which they differ. */
static void show_difference(dlr_context *ctx, const char *name, dlr_group *group, const char *mine, const digest *all,
                            int odd) {
    int ranks[] = {0, odd};
    char *texts[2] = {calloc(all[0].length + 1, 1), calloc(all[odd].length + 1, 1)};
    if (texts[0] && texts[1]) {
        for (int k = 0; k < 2; k++) {
            if (dlr_group_rank(group) == ranks[k]) memcpy(texts[k], mine, all[ranks[k]].length);
            dlr_broadcast_bytes(ctx, group, name, texts[k], all[ranks[k]].length, ranks[k]);
        }
        size_t line = 0;
        for (size_t at = 0; texts[0][at] && texts[0][at] == texts[1][at]; at++)
            if (texts[0][at] == '\n') line = at + 1;
        dlr_fail(ctx, DLR_ERROR_PEER, "%s: the ranks' models differ: where rank 0 has %.*s, rank %d has %.*s", name,
                 SHOWN_BYTES, shown(texts[0] + line), odd, SHOWN_BYTES, shown(texts[1] + line));
    }
    dlr_fail(ctx, DLR_ERROR_PEER, "%s: the models of rank 0 and rank %d differ", name, odd);
    free(texts[0]);
    free(texts[1]);
}

static bool compare_and_copy(dlr_context *ctx, const char *name, dlr_group *group, const dlr_replica *replica,
                             const char *description, int64_t root) {
    int ranks = dlr_group_size(group);
    digest mine = digest_of(description, replica->bucket_bytes), *all = calloc((size_t)ranks, sizeof *all);
    if (!all) return fail_memory(ctx, name);
    bool met = dlr_all_gather_bytes(ctx, group, name, &mine, sizeof mine, all) == DLR_OK;
    for (int rank = 1; rank < ranks && !dlr_failed(ctx); rank++) {
        if (all[rank].length != all[0].length || all[rank].hash != all[0].hash)
            show_difference(ctx, name, group, description, all, rank);
        else if (all[rank].bucket_bytes != all[0].bucket_bytes)
            dlr_fail(ctx, DLR_ERROR_PEER, "%s: the buckets have %llu bytes on rank 0 and %llu on rank %d", name,
                     (unsigned long long)all[0].bucket_bytes, (unsigned long long)all[rank].bucket_bytes, rank);
    }
    free(all);
    dlr_broadcast_tensors(ctx, group, replica->tensors, count_of(replica), root);
    if (met) dlr_forbid_repeat(ctx);
    return !dlr_failed(ctx);
}

static bool check_replica(dlr_context *ctx, const char *name, const dlr_group *group, const dlr_replica *given,
                          dlr_replica *replica) {
    *replica = (dlr_replica){.size = sizeof *replica};
    if (!group || !given)
        return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a %s, got NULL", name, group ? "replica" : "group");
    return dlr_check_options(ctx, name, replica, sizeof *replica, given) &&
           dlr_check_members(ctx, name, replica->tensors, replica->parameter_count, replica->buffer_count);
}

dlr_status dlr_broadcast_replica(dlr_context *ctx, dlr_group *group, const dlr_replica *replica, int64_t root) {
    const char *name = "broadcast_state";
    dlr_replica checked;
    if (!check_replica(ctx, name, group, replica, &checked)) return dlr_error_status(ctx);
    int ranks = dlr_group_size(group);
    if (root < 0 || root >= ranks) {
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a rank from 0 to %d, got %lld", name, ranks - 1,
                 (long long)root);
    } else if (ranks > 1) {
        char *description = describe(ctx, name, &checked);
        if (description) compare_and_copy(ctx, name, group, &checked, description, root);
        free(description);
    }
    return dlr_error_status(ctx);
}

void dlr_replicated_free(dlr_replicated *replicated) {
    if (replicated->cohort) replicated->cohort->averager = NULL;
    dlr_cohort_release(replicated->cohort);
    free(replicated->description);
    free(replicated);
}

static void free_averaging(dlr_context *ctx, dlr_averager *averager) {
    dlr_averaging *self = (dlr_averaging *)averager;
    dlr_buckets_release(ctx, self);
    while (self->replicated) {
        dlr_replicated *first = self->replicated;
        self->replicated = first->next;
        dlr_replicated_free(first);
    }
    free(self->reports);
    free(self->parcels);
    free(self->buckets);
    free((void *)self->buffers);
    free(self);
}

/* Where the group's averager is in the context's list, or would be. */
static dlr_averager **link_for(dlr_context *ctx, const dlr_group *group) {
    dlr_averager **link = dlr_averagers(ctx);
    while (*link && ((dlr_averaging *)*link)->group != group) link = &(*link)->next;
    return link;
}

static dlr_averaging *averaging_for(dlr_context *ctx, dlr_group *group) {
    dlr_averager **link = link_for(ctx, group);
    if (*link) return (dlr_averaging *)*link;
    dlr_averaging *self = calloc(1, sizeof *self);
    if (!self) return NULL;
    self->averager = (dlr_averager){dlr_averaging_agree, dlr_averaging_progress, dlr_averaging_finish,
                                    dlr_averaging_end, free_averaging};
    self->group = group;
    *link = &self->averager;
    return self;
}

/* `array` is the address of a pointer. */
static bool resize(void *array, size_t bytes) {
    void *data;
    memcpy((void *)&data, array, sizeof data);
    data = realloc(data, bytes);
    if (data) memcpy(array, (void *)&data, sizeof data);
    return data != NULL;
}

static bool make_room(dlr_averaging *self, size_t members) {
    size_t cohorts = 1;
    for (const dlr_replicated *r = self->replicated; r; r = r->next, cohorts++) members += r->cohort->count;
    size_t reports = (size_t)dlr_group_size(self->group) + 1, room = members + self->bucket_count + 1;
    return resize((void *)&self->reports, reports * dlr_report_bytes(cohorts, members)) &&
           resize((void *)&self->parcels, room * sizeof(dlr_parcel)) &&
           resize((void *)&self->buckets, room * sizeof(dlr_bucket)) &&
           resize((void *)&self->buffers, room * sizeof(dlr_tensor *));
}

dlr_status dlr_replicate(dlr_context *ctx, dlr_group *group, const dlr_replica *replica) {
    const char *name = "replicate";
    dlr_replica checked;
    if (!check_replica(ctx, name, group, replica, &checked)) return dlr_error_status(ctx);
    if (dlr_group_size(group) == 1) return dlr_count_together(ctx, checked.tensors, checked.parameter_count);
    if (!dlr_check_no_pass(ctx, name)) return dlr_error_status(ctx);

    dlr_averaging *self = averaging_for(ctx, group);
    dlr_replicated *added = self && make_room(self, count_of(&checked)) ? calloc(1, sizeof *added) : NULL;
    if (!added) {
        fail_memory(ctx, name);
        return dlr_error_status(ctx);
    }
    added->cohort = dlr_cohort_new(ctx, name, (size_t)checked.parameter_count, (size_t)checked.buffer_count);
    added->description = describe(ctx, name, &checked);
    added->bucket_bytes = checked.bucket_bytes;
    if (!added->cohort || !added->description || !compare_and_copy(ctx, name, group, &checked, added->description, 0)) {
        dlr_replicated_free(added);
        return dlr_error_status(ctx);
    }
    added->cohort->averager = &self->averager;
    dlr_cohort_fill(added->cohort, checked.tensors);
    dlr_replicated **link = &self->replicated;
    while (*link) link = &(*link)->next;
    *link = added;
    return DLR_OK;
}

void dlr_expect_backward(dlr_context *ctx, dlr_group *group, bool expected) {
    dlr_averager *averager = *link_for(ctx, group);
    if (averager) averager->expected = expected;
}
