/* The indexing kernels as plain loops. */
#include "cpu/element.h"
#include "cpu/indices.h"
#include "kernels/sort_keys.h"
#include <inttypes.h>

/* ---- GATHER and SCATTER ---- */

bool dlr_check_indices(const dlr_instr *instr, const dlr_view *indexed, dlr_cpu_job *job) {
    dlr_view index = *instr->in[1];
    for (int d = 0; d < index.ndim; d++)
        if (index.stride[d] == 0) index.shape[d] = dlr_min64(index.shape[d], 1);
    int64_t size = indexed->shape[instr->attr[0]], least = instr->attr[1] ? -size : 0;
    int64_t length = index.shape[index.ndim - 1], step = index.stride[index.ndim - 1];
    for (int64_t row = 0, count = dlr_view_numel(&index); row < count; row += length) {
        for (int64_t i = 0, offset = dlr_offset_of(&index, row); i < length; i++, offset += step) {
            int64_t value = dlr_load_int(&index, offset);
            if (value >= least && value < size) continue;
            dlr_cpu_fail(job, "index %" PRId64 " is out of range for dimension %" PRId64 " of size %" PRId64, value,
                         instr->attr[0], size);
            return false;
        }
    }
    return true;
}

/* The offset in `indexed` that the index at row-major `position` points to. */
static int64_t indexed_offset(const dlr_instr *instr, const dlr_view *indexed, int64_t position) {
    const dlr_view *index = instr->in[1];
    int64_t value = dlr_load_int(index, dlr_offset_of(index, position)), offset = 0;
    for (int d = index->ndim - 1; d >= 0; d--) {
        int64_t coordinate = d == instr->attr[0] ? value : position % index->shape[d];
        offset += (coordinate < 0 ? coordinate + indexed->shape[d] : coordinate) * indexed->stride[d];
        position /= index->shape[d];
    }
    return offset;
}

static void copy_element(const dlr_view *to, int64_t to_offset, const dlr_view *from, int64_t from_offset) {
    size_t size = dlr_element_bytes(to->dtype);
    memcpy((char *)to->data + (size_t)to_offset * size, (const char *)from->data + (size_t)from_offset * size, size);
}

static int64_t wrapping_sum(int64_t a, int64_t b) { return (int64_t)((uint64_t)a + (uint64_t)b); }

static void run_gather(const dlr_instr *instr, dlr_cpu_job *job) {
    const dlr_view *x = instr->in[0], *y = instr->out[0];
    if (!dlr_check_indices(instr, x, job)) return;
    for (int64_t i = 0, count = dlr_view_numel(y); i < count; i++)
        copy_element(y, dlr_offset_of(y, i), x, indexed_offset(instr, x, i));
}

static void run_scatter(const dlr_instr *instr, dlr_cpu_job *job) {
    const dlr_view *source = instr->in[0], *y = instr->out[0];
    if (!dlr_check_indices(instr, y, job)) return;
    for (int64_t i = 0, count = dlr_view_numel(source); i < count; i++) {
        int64_t from = dlr_offset_of(source, i), to = indexed_offset(instr, y, i);
        if (!instr->attr[2])
            copy_element(y, to, source, from);
        else if (dlr_is_float(y->dtype))
            dlr_store(y, to, dlr_load(y, to) + dlr_load(source, from));
        else
            dlr_store_int(y, to, wrapping_sum(dlr_load_int(y, to), dlr_load_int(source, from)));
    }
}

/* ---- SORT and CUMSUM ---- */

/* The first elements of the lines along `dim`. */
static dlr_view line_starts(const dlr_view *view, int64_t dim) {
    dlr_view starts = *view;
    starts.shape[dim] = 1;
    return starts;
}

typedef struct sort_entry {
    uint64_t key;
    int64_t position;
} sort_entry;

