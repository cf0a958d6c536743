/* Finds the table in a CSV file: its delimiter, its header among the titles and units above the data, and its end. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "table.h"

/* The layout is judged from the file's start. */
enum { SAMPLE_ROWS = 500, SAMPLE_BYTES = 1 << 22 };

static bool next_sample(dlr_csv_table *table, dlr_csv_cursor *cursor, dlr_csv_row *row, int *taken) {
    bool enough = ++*taken > SAMPLE_ROWS || (*taken > 10 && cursor->at - table->body.at > SAMPLE_BYTES);
    return !enough && dlr_csv_next_row(table, cursor, row);
}

static dlr_cell_kind kind_of(dlr_cell cell) { return dlr_read_cell(cell, &(dlr_readings){0}); }

static bool is_data(dlr_cell_kind kind) { return kind != DLR_CELL_EMPTY && kind != DLR_CELL_TEXT; }

static bool has_data(const dlr_csv_row *row) {
    for (size_t i = 0; i < row->filled; i++) {
        if (is_data(kind_of(row->cells[i]))) return true;
    }
    return false;
}

static bool refuse_fault(dlr_csv_table *table, const dlr_csv_row *row) {
    return dlr_file_fail(table->ctx, table->file, "cannot be read: row %" PRIu32 " %s", row->number, row->fault);
}

/* How many bytes of the sample are values, if `delimiter` splits its rows. */
static size_t delimiter_merit(dlr_csv_table *table, char delimiter) {
    dlr_csv_cursor cursor = table->body;
    cursor.delimiter = delimiter;
    dlr_csv_row row;
    size_t merit = 0;
    for (int taken = 0; next_sample(table, &cursor, &row, &taken);) {
        if (row.count == 1 && delimiter == ' ' && has_data(&row)) return 0;
        for (size_t i = 0; row.count > 1 && i < row.filled; i++) {
            if (is_data(kind_of(row.cells[i]))) merit += dlr_cell_length(row.cells[i]) + 1;
        }
    }
    return merit;
}

static char find_delimiter(dlr_csv_table *table) {
    const char *given = table->options.delimiter;
    dlr_cell line = {table->body.at, table->body.end};
    dlr_cell_skip(&line, "\"");
    if (dlr_cell_skip(&line, "sep=") && line.at < line.end && strchr("\t;|, ", *line.at)) {
        if (!given) given = line.at; /* as Excel is told */
        dlr_csv_next_row(table, &table->body, &(dlr_csv_row){0});
    }
    if (given) return *given;
    char best = ',';
    size_t best_merit = 0;
    for (const char *candidate = "\t;|,"; *candidate; candidate++) {
        size_t merit = delimiter_merit(table, *candidate);
        if (merit > best_merit) best = *candidate, best_merit = merit;
    }
    return best_merit == 0 && delimiter_merit(table, ' ') > 0 ? ' ' : best;
}

typedef struct shape {
    size_t width;         /* the usual number of cells in a row of data; 0 if there is none */
    size_t value_columns; /* how many of them hold values */
} shape;

/* Also sets table->holds_values. */
static shape find_shape(dlr_csv_table *table) {
    struct {
        int values, texts; /* in the column of this index */
        size_t cells;      /* in all rows of this width, less one */
    } *counts = dlr_allocated(table->ctx, "load", calloc(table->most_cells, sizeof *counts));
    shape found = {0};
    if (!counts) return found;
    dlr_csv_cursor cursor = table->body;
    dlr_csv_row row;
    size_t widest = 0;
    for (int taken = 0; next_sample(table, &cursor, &row, &taken);) {
        if (row.is_comment || row.number <= table->options.header || !has_data(&row)) continue;
        for (size_t i = 0; i < row.filled; i++) {
            dlr_cell_kind kind = kind_of(row.cells[i]);
            counts[i].values += is_data(kind);
            counts[i].texts += kind == DLR_CELL_TEXT;
        }
        counts[row.count - 1].cells += row.count;
        if (!found.width || counts[row.count - 1].cells > counts[found.width - 1].cells) found.width = row.count;
        if (row.filled > widest) widest = row.filled;
    }
    for (size_t i = 0; i < widest; i++) {
        table->holds_values[i] = counts[i].values > 0 && counts[i].values >= counts[i].texts;
        found.value_columns += table->holds_values[i];
    }
    free(counts);
    return found;
}

/* What a row has in the columns that hold values. */
typedef struct census {
    size_t values, texts;
    size_t
        names; /* texts that differ from their left neighbour, as units and tickers do not; those of prices count 3 */
} census;

