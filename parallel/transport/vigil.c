#include "vigil.h"

#include "binding.h"
#include "network.h"
#include <math.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* About how far ranks drift apart in a short step. One that slept would start the next step late. */
static const double SPIN_SECONDS = 1e-3;
/* The launcher knows better why a rank died, and gets this long to say so. */
static const double DEATH_GRACE_SECONDS = 2;
/* For this long before the timeout every rank is asked what it is doing. One that is silent as long is not waiting. */
static const double ROLL_CALL_SECONDS = 1;
static const double LONGEST_NAP_SECONDS = 0.5;

typedef struct ring_member {
    int rank;
    uint64_t wait, looks;
} ring_member;

static dlr_signature current;
static uint64_t current_number, waits;
static ring_member *ring;
static bool crowded = true;
static atomic_bool in_background;

bool dlr_vigils_open(void) {
    ring = calloc((size_t)dlr_joined->size, sizeof *ring);
    return ring || dlr_break_for_memory();
}

void dlr_vigils_close(void) {
    free(ring);
    ring = NULL;
}

void dlr_vigil_about(const dlr_signature *signature, uint64_t number) {
    current = *signature;
    current_number = number;
}

const dlr_signature *dlr_vigil_signature(void) { return &current; }

double dlr_seconds_awake(double *then) {
    double now = dlr_seconds(), passed = now - *then;
    *then = now;
    return passed < LONGEST_NAP_SECONDS ? passed : LONGEST_NAP_SECONDS;
}

double dlr_spin_seconds(void) {
    return crowded || atomic_load_explicit(&in_background, memory_order_relaxed) ? 0 : SPIN_SECONDS;
}
void dlr_set_crowded(bool is_crowded) { crowded = is_crowded; }
void dlr_set_in_background(bool is_in_background) { atomic_store(&in_background, is_in_background); }

/* ---- Messages ---- */

typedef struct story {
    char text[DLR_MESSAGE_SIZE];
} story;

__attribute__((format(printf, 2, 3))) static void add(story *to, const char *format, ...) {
    size_t used = strlen(to->text);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(to->text + used, sizeof to->text - used, format, arguments);
    va_end(arguments);
}

static story place_text(void) {
    story place = {""};
    if (current_number)
        add(&place, " (collective %llu of %s)", (unsigned long long)current_number,
            current.group ? "that group" : "the world");
    return place;
}

bool dlr_break_for_mismatch(int rank, const dlr_signature *theirs) {
    bool first = dlr_joined->rank < rank;
    bool crossing =
        current.pattern == theirs->pattern && (current.pattern == DLR_SEND || current.pattern == DLR_RECEIVE);
    return dlr_break("the ranks disagree%s: rank %d calls %s, but rank %d calls %s%s", place_text().text,
                     first ? dlr_joined->rank : rank, dlr_signature_text(first ? &current : theirs).text,
                     first ? rank : dlr_joined->rank, dlr_signature_text(first ? theirs : &current).text,
                     crossing ? "; one of them must send while the other receives" : "");
}

static bool break_for_absence(int rank, const char *fate) {
    return dlr_break("%s %s, but rank %d waits for it in %s%s", dlr_rank_text(rank).text, fate, dlr_joined->rank,
                     dlr_signature_text(&current).text, place_text().text);
}

static bool break_for_ring(int length) {
    story text = {"the ranks wait for each other"};
    for (int i = 0; i < length; i++) {
        const dlr_report *report = &dlr_presence_news(ring[i].rank)->report;
        add(&text, "%s rank %d calls %s and waits for rank %d", i ? ";" : ":", ring[i].rank,
            dlr_signature_text(&report->signature).text, report->awaited);
    }
    return dlr_break("%s", text.text);
}

/* A rank's report if it is waiting now, else NULL. One that was stopped in a wait still has a report that says so. */
static const dlr_report *waiting_report(int rank, double now) {
    const dlr_news *news = dlr_presence_news(rank);
    return news->report.activity == DLR_WAITING && now - news->heard < ROLL_CALL_SECONDS ? &news->report : NULL;
}

static bool do_the_same(int a, int b, double now) {
    const dlr_report *first = waiting_report(a, now), *second = waiting_report(b, now);
    if (first && second) return memcmp(&first->signature, &second->signature, sizeof current) == 0;
    bool left = dlr_presence_news(a)->report.activity == DLR_LEFT;
    return !first && !second && left == (dlr_presence_news(b)->report.activity == DLR_LEFT);
}