/* Merges runs of doubling width between the two arrays, and returns the one that holds the result. */
static sort_entry *merge_sort(sort_entry *entries, sort_entry *spare, int64_t count) {
    for (int64_t width = 1; width < count; width *= 2) {
        for (int64_t start = 0; start < count; start += 2 * width) {
            int64_t middle = dlr_min64(start + width, count), end = dlr_min64(middle + width, count);
            int64_t left = start, right = middle, next = start;
            while (left < middle && right < end) {
                int64_t takes_right = entries[right].key < entries[left].key; /* no branch: it would be a coin toss */
                spare[next++] = entries[left + (-takes_right & (right - left))];
                right += takes_right;
                left += 1 - takes_right;
            }
            while (left < middle) spare[next++] = entries[left++];
            while (right < end) spare[next++] = entries[right++];
        }
        sort_entry *merged = spare;
        spare = entries;
        entries = merged;
    }
    return entries;
}

static size_t sort_workspace(const dlr_instr *instr, int threads) {
    (void)threads;
    /* A size beyond all memory is cut to one that still is, so that it cannot overflow. */
    return (size_t)dlr_min64(instr->in[0]->shape[instr->attr[0]], INT64_C(1) << 55) * 2 * sizeof(sort_entry);
}

static void run_sort(const dlr_instr *instr, dlr_cpu_job *job) {
    const dlr_view *x = instr->in[0], *order = instr->out[0];
    int64_t dim = instr->attr[0], size = x->shape[dim];
    dlr_view x_starts = line_starts(x, dim), order_starts = line_starts(order, dim);
    uint64_t reverse = instr->attr[1] ? UINT64_MAX : 0;
    sort_entry *entries = job->workspace;
    for (int64_t line = 0, lines = dlr_view_numel(&x_starts); line < lines; line++) {
        int64_t from = dlr_offset_of(&x_starts, line),
                *to = (int64_t *)order->data + dlr_offset_of(&order_starts, line);
        for (int64_t i = 0; i < size; i++)
            entries[i] = (sort_entry){dlr_sort_key(x->data, x->dtype, from + i * x->stride[dim]) ^ reverse, i};
        const sort_entry *sorted = merge_sort(entries, entries + size, size);
        for (int64_t i = 0; i < size; i++) to[i * order->stride[dim]] = sorted[i].position;
    }
}

static void run_cumsum(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    const dlr_view *x = instr->in[0], *y = instr->out[0];
    int64_t dim = instr->attr[0], size = x->shape[dim];
    dlr_view x_starts = line_starts(x, dim), y_starts = line_starts(y, dim);
    for (int64_t line = 0, lines = dlr_view_numel(&x_starts); line < lines; line++) {
        int64_t from = dlr_offset_of(&x_starts, line), to = dlr_offset_of(&y_starts, line), whole = 0;
        double real = 0;
        for (int64_t step = 0; step < size; step++) {
            int64_t i = instr->attr[1] ? size - 1 - step : step;
            if (dlr_is_float(y->dtype)) {
                real += dlr_load(x, from + i * x->stride[dim]);
                dlr_store(y, to + i * y->stride[dim], real);
            } else {
                whole = wrapping_sum(whole, dlr_load_int(x, from + i * x->stride[dim]));
                dlr_store_int(y, to + i * y->stride[dim], whole);
            }
        }
    }
}

/* ---- ARANGE ---- */

static void run_arange(const dlr_instr *instr, dlr_cpu_job *job) {
    (void)job;
    const dlr_view *y = instr->out[0];
    int64_t anchor = instr->attr[1] ? y->shape[0] - 1 : 0;
    for (int64_t i = 0; i < y->shape[0]; i++)
        dlr_store(y, i * y->stride[0], instr->numbers.num[0] + (double)(i - anchor) * instr->numbers.num[1]);
}

DLR_ROUTINES(indexing) = {{.kernel = DLR_KERNEL_GATHER, .run = run_gather},
                          {.kernel = DLR_KERNEL_SCATTER, .run = run_scatter},
                          {.kernel = DLR_KERNEL_SORT, .run = run_sort, .workspace = sort_workspace},
                          {.kernel = DLR_KERNEL_CUMSUM, .run = run_cumsum},
                          {.kernel = DLR_KERNEL_ARANGE, .run = run_arange},
                          {0}};