static census take_census(const dlr_csv_table *table, const dlr_csv_row *row) {
    census found = {0};
    for (size_t i = 0; i < row->filled; i++) {
        if (!table->holds_values[i]) continue;
        dlr_cell cell = row->cells[i], left = row->cells[i ? i - 1 : 0];
        dlr_cell_kind kind = kind_of(cell);
        found.values += is_data(kind);
        if (kind != DLR_CELL_TEXT) continue;
        found.texts++;
        size_t length = dlr_cell_length(cell);
        if (i > 0 && dlr_cell_length(left) == length && memcmp(left.at, cell.at, length) == 0) continue;
        found.names += dlr_price_field(cell, &(int){0}) >= 0 ? 3 : 1;
    }
    return found;
}

/* pandas names the columns of a plain array 0, 1, 2, ... after an unnamed index. */
static bool counts_columns(const dlr_csv_row *row) {
    dlr_readings readings;
    for (size_t i = 1; i < row->count; i++) {
        if (dlr_cell_length(row->cells[i]) > 6 || !dlr_read_number(row->cells[i], &readings)) return false;
        if (readings.ways != 3 || readings.values[0] != (double)(i - 1)) return false;
    }
    return row->count > 1 && dlr_cell_length(row->cells[0]) == 0;
}

/* The row above the data that looks most like names; one that is as wide as the data comes first. */
static void guess_header(dlr_csv_table *table, shape data) {
    dlr_csv_cursor cursor = table->body;
    dlr_csv_row row;
    size_t best = 0;
    for (int taken = 0; next_sample(table, &cursor, &row, &taken);) {
        census found = take_census(table, &row);
        bool fits = row.count == data.width, comment = row.is_comment;
        if (!comment && fits && found.values > found.texts && 2 * found.values >= data.value_columns) {
            if (!best && (found.texts > 0 || counts_columns(&row))) table->header = row;
            return;
        }
        if (found.names == 0 || found.values > found.texts || (comment && (!fits || found.values > 0))) continue;
        size_t merit = 2 * (found.names + (fits ? data.width : 0)) - comment;
        if (merit > best) table->header = row, best = merit;
    }
}

static bool find_given_header(dlr_csv_table *table) {
    dlr_csv_cursor cursor = table->body;
    while (dlr_csv_next_row(table, &cursor, &table->header)) {
        if (table->header.number == table->options.header) return true;
    }
    return dlr_file_fail(table->ctx, table->file, "has no names in row %" PRId64 ", which is to be its header",
                         table->options.header);
}

static bool refuse_without_data(dlr_csv_table *table) {
    dlr_csv_cursor cursor = table->body;
    dlr_csv_row row, first = {0};
    int taken = 0;
    while (next_sample(table, &cursor, &row, &taken)) {
        if (row.fault) return refuse_fault(table, &row);
        if (taken == 1) first = row;
    }
    if (!first.number) return dlr_file_fail(table->ctx, table->file, "is empty, but for blank rows");
    dlr_cell line = {first.start.at, first.start.at};
    while (line.end < cursor.end && *line.end != '\n' && *line.end != '\r') line.end++;
    if (taken > 2 && first.count == 1 && *line.at == '"' && memchr(line.at, cursor.delimiter, dlr_cell_length(line))) {
        return dlr_file_fail(table->ctx, table->file,
                             "has whole rows in quotes, such as %s, as a spreadsheet saves rows that it took for one "
                             "cell; remove the quotes, or import the original with its delimiter",
                             dlr_csv_show(line).text);
    }
    return dlr_file_fail(table->ctx, table->file, "seems to be text, but has no row of numbers %s '%s'",
                         taken == 2 ? "below" : "in CSV form; it starts with", dlr_csv_show(line).text);
}

static bool has_digit(const dlr_csv_row *row) {
    for (const char *at = row->cells[0].at; at < row->cells[row->count - 1].end; at++) {
        if (dlr_is_digit(*at)) return true;
    }
    return false;
}