/* Such as "; ranks 0-2, 5: waiting in barrier", for the ranks that do what `first` does, unless an earlier one does. */
static void add_company(story *text, int first, double now) {
    for (int rank = 0; rank < first; rank++)
        if (do_the_same(rank, first, now)) return;
    story list = {""};
    int count = 0;
    for (int rank = first; rank < dlr_joined->size; rank++) {
        if (!do_the_same(rank, first, now)) continue;
        int start = rank;
        while (rank + 1 < dlr_joined->size && do_the_same(rank + 1, first, now)) rank++;
        add(&list, "%s%d", count ? ", " : "", start);
        if (rank > start) add(&list, "-%d", rank);
        count += rank - start + 1;
    }
    const dlr_report *report = waiting_report(first, now);
    add(text, "%s rank%s %.100s: ", first ? ";" : "", count > 1 ? "s" : "", list.text);
    if (report)
        add(text, "waiting in %s", dlr_signature_text(&report->signature).text);
    else
        add(text, "%s", dlr_presence_news(first)->report.activity == DLR_LEFT ? "finished" : "not in a collective");
}

static bool break_for_timeout(int awaited, double now) {
    story company = {""};
    int culprit = awaited;
    if (dlr_presence_news(awaited)) {
        for (int steps = 0; steps < dlr_joined->size && waiting_report(culprit, now); steps++)
            culprit = waiting_report(culprit, now)->awaited;
        if (waiting_report(culprit, now)) culprit = awaited;
        add(&company, " Now");
        for (int rank = 0; rank < dlr_joined->size; rank++) add_company(&company, rank, now);
    }
    return dlr_break("%s has stalled: rank %d has waited %g s in %s%s; raise --timeout if that is to be expected.%s",
                     dlr_rank_text(culprit).text, dlr_joined->rank, dlr_joined->timeout,
                     dlr_signature_text(&current).text, place_text().text, company.text);
}

/* ---- Looking ---- */

/* Judges by the news of the last look: a rank that had gone by then, and is missing still, did not come in between. */
static bool check_present(int rank, double now) {
    const dlr_news *news = dlr_presence_news(rank);
    if (news->report.activity == DLR_DEAD && now - news->heard > DEATH_GRACE_SECONDS)
        return break_for_absence(rank, "has ended without leaving the job");
    bool data_on_its_way = dlr_neighbour_index(rank) < 0 && news->report.meetings == dlr_network_meetings(rank);
    if (news->report.activity == DLR_LEFT && !data_on_its_way)
        return break_for_absence(rank, "has finished and left the job");
    if (dlr_in_entry && news->report.activity == DLR_ENDED_ENTRY && news->report.wait == dlr_entry && !data_on_its_way)
        return break_for_absence(rank, "has ended this entry");
    return dlr_presence_ask(rank);
}

/* Follows who waits for whom. Reports are read at different times, so a ring that leads back here proves a deadlock
 * only once each of its ranks has looked again, twice, and is still in the same wait. */
static bool check_for_ring(dlr_vigil *vigil) {
    int length = 0, rank = dlr_joined->rank, earlier = vigil->ring_length;
    bool same = true, proven = true;
    vigil->ring_length = 0;
    do {
        if (!dlr_presence_ask(rank)) return false;
        const dlr_report *report = &dlr_presence_news(rank)->report;
        if (report->activity != DLR_WAITING || report->underway || length == dlr_joined->size) return true;
        same = same && length < earlier && ring[length].rank == rank && ring[length].wait == report->wait;
        proven = proven && same && report->looks >= ring[length].looks + 2;
        ring[length].rank = rank;
        ring[length++].wait = report->wait;
        rank = report->awaited;
    } while (rank != dlr_joined->rank);
    vigil->ring_length = length;
    if (same && length == earlier) return !proven || break_for_ring(length);
    for (int i = 0; i < length; i++) ring[i].looks = dlr_presence_news(ring[i].rank)->report.looks + 1;
    return true;
}

dlr_vigil dlr_vigil_begin(bool underway) { return (dlr_vigil){.last_look = dlr_seconds(), .underway = underway}; }

bool dlr_vigil_look(dlr_vigil *vigil, const int *missing, int count) {
    double now = dlr_seconds();
    if (now - vigil->last_look < DLR_LOOK_SECONDS * 0.9) return true;
    vigil->waited += dlr_seconds_awake(&vigil->last_look);
    if (!vigil->wait) vigil->wait = ++waits;
    dlr_presence_publish(&(dlr_report){.activity = DLR_WAITING,
                                       .awaited = missing[0],
                                       .underway = vigil->underway,
                                       .wait = vigil->wait,
                                       .looks = ++vigil->looks,
                                       .signature = current});
    if (!dlr_presence_serve()) return false;
    bool awaits_user = dlr_entry && !dlr_in_entry;
    double left = awaits_user ? INFINITY : dlr_joined->timeout - vigil->waited;
    if (dlr_presence_news(missing[0])) {
        for (int i = 0; i < count; i++)
            if (!check_present(missing[i], now)) return false;
        if (!check_for_ring(vigil)) return false;
        for (int rank = 0; left < ROLL_CALL_SECONDS && rank < dlr_joined->size; rank++)
            if (!dlr_presence_ask(rank)) return false;
    }
    return left > 0 || break_for_timeout(missing[0], now);
}

bool dlr_vigil_end(const dlr_vigil *vigil) {
    if (vigil->wait) dlr_presence_publish(&(dlr_report){.activity = DLR_WORKING});
    return true;
}
