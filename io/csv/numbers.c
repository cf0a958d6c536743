/* Numbers as people and spreadsheets write them: $1,234.50, 1.234,5, 1.2M, (12), 3%. No locale is consulted. */
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "cells.h"

enum { MAX_LENGTH = 400 }; /* holds any double in %f */

/* The last two are € and £ in Windows-1252, in which Excel saves a plain CSV file. */
static const char *const currencies[] = {"$", "us$", "€", "£", "¥", "₹", "zł", "\x80", "\xa3", NULL};

/* The number is digits × 10^exponent. */
typedef struct decimal {
    char digits[MAX_LENGTH + 16];
    int count, exponent;
} decimal;

static int take_digits(dlr_cell *cell, decimal *number) {
    int before = number->count;
    while (dlr_cell_at_digit(*cell)) number->digits[number->count++] = *cell->at++;
    return number->count - before;
}

static bool skip_group_mark(dlr_cell *cell, char mark) {
    dlr_cell rest = *cell;
    if (rest.at < rest.end && (*rest.at == mark || *rest.at == '\'')) {
        rest.at++;
    } else if (!dlr_cell_skip_space(&rest) && !dlr_cell_skip(&rest, "’")) {
        return false;
    }
    if (!dlr_cell_at_digit(rest)) return false;
    *cell = rest;
    return true;
}

/* Groups have three digits, or in India two, but for the last. */
static bool take_whole_part(dlr_cell *cell, char group_mark, decimal *number) {
    int leading = take_digits(cell, number), last = 3;
    while (leading > 0 && skip_group_mark(cell, group_mark)) {
        if (leading > 3 || number->digits[0] == '0') return false;
        last = take_digits(cell, number);
        if (last != 3 && (last != 2 || group_mark != ',')) return false;
    }
    return last == 3;
}

static bool take_minus(dlr_cell *cell) { return dlr_cell_skip(cell, "-") || dlr_cell_skip(cell, "\u2212"); }

static void take_exponent(dlr_cell *cell, decimal *number) {
    dlr_cell rest = *cell;
    if (!dlr_cell_skip(&rest, "e")) return;
    bool negative = !dlr_cell_skip(&rest, "+") && take_minus(&rest);
    if (!dlr_cell_at_digit(rest)) return;
    int exponent = 0;
    for (; dlr_cell_at_digit(rest); rest.at++) exponent = exponent < 9999 ? 10 * exponent + (*rest.at - '0') : exponent;
    number->exponent += negative ? -exponent : exponent;
    *cell = rest;
}

static void take_suffix(dlr_cell *cell, decimal *number) {
    static const char *const multiples[] = {"k", "m", "b", "t"};
    dlr_cell_skip_space(cell);
    for (int i = 0; i < 4; i++) {
        if (!dlr_cell_skip(cell, multiples[i])) continue;
        number->exponent += 3 * (i + 1);
        dlr_cell_skip_space(cell);
        break;
    }
    if (!dlr_cell_skip(cell, "%")) dlr_cell_skip_any(cell, currencies);
}

/* The nearest double. Up to 15 digits and 10^22 are both exact, so that one operation rounds rightly. */
static double value_of(decimal *number) {
    static const double powers[] = {1e0,  1e1,  1e2,  1e3,  1e4,  1e5,  1e6,  1e7,  1e8,  1e9,  1e10, 1e11,
                                    1e12, 1e13, 1e14, 1e15, 1e16, 1e17, 1e18, 1e19, 1e20, 1e21, 1e22};
    if (number->count > 15 || abs(number->exponent) > 22) {
        snprintf(number->digits + number->count, 16, "e%d", number->exponent);
        return strtod(number->digits, NULL);
    }
    int64_t whole = 0;
    for (int i = 0; i < number->count; i++) whole = 10 * whole + (number->digits[i] - '0');
    return number->exponent < 0 ? (double)whole / powers[-number->exponent] : (double)whole * powers[number->exponent];
}

static bool take_sign(dlr_cell *cell) {
    if (dlr_cell_at_digit(*cell)) return false;
    bool negative = !dlr_cell_skip(cell, "+") && take_minus(cell);
    if (dlr_cell_skip_any(cell, currencies)) dlr_cell_skip_space(cell);
    if (negative || take_minus(cell)) return true;
    if (dlr_cell_length(*cell) < 2 || *cell->at != '(' || cell->end[-1] != ')') return false;
    cell->at++, cell->end--; /* as accountants write a loss */
    dlr_cell_skip_any(cell, currencies);
    return true;
}

static bool read_unsigned(dlr_cell cell, char decimal_mark, double *value) {
    decimal number;
    number.count = number.exponent = 0;
    if (!take_whole_part(&cell, decimal_mark == '.' ? ',' : '.', &number)) return false;
    if (cell.at < cell.end && *cell.at == decimal_mark) {
        cell.at++;
        number.exponent = -take_digits(&cell, &number);
        if (number.exponent == 0 && decimal_mark == ',') return false;
    }
    if (number.count == 0) return false;
    if (cell.at < cell.end) take_exponent(&cell, &number);
    if (cell.at < cell.end) take_suffix(&cell, &number);
    if (cell.at < cell.end) return false;
    *value = value_of(&number);
    return true;
}

bool dlr_read_number(dlr_cell cell, dlr_readings *readings) {
    readings->ways = 0;
    if (dlr_cell_length(cell) > MAX_LENGTH) return false;
    double sign = take_sign(&cell) ? -1 : 1, value = 0;
    bool is_word = cell.at < cell.end && dlr_is_letter(*cell.at);
    if (is_word && !dlr_cell_is_any(cell, DLR_WORDS("inf", "infinity", "true", "false"))) return false;
    if (is_word) value = (*cell.at | 32) == 'i' ? (double)INFINITY : (*cell.at | 32) == 't';
    for (int way = DLR_DECIMAL_POINT; way <= DLR_DECIMAL_COMMA; way++) {
        if (!is_word && !read_unsigned(cell, ".,"[way], &value)) continue;
        readings->ways |= 1u << way;
        readings->values[way] = sign * value;
    }
    return readings->ways != 0;
}

dlr_cell_kind dlr_read_cell(dlr_cell cell, dlr_readings *readings) {
    if (dlr_read_number(cell, readings)) return DLR_CELL_NUMBER;
    if (dlr_read_date(cell, readings)) return DLR_CELL_DATE;
    if (dlr_read_clock(cell, readings)) return DLR_CELL_CLOCK;
    if (dlr_cell_is_any(cell, DLR_WORDS("", "-", "--", "–", "—"))) return DLR_CELL_EMPTY;
    bool gap = dlr_cell_is_any(cell, DLR_WORDS("null", "nan", "-nan", "nat", "na", "n/a", "#n/a", "none", ".", "?"));
    return gap ? DLR_CELL_GAP : DLR_CELL_TEXT;
}
