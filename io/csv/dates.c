/* Dates and times of day. A time without a zone counts as UTC, so the process's zone and locale never matter. */
#include <stdint.h>

#include "cells.h"

/* A number or a month's name. */
typedef struct field {
    int value, digits; /* no digits for a name */
} field;

static bool take_number(dlr_cell *cell, int most_digits, field *number) {
    *number = (field){0};
    for (; dlr_cell_at_digit(*cell) && number->digits < most_digits; number->digits++) {
        number->value = 10 * number->value + (*cell->at++ - '0');
    }
    return number->digits > 0;
}

static bool take_field(dlr_cell *cell, field *taken) {
    static const char *const months[] = {"january", "february", "march",     "april",   "may",      "june",
                                         "july",    "august",   "september", "october", "november", "december"};
    if (take_number(cell, 4, taken)) return true;
    for (int month = 0; month < 12; month++) {
        char short_name[] = {months[month][0], months[month][1], months[month][2], 0};
        if (!dlr_cell_skip(cell, months[month]) && !(month == 8 && dlr_cell_skip(cell, "sept")) &&
            !dlr_cell_skip(cell, short_name)) {
            continue;
        }
        taken->value = month + 1;
        return true;
    }
    return false;
}

/* The first character of what stands between two fields, or 0. */
static char take_separator(dlr_cell *cell) {
    const char *start = cell->at;
    dlr_cell_skip_any(cell, DLR_WORDS("-", "/", ".", ","));
    dlr_cell_skip_space(cell);
    return cell->at > start ? *start : 0;
}

/* As in a spreadsheet's long dates. */
static void skip_weekday(dlr_cell *cell) {
    if (dlr_cell_skip_any(cell, DLR_WORDS("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday",
                                          "mon", "tue", "wed", "thu", "fri", "sat", "sun")))
        take_separator(cell);
}

bool dlr_day_start(int year, int month, int day, double *seconds) {
    static const int days_before[] = {0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334, 365};
    enum { DAYS_TO_1970 = 719162 };
    if (year < 1 || month < 1 || month > 12 || day < 1) return false;
    bool leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    if (day > days_before[month] - days_before[month - 1] + (leap && month == 2)) return false;
    int64_t past = year - 1, days = 365 * past + past / 4 - past / 100 + past / 400;
    *seconds = 86400.0 * (double)(days + days_before[month - 1] + (leap && month > 2) + day - 1 - DAYS_TO_1970);
    return true;
}

static bool take_zone(dlr_cell *cell, double *seconds) {
    field hours, minutes = {0};
    dlr_cell_skip_space(cell);
    dlr_cell_skip_any(cell, DLR_WORDS("z", "utc", "gmt"));
    int sign = dlr_cell_skip(cell, "+") ? 1 : dlr_cell_skip(cell, "-") ? -1 : 0;
    if (!sign) return true;
    if (!take_number(cell, 2, &hours)) return false;
    if ((dlr_cell_skip(cell, ":") || dlr_cell_at_digit(*cell)) && !take_number(cell, 2, &minutes)) return false;
    *seconds -= sign * (3600 * hours.value + 60 * minutes.value);
    return hours.value <= 14 && minutes.value < 60;
}

/* H:MM[:SS[.fraction]] [AM|PM] [zone], to the end of the cell. */
static bool read_time_of_day(dlr_cell cell, double *seconds) {
    field hour, minute, second = {0};
    if (!take_number(&cell, 2, &hour) || !dlr_cell_skip(&cell, ":") || !take_number(&cell, 2, &minute)) return false;
    if (dlr_cell_skip(&cell, ":") && !take_number(&cell, 2, &second)) return false;
    field fraction = {0};
    double scale = 1;
    if (second.digits && dlr_cell_skip_any(&cell, DLR_WORDS(".", ",")) && take_number(&cell, 9, &fraction)) {
        for (int i = 0; i < fraction.digits; i++) scale *= 10;
    }
    dlr_cell_skip_space(&cell);
    bool morning = dlr_cell_skip(&cell, "am"), afternoon = !morning && dlr_cell_skip(&cell, "pm");
    if (hour.value > (morning || afternoon ? 12 : 23) || minute.value > 59 || second.value > 60) return false;
    if (morning || afternoon) hour.value = hour.value % 12 + (afternoon ? 12 : 0);
    *seconds = 3600 * hour.value + 60 * minute.value + second.value + fraction.value / scale;
    return take_zone(&cell, seconds) && cell.at == cell.end;
}

bool dlr_read_clock(dlr_cell cell, dlr_readings *readings) {
    readings->ways = read_time_of_day(cell, &readings->values[0]);
    return readings->ways != 0;
}

/* Adds a reading for each of `ways`, if the fields make a day. Two-digit years are 1969 to 2068, as in POSIX. */
static void add_reading(dlr_readings *readings, unsigned ways, field year, field month, field day, double clock) {
    double start;
    if ((year.digits != 2 && year.digits != 4) || month.digits > 2 || day.digits < 1 || day.digits > 2) return;
    if (year.digits == 2) year.value += year.value < 69 ? 2000 : 1900;
    if (!dlr_day_start(year.value, month.value, day.value, &start)) return;
    readings->ways |= ways;
    for (int way = 0; way < DLR_WAYS; way++) {
        if (ways >> way & 1) readings->values[way] = start + clock;
    }
}

bool dlr_read_date(dlr_cell cell, dlr_readings *readings) {
    field a, b, c;
    double clock = 0;
    readings->ways = 0;
    if (!dlr_cell_at_digit(cell)) skip_weekday(&cell);
    if (!take_field(&cell, &a)) return false;
    char first = take_separator(&cell);
    if (!first || !take_field(&cell, &b)) return false;
    char second = take_separator(&cell);
    if (!second || !take_field(&cell, &c)) return false;
    bool named = a.digits == 0 || b.digits == 0;
    if (!named && (first != second || (first != '-' && first != '/' && first != '.'))) return false;
    if (cell.at < cell.end) {
        if (!(dlr_cell_skip(&cell, "t") || take_separator(&cell))) return false;
        dlr_cell_skip_space(&cell);
        if (!read_time_of_day(cell, &clock)) return false;
    }
    const unsigned any = (1u << DLR_WAYS) - 1; /* a date that shows its order suits every column */
    if (a.digits == 4) {
        add_reading(readings, any, a, b, c, clock);
    } else if (named) {
        add_reading(readings, any, c, a.digits ? b : a, a.digits ? a : b, clock);
    } else {
        add_reading(readings, 1u << DLR_DAY_FIRST, c, b, a, clock);
        add_reading(readings, 1u << DLR_MONTH_FIRST, c, a, b, clock);
        if (first != '.' && b.digits == 2 && c.digits == 2) add_reading(readings, 1u << DLR_YEAR_FIRST, a, b, c, clock);
    }
    return readings->ways != 0;
}
