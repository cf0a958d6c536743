/* A CSV file on its way to columns of numbers. text.c loads it and splits rows, layout.c finds the table in it,
 * columns.c converts that, and csv.c and prices.c make entries of the result. */
#ifndef DLR_IO_CSV_TABLE_H
#define DLR_IO_CSV_TABLE_H

#include "../format.h"
#include "cells.h"

enum { DLR_CSV_MAX_COLUMNS = 200000 };

/* Walks the rows that are not blank. Rows are numbered by the line that they start on, from 1. */
typedef struct dlr_csv_cursor {
    const char *at, *end;
    uint32_t next_row;
    char delimiter;
} dlr_csv_cursor;

typedef struct dlr_csv_row {
    dlr_csv_cursor start; /* reads this row again */
    uint32_t number;
    dlr_cell *cells; /* shared by all rows, so valid until the next is read */
    size_t count;
    size_t filled;     /* the count without the empty cells at the end */
    bool is_comment;   /* it starts with "# ", which its cells leave out; numpy.savetxt writes its header so */
    const char *fault; /* why the row cannot be split, or NULL */
} dlr_csv_row;

typedef struct dlr_csv_column {
    const char *name;    /* the file owns both strings */
    const char *problem; /* why the column is no tensor */
    dlr_cell_kind kind;  /* DLR_CELL_EMPTY if it has no value */
    double *values;      /* [rows] */
} dlr_csv_column;

typedef struct dlr_csv_table {
    dlr_context *ctx;
    dlr_file *file;
    dlr_csv_options options;
    char *text;          /* freed once the columns are converted */
    size_t most_cells;   /* that a row of this file can have */
    dlr_cell *cells;     /* [most_cells] */
    bool *holds_values;  /* [most_cells]: whether a column's first cells are mostly numbers or dates */
    dlr_csv_cursor body; /* at the first row of data */
    dlr_csv_row header;  /* its number is 0 if there is none */
    dlr_cell
        header_line; /* its text, if that cannot be data: later copies count as blank, as in files that were joined */
    size_t rows, column_count;
    uint32_t *row_numbers; /* [rows] */
    dlr_csv_column *columns;
    double *values; /* [column_count, rows] */
    int warnings;
} dlr_csv_table;

/* A cell or a name as a message shows it: short, and without control characters. */
typedef struct dlr_csv_shown {
    char text[64];
} dlr_csv_shown;

/* Those that return bool leave an error on the context with false. */

/* ---- text.c ---- */

/* Sets `text`, in UTF-8, and `body` to all of it. */
bool dlr_csv_load_text(dlr_csv_table *table);
/* False, and no error, at the end. */
bool dlr_csv_next_row(dlr_csv_table *table, dlr_csv_cursor *cursor, dlr_csv_row *row);
/* A row's text without its line end, given the cursor that has read it. */
dlr_cell dlr_csv_line(const dlr_csv_row *row, const dlr_csv_cursor *after);
/* As dlr_csv_next_row(), but passes over comments. */
bool dlr_csv_next_data(dlr_csv_table *table, dlr_csv_cursor *cursor, dlr_csv_row *row);
dlr_csv_shown dlr_csv_show(dlr_cell cell);
dlr_csv_shown dlr_csv_show_name(const char *name);
/* Adds a warning to the file's metadata. */
void dlr_csv_warn(dlr_csv_table *table, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* ---- layout.c, names.c, columns.c: in the order of their use ---- */

/* Sets the delimiter, `holds_values`, `header` and the start of `body`. */
bool dlr_csv_find_layout(dlr_csv_table *table);
/* Sets `rows` and `column_count`, and checks that the rows fit the header. */
bool dlr_csv_measure(dlr_csv_table *table);
/* Makes `columns`, with distinct names. */
bool dlr_csv_name_columns(dlr_csv_table *table);
bool dlr_csv_convert(dlr_csv_table *table);

/* ---- price_names.c ---- */

enum { DLR_TIME, DLR_OPEN, DLR_HIGH, DLR_LOW, DLR_CLOSE, DLR_VOLUME, DLR_BAR_FIELDS };

/* The field of a price bar that a column of this name holds, or -1. Of two names, that of lower rank is the surer. */
int dlr_price_field(dlr_cell name, int *rank);

/* ---- csv.c ---- */

/* Reads the file into a table that becomes its state; NULL on failure. `options` may be NULL. */
dlr_csv_table *dlr_csv_read(dlr_context *ctx, dlr_file *file, const dlr_csv_options *options);
/* Adds the entry for `rows` values that start at table->values[first]. */
void dlr_csv_add_entry(dlr_csv_table *table, const char *name, const char *problem, size_t first);

#endif
