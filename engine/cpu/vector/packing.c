/* Copies between a strided matrix and its strips. Both directions share each loop, chosen by a constant. */
#include "cpu/vector/tiles.h"

enum { ROWS_AT_ONCE = 4, PREFETCHED_FLOATS = 128, LISTED_ROWS = 512 };

/* For adjacent columns: each of `count` rows is a run of vectors. */
DLR_INLINE void copy_some_rows(const dlr_packing *packing, const dlr_offsets *item, int count, bool pack) {
    int64_t rest = packing->columns % DLR_LANES, whole = packing->columns - rest, size = packing->strip_size;
    float *row[ROWS_AT_ONCE], *strip[ROWS_AT_ONCE];
    DLR_UNROLLED for (int i = 0; i < count; i++) {
        row[i] = packing->matrix + item[i].source;
        strip[i] = packing->strips + item[i].other;
    }
    int64_t at = 0;
    for (int64_t j = 0; j < whole; j += DLR_LANES, at += size) {
        DLR_UNROLLED for (int i = 0; i < count; i++)
            v_store(pack ? strip[i] + at : row[i] + j, v_load(pack ? row[i] + j : strip[i] + at));
    }
    for (int i = 0; rest && i < count; i++) {
        if (pack)
            v_store(strip[i] + at, v_load_some(row[i] + whole, rest));
        else
            v_store_some(row[i] + whole, v_load(strip[i] + at), rest);
    }
}

/* Takes several rows at once, so that each visit to a strip covers whole cache lines. */
DLR_INLINE void copy_rows(const dlr_packing *packing, bool pack) {
    const dlr_offsets *item = packing->items, *end = item + packing->count;
    int64_t ahead = pack ? dlr_min64(packing->columns, PREFETCHED_FLOATS) : 0;
    for (; end - item >= ROWS_AT_ONCE; item += ROWS_AT_ONCE) {
        for (int i = 2 * ROWS_AT_ONCE; i < 3 * ROWS_AT_ONCE && i < end - item; i++)
            for (int64_t j = 0; j < ahead; j += 16) __builtin_prefetch(packing->matrix + item[i].source + j);
        copy_some_rows(packing, item, ROWS_AT_ONCE, pack);
    }
    for (; item < end; item++) copy_some_rows(packing, item, 1, pack);
}

/* `count` rows that are adjacent in the matrix, by `columns`; both are at most DLR_LANES. */
DLR_INLINE void copy_square(float *matrix, int64_t stride, float *strip, const dlr_offsets *item, int64_t count,
                            int64_t columns, bool pack) {
    vfloat square[DLR_LANES];
    DLR_UNROLLED for (int i = 0; i < DLR_LANES; i++) {
        if (i >= (pack ? columns : count))
            square[i] = (vfloat){0};
        else if (pack)
            square[i] = count == DLR_LANES ? v_load(matrix + i * stride) : v_load_some(matrix + i * stride, count);
        else
            square[i] = v_load(strip + item[i].other);
    }
    v_transpose(square);
    DLR_UNROLLED for (int i = 0; i < DLR_LANES; i++) {
        if (pack && i < count) v_store(strip + item[i].other, square[i]);
        if (!pack && i < columns) v_store_some(matrix + i * stride, square[i], count);
    }
}

DLR_INLINE void copy_elements(float *matrix, int64_t stride, float *vector, int64_t columns, bool pack) {
    if (pack && columns < DLR_LANES) v_store(vector, (vfloat){0});
    for (int64_t i = 0; i < columns; i++)
        *(pack ? vector + i : matrix + i * stride) = pack ? matrix[i * stride] : vector[i];
}

/* How many rows from `item` on, up to `limit`, are adjacent in the matrix. */
DLR_INLINE int64_t adjacent_rows(const dlr_offsets *item, int64_t limit) {
    int64_t count = 1;
    while (count < limit && item[count].source == item->source + count) count++;
    return count;
}

DLR_INLINE void copy_columns(const dlr_packing *packing, bool pack) {
    /* The runs are found once for a batch of rows, and then serve every strip. */
    enum { BATCH = 128 };
    int64_t stride = packing->column_stride;
    for (int64_t first = 0; first < packing->count;) {
        const dlr_offsets *start = packing->items + first;
        unsigned char runs[BATCH];
        int run_count = 0;
        for (; run_count < BATCH && first < packing->count; first += runs[run_count++])
            runs[run_count] =
                (unsigned char)adjacent_rows(packing->items + first, dlr_min64(packing->count - first, DLR_LANES));

        for (int64_t column = 0; column < packing->columns; column += DLR_LANES) {
            int64_t columns = dlr_min64(DLR_LANES, packing->columns - column);
            float *strip = packing->strips + column / DLR_LANES * packing->strip_size;
            const dlr_offsets *item = start;
            for (int run = 0; run < run_count; item += runs[run++]) {
                float *matrix = packing->matrix + column * stride + item->source;
                if (runs[run] == DLR_LANES && columns == DLR_LANES)
                    copy_square(matrix, stride, strip, item, DLR_LANES, DLR_LANES, pack);
                else if (runs[run] > 1)
                    copy_square(matrix, stride, strip, item, runs[run], columns, pack);
                else if (columns == DLR_LANES)
                    copy_elements(matrix, stride, strip + item->other, DLR_LANES, pack);
                else
                    copy_elements(matrix, stride, strip + item->other, columns, pack);
            }
        }
    }
}

void dlr_pack_strips(const dlr_packing *packing) {
    if (packing->column_stride == 1 || packing->columns == 1)
        copy_rows(packing, true);
    else
        copy_columns(packing, true);
}

void dlr_unpack_strips(const dlr_packing *packing) {
    if (packing->column_stride == 1 || packing->columns == 1)
        copy_rows(packing, false);
    else
        copy_columns(packing, false);
}

void dlr_pack_lattice(dlr_packing packing, const dlr_lattice *items, void (*copy)(const dlr_packing *)) {
    dlr_offsets list[LISTED_ROWS];
    packing.items = list;
    for (int64_t first = 0, count = dlr_lattice_count(items); first < count; first += packing.count) {
        packing.count = dlr_min64(LISTED_ROWS, count - first);
        dlr_list_offsets(items, first, packing.count, list);
        copy(&packing);
    }
}