bool dlr_csv_find_layout(dlr_csv_table *table) {
    table->body.delimiter = find_delimiter(table);
    shape data = find_shape(table);
    if (dlr_error(table->ctx)) return false;
    if (!data.width) return refuse_without_data(table);
    if (table->options.header > 0 && !find_given_header(table)) return false;
    if (table->options.header == 0) guess_header(table, data);
    dlr_csv_row row;
    if (table->header.number) {
        table->body = table->header.start;
        dlr_csv_next_row(table, &table->body, &row);
        if (row.fault) return refuse_fault(table, &row);
        if (!has_data(&row)) table->header_line = dlr_csv_line(&row, &table->body);
    } else if (table->options.header == 0) {
        dlr_csv_warn(table, "no row looks like a header, so the columns are called 0, 1, ...; set header to its row, "
                            "or to false");
    }
    while (dlr_csv_next_row(table, &table->body, &row)) {
        if (row.fault || (!row.is_comment && has_data(&row))) {
            table->body = row.start;
            return true;
        }
        if (!row.is_comment && has_digit(&row)) {
            dlr_csv_warn(table, "row %" PRIu32 " is left out, as a part of the header", row.number);
        }
    }
    return dlr_file_fail(table->ctx, table->file, "has no row of numbers below its header");
}

/* A total, or a remark such as "Downloaded from ...", if no data follow it. */
static bool may_be_footer(const dlr_csv_table *table, const dlr_csv_row *row) {
    for (size_t i = 0; i < row->filled; i++) {
        dlr_cell cell = row->cells[i];
        if (dlr_cell_length(cell) == 0 || !dlr_is_letter(*cell.at)) continue;
        if (cell.end[-1] == ':') cell.end--;
        if (dlr_cell_is_any(cell, DLR_WORDS("total", "totals", "grand total"))) return true;
        if (table->holds_values[i] && dlr_cell_is_any(cell, DLR_WORDS("sum", "average", "mean"))) return true;
    }
    if (has_data(row)) return false;
    return table->header.count > 1 || !has_digit(row);
}

/* People leave out the delimiters before empty remarks. Any other difference in width may have shifted the values. */
static bool fits_header(const dlr_csv_table *table, const dlr_csv_row *row, const dlr_csv_row *model, size_t least) {
    if (row->count > model->count && row->filled > model->filled) return false;
    return row->count >= (table->header.number ? least : model->filled);
}

static bool refuse_width(dlr_csv_table *table, const dlr_csv_row *row, const dlr_csv_row *model, bool is_last) {
    const char *cause = "";
    if (row->count > model->count && table->body.delimiter == ',') {
        cause = "; a number with a comma in it needs quotes, unless semicolons separate the cells";
    } else if (row->count < model->count && is_last) {
        cause = "; the file may be cut off";
    }
    return dlr_file_fail(
        table->ctx, table->file,
        "has %zu cell%s in row %" PRIu32 ", but %zu in %s %" PRIu32 ", so they differ from column %zu%s", row->count,
        row->count == 1 ? "" : "s", row->number, model->count, table->header.number ? "its header, row" : "row",
        model->number, (row->count < model->count ? row->count : model->count) + 1, cause);
}

bool dlr_csv_measure(dlr_csv_table *table) {
    dlr_csv_cursor cursor = table->body;
    dlr_csv_row row, model = table->header, misfit = {0};
    size_t rows = 0, least = model.filled, width = model.filled;
    while (least > 1 && !table->holds_values[least - 1]) least--;
    uint32_t first_footer = 0;
    const char *end = cursor.at;
    while (dlr_csv_next_row(table, &cursor, &row)) {
        if (row.fault) return refuse_fault(table, &row);
        if (row.is_comment) continue;
        if (!model.number) model = row;
        if (!misfit.number && !fits_header(table, &row, &model, least)) misfit = row;
        if (row.filled > width) width = row.filled;
        rows++;
        if (may_be_footer(table, &row)) {
            if (!first_footer) first_footer = row.number;
            continue;
        }
        if (misfit.number)
            return refuse_width(table, &misfit, &model, misfit.number == row.number && cursor.at == cursor.end);
        table->rows = rows, table->column_count = width, first_footer = 0, end = cursor.at;
    }
    if (table->rows == 0) return dlr_file_fail(table->ctx, table->file, "has no row of numbers but for totals");
    if (first_footer) {
        dlr_csv_warn(table, "%zu row%s left out from row %" PRIu32 " on, as totals or remarks", rows - table->rows,
                     rows - table->rows == 1 ? " is" : "s are", first_footer);
    }
    table->body.end = end;
    /* Short rows must not make a small file into a large table. */
    if (table->rows * table->column_count / 8 <= (size_t)(end - table->text)) return true;
    return dlr_file_fail(table->ctx, table->file, "has %zu columns, but most of its rows have few cells",
                         table->column_count);
}
