/* A CSV file's text, and its rows and cells. */
#include <iconv.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "table.h"

#define MAX_BYTES (UINT32_MAX - 1) /* so that rows can be numbered in 32 bits */

/* Excel's "Unicode text" and PowerShell's redirections are UTF-16. */
static bool decode_utf16(dlr_csv_table *table, size_t *size) {
    size_t room = *size / 2 * 3 + 1, left = room;
    char *decoded = dlr_allocated(table->ctx, "load", malloc(room)), *from = table->text, *to = decoded;
    if (!decoded) return false;
    iconv_t converter = iconv_open("UTF-8", "UTF-16");
    bool opened = (intptr_t)converter != -1, whole = opened && iconv(converter, &from, size, &to, &left) != (size_t)-1;
    if (opened) iconv_close(converter);
    free(table->text);
    table->text = decoded;
    *size = room - left;
    return whole || dlr_file_fail(table->ctx, table->file, "is UTF-16 text that cannot be decoded; save it as UTF-8");
}

bool dlr_csv_load_text(dlr_csv_table *table) {
    dlr_file *file = table->file;
    if (file->size > MAX_BYTES) {
        return dlr_file_fail(table->ctx, file,
                             "is larger than 4 GiB, the limit for CSV; split it, or use .npy or HDF5");
    }
    size_t size = (size_t)file->size;
    table->text = dlr_allocated(table->ctx, "load", calloc(size + 2, 1));
    if (!table->text || !dlr_file_read_at(table->ctx, file, 0, table->text, size)) return false;
    bool wide = memcmp(table->text, "\xff\xfe", 2) == 0 || memcmp(table->text, "\xfe\xff", 2) == 0;
    if (wide && !decode_utf16(table, &size)) return false;
    dlr_cell text = {table->text, table->text + size};
    dlr_cell_skip(&text, "\ufeff");
    if (text.end > text.at && text.end[-1] == '\x1a') text.end--; /* the end of a DOS file */
    const char *zero = memchr(text.at, 0, dlr_cell_length(text));
    if (zero) {
        size_t row = 1;
        for (const char *at = text.at; at < zero; at++) row += *at == '\n';
        return dlr_file_fail(table->ctx, file, "is damaged, or is not text: row %zu holds a zero byte", row);
    }
    table->body = (dlr_csv_cursor){text.at, text.end, 1, ','};
    return true;
}

static bool is_blank(char c) { return c == ' ' || c == '\t'; }

static bool ends_cell(const dlr_csv_cursor *cursor, const char *at) {
    return at == cursor->end || *at == cursor->delimiter || *at == '\n' || *at == '\r' ||
           (*at == '\t' && cursor->delimiter == ' ');
}

static dlr_cell trimmed(dlr_cell cell) {
    while (cell.at < cell.end && (is_blank(*cell.at) || *cell.at == '\xc2')) {
        if (is_blank(*cell.at)) {
            cell.at++;
        } else if (!dlr_cell_skip_space(&cell)) {
            break;
        }
    }
    for (;;) {
        size_t length = dlr_cell_length(cell);
        bool no_break_space = length >= 2 && cell.end[-1] == '\xa0' && cell.end[-2] == '\xc2';
        if (!no_break_space && !(length >= 1 && is_blank(cell.end[-1]))) return cell;
        cell.end -= 1 + no_break_space;
    }
}

static bool ends_line(const dlr_csv_cursor *cursor, const char *at) {
    return *at == '\n' || (*at == '\r' && (at + 1 == cursor->end || at[1] != '\n'));
}

/* Takes a quoted cell. Quotes around a part of one line, as in "a" and "b", are ordinary characters. */
static bool take_quoted(dlr_csv_cursor *cursor, dlr_csv_row *row, dlr_cell *cell) {
    const char *close = cursor->at + 1;
    uint32_t lines = 0;
    for (; close < cursor->end; close++) {
        if (*close == '"' && (close + 1 == cursor->end || close[1] != '"')) break;
        close += *close == '"';
        lines += ends_line(cursor, close);
    }
    const char *after = close + (close < cursor->end);
    while (!ends_cell(cursor, after) && is_blank(*after)) after++;
    if (close == cursor->end || (lines > 0 && !ends_cell(cursor, after))) {
        row->fault = "opens a quote that is not closed";
        after = cursor->end;
    }
    if (!ends_cell(cursor, after)) {
        *cell = (dlr_cell){cursor->at, after};
        cursor->at = after;
        return false;
    }
    *cell = (dlr_cell){cursor->at + 1, close};
    cursor->at = after;
    cursor->next_row += lines;
    return true;
}

