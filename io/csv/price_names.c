/* What the exports of Yahoo, Nasdaq, Stooq, Investing.com, Barchart and others call the fields of a price bar. */
#include <string.h>

#include "table.h"

/* The surer names come first. Dates precede times, which a file may have beside them. */
static const char *const *const names[DLR_BAR_FIELDS] = {
    [DLR_TIME] = DLR_WORDS("datetime", "date", "data", "datum", "fecha", "trade date", "timestamp", "open time",
                           "gmt time", "local time", "time", "czas", "day"),
    [DLR_OPEN] = DLR_WORDS("open", "open price", "otwarcie", "eröffn.", "apertura", "ouv.", "abertura", "eröffnung",
                           "eroeffnung", "erster", "ouverture"),
    [DLR_HIGH] = DLR_WORDS("high", "high price", "najwyzszy", "najwyższy", "hoch", "máximo", "plus haut", "máxima",
                           "maximo", "massimo"),
    [DLR_LOW] =
        DLR_WORDS("low", "low price", "najnizszy", "najniższy", "tief", "mínimo", "plus bas", "mínima", "minimo"),
    [DLR_CLOSE] = DLR_WORDS("close", "close/last", "close price", "closing price", "zamkniecie", "zamknięcie",
                            "schlusskurs", "schluss", "cierre", "clôture", "cloture", "chiusura", "fechamento", "last",
                            "last price", "zuletzt", "último", "ultimo", "dernier", "ostatnio", "adj close", "price"),
    [DLR_VOLUME] = DLR_WORDS("volume", "vol.", "wolumen", "wol.", "stück", "stücke", "stuecke", "volumen"),
};

/* Only ASCII letters count, up to any bracket. So "<CLOSE>", "4. close" and "Close (USD)" are one name, and accents
 * match in every encoding. */
static char next_letter(dlr_cell *name) {
    for (; name->at < name->end && *name->at != '(' && *name->at != '['; name->at++) {
        if (dlr_is_letter(*name->at)) return (char)(*name->at++ | 32);
    }
    return 0;
}

static bool same_letters(dlr_cell a, dlr_cell b) {
    for (char letter = 1; letter;) {
        letter = next_letter(&a);
        if (letter != next_letter(&b)) return false;
    }
    return true;
}

int dlr_price_field(dlr_cell name, int *rank) {
    if (dlr_cell_length(name) > 64 || memchr(name.at, '%', dlr_cell_length(name))) return -1;
    for (int field = 0; field < DLR_BAR_FIELDS; field++) {
        for (*rank = 0; names[field][*rank]; ++*rank) {
            const char *known = names[field][*rank];
            if (same_letters(name, (dlr_cell){known, known + strlen(known)})) return field;
        }
    }
    return -1;
}