static dlr_cell take_cell(dlr_csv_cursor *cursor, dlr_csv_row *row) {
    while (cursor->at < cursor->end && is_blank(*cursor->at) && (*cursor->at == ' ' || cursor->delimiter != '\t')) {
        cursor->at++;
    }
    dlr_cell cell = {cursor->at, cursor->at};
    if (cursor->at == cursor->end || *cursor->at != '"' || !take_quoted(cursor, row, &cell)) {
        while (!ends_cell(cursor, cursor->at)) cursor->at++;
        cell.end = cursor->at;
    }
    return trimmed(cell);
}

dlr_cell dlr_csv_line(const dlr_csv_row *row, const dlr_csv_cursor *after) {
    dlr_cell line = {row->start.at, after->at};
    while (line.end > line.at && (line.end[-1] == '\n' || line.end[-1] == '\r')) line.end--;
    dlr_cell_skip(&line, "\ufeff");
    return line;
}

static bool repeats_header(const dlr_csv_table *table, const dlr_csv_row *row, const dlr_csv_cursor *after) {
    dlr_cell header = table->header_line, line = dlr_csv_line(row, after);
    return header.at && line.at > header.at && dlr_cell_length(line) == dlr_cell_length(header) &&
           memcmp(line.at, header.at, dlr_cell_length(header)) == 0;
}

bool dlr_csv_next_row(dlr_csv_table *table, dlr_csv_cursor *cursor, dlr_csv_row *row) {
    _Static_assert(DLR_CSV_MAX_COLUMNS == 200000, "the message below names the limit");
    while (cursor->at < cursor->end) {
        *row = (dlr_csv_row){.start = *cursor, .number = cursor->next_row++, .cells = table->cells};
        row->is_comment = cursor->end - cursor->at >= 2 && memcmp(cursor->at, "# ", 2) == 0;
        cursor->at += row->is_comment ? 2 : 0;
        for (bool more = true; more;) {
            dlr_cell cell = take_cell(cursor, row);
            if (row->count == DLR_CSV_MAX_COLUMNS) {
                row->fault = "has more than 200,000 cells, which is the limit";
                cursor->at = cursor->end;
            } else {
                row->cells[row->count++] = cell;
            }
            if (cell.at < cell.end) row->filled = row->count;
            more = cursor->at < cursor->end && *cursor->at != '\n' && *cursor->at != '\r';
            if (cursor->at < cursor->end) cursor->at += more || ends_line(cursor, cursor->at) ? 1 : 2;
        }
        if (row->fault || (row->filled > 0 && !repeats_header(table, row, cursor))) return true;
    }
    return false;
}

bool dlr_csv_next_data(dlr_csv_table *table, dlr_csv_cursor *cursor, dlr_csv_row *row) {
    while (dlr_csv_next_row(table, cursor, row)) {
        if (!row->is_comment) return true;
    }
    return false;
}

/* Makes '?' of each byte that is no part of a UTF-8 sequence, such as an accent in Windows-1252. */
static void hide_stray_bytes(char *text) {
    while (*text) {
        unsigned char lead = (unsigned char)*text;
        int length = 1 + (lead >= 0xc2) + (lead >= 0xe0) + (lead >= 0xf0), found = 1;
        while (found < length && (text[found] & 0xc0) == 0x80) found++;
        bool whole = lead < 0x80 || (length > 1 && lead < 0xf5 && found == length);
        if (!whole) *text = '?';
        text += whole ? length : 1;
    }
}

dlr_csv_shown dlr_csv_show(dlr_cell cell) {
    dlr_csv_shown shown = {0};
    size_t length = dlr_cell_length(cell), room = sizeof shown.text - sizeof "...";
    if (length > room) {
        for (length = room; length > 0 && (cell.at[length] & 0xc0) == 0x80;) length--;
        strcpy(shown.text + length, "...");
    }
    for (size_t i = 0; i < length; i++) shown.text[i] = (unsigned char)cell.at[i] < ' ' ? ' ' : cell.at[i];
    hide_stray_bytes(shown.text);
    return shown;
}

dlr_csv_shown dlr_csv_show_name(const char *name) { return dlr_csv_show((dlr_cell){name, name + strlen(name)}); }

void dlr_csv_warn(dlr_csv_table *table, const char *format, ...) {
    enum { MOST = 9 };
    if (++table->warnings > MOST) return;
    char key[32], text[512] = "there is more to warn of";
    va_list arguments;
    va_start(arguments, format);
    if (table->warnings < MOST) vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    snprintf(key, sizeof key, "warning %d", table->warnings);
    dlr_file_add_metadata(table->ctx, table->file, key, text);
}
