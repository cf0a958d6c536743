/* Members work in rounds: each fills a slot of its own, raises that slot's beacon, waits for the others' beacons and
 * reads their slots. Two slots take turns. A member that starts round r + 2 has seen everyone in round r + 1, so nobody
 * still reads what it wrote in round r, and one wait a round is enough. */
#include "team.h"

#include "beacon.h"
#include "vigil.h"
#include <stdlib.h>
#include <string.h>

enum {
    SLOT_BYTES = 128 << 10, /* stays in the second cache on its way */
    TINY_BYTES = 48,
    /* Up to this much from all others together, each member reduces everything, which saves a round. */
    ONE_ROUND_BYTES = 2 << 10,
    LINE = 64
};

typedef struct slot {
    /* A tiny message arrives in one cache line. */
    _Alignas(2 * LINE) dlr_beacon beacon;
    uint64_t hash;
    char tiny[TINY_BYTES];
    _Alignas(2 * LINE) dlr_signature signature; /* read only if the hashes differ */
    _Alignas(2 * LINE) atomic_uint sleepers;
    _Alignas(2 * LINE) char data[SLOT_BYTES];
} slot;

bool dlr_team_open(dlr_team *team) {
    team->sources = calloc((size_t)team->size, sizeof *team->sources);
    team->missing = calloc((size_t)team->size, sizeof *team->missing);
    if (!team->sources || !team->missing) return dlr_break_for_memory();
    size_t bytes = 2 * (size_t)team->size * sizeof(slot);
    return team->size == 1 || dlr_segment_share(&team->segment, bytes, team->members, team->size, NULL);
}

void dlr_team_close(dlr_team *team) {
    dlr_segment_unmap(&team->segment);
    free(team->members);
    free(team->places);
    free((void *)team->sources);
    free(team->missing);
    *team = (dlr_team){.size = team->size, .index = team->index};
}

static slot *slot_of(const dlr_team *team, int member, uint32_t round) {
    return (slot *)team->segment.data + 2 * (size_t)member + round % 2;
}

void dlr_team_rewind(dlr_team *team) {
    team->round = 0;
    for (uint32_t round = 0; team->segment.data && round < 2; round++)
        dlr_beacon_raise(&slot_of(team, team->index, round)->beacon, 0, dlr_processor());
}

/* Where this member puts `bytes` for the next round. */
static char *outgoing(const dlr_team *team, size_t bytes) {
    slot *own = slot_of(team, team->index, team->round + 1);
    return bytes <= TINY_BYTES ? own->tiny : own->data;
}

/* Where a member has put them for the round that has just been met. */
static char *incoming(const dlr_team *team, int member, size_t bytes) {
    slot *theirs = slot_of(team, member, team->round);
    return bytes <= TINY_BYTES ? theirs->tiny : theirs->data;
}

static bool check_agrees(const dlr_team *team, int member, uint64_t hash) {
    const slot *theirs = slot_of(team, member, team->round);
    return theirs->hash == hash || dlr_break_for_mismatch(team->members[member], &theirs->signature);
}

/* Waits for the members from `first` on. */
static bool sleep_through_round(dlr_team *team, int first, uint64_t hash) {
    dlr_vigil vigil = dlr_vigil_begin(false);
    for (;;) {
        slot *awaited = NULL;
        int count = 0;
        for (int member = first; member < team->size; member++) {
            slot *theirs = slot_of(team, member, team->round);
            if (!dlr_beacon_reached(&theirs->beacon, team->round)) {
                if (!awaited) awaited = theirs;
                team->missing[count++] = team->members[member];
            } else if (!check_agrees(team, member, hash)) {
                return false;
            }
        }
        if (!awaited) return dlr_vigil_end(&vigil);
        if (!dlr_vigil_look(&vigil, team->missing, count)) return false;
        dlr_beacon_sleep(&awaited->beacon, &awaited->sleepers, team->round);
    }
}

/* Fetches a line that will soon be written, while this core does other work. */
static void claim_line(const void *line) {
#ifdef __x86_64__
    __asm__ volatile("prefetchw %0" : : "m"(*(const char *)line)); /* which compilers use only for some targets */
#else
    __builtin_prefetch(line, 1);
#endif
}

/* One round, in which this member also posts `bytes` of `data`. */
static bool meet_with(dlr_team *team, const void *data, size_t bytes) {
    if (team->size == 1) return true;
    const dlr_signature *signature = dlr_vigil_signature();
    uint64_t hash = dlr_signature_hash(signature);
    int processor = dlr_processor(), member = 0;
    slot *own = slot_of(team, team->index, ++team->round);
    own->signature = *signature;
    /* Others are reading the beacon's line, and would take it back between stores that came apart. */
    if (bytes) memcpy(bytes <= TINY_BYTES ? own->tiny : own->data, data, bytes);
    own->hash = hash;
    dlr_beacon_raise(&own->beacon, team->round, processor);
    /* A short message is fetched along with its beacon, and the lines for the next one are claimed early. */
    size_t early = bytes > TINY_BYTES && bytes <= ONE_ROUND_BYTES ? bytes : 0;
    for (; member < team->size; member++) {
        const slot *theirs = slot_of(team, member, team->round);
        if (member == team->index) continue;
        if (!dlr_beacon_spin(&theirs->beacon, team->round, theirs->data, early) || theirs->hash != hash) break;
    }
    dlr_beacon_wake(&own->beacon, &own->sleepers);
    slot *next = slot_of(team, team->index, team->round + 1);
    claim_line(next);
    for (size_t at = 0; at < early; at += LINE) claim_line(next->data + at);
    return member == team->size || sleep_through_round(team, member, hash);
}

static bool meet(dlr_team *team) { return meet_with(team, NULL, 0); }

bool dlr_team_barrier(dlr_team *team) { return meet(team); }

/* The sources are `own`, and what the others have put at byte `at` of their `posted` bytes. */
static void find_sources(dlr_team *team, const void *own, size_t posted, size_t at) {
    for (int member = 0; member < team->size; member++)
        team->sources[member] = member == team->index ? own : incoming(team, member, posted) + at;
}

/* Copies all of `bytes` but the part from `start` to `end`. See dlr_copy_lines() for `next`. */
static void copy_around(char *to, const char *from, size_t bytes, size_t start, size_t end, const char *next) {
    dlr_copy_lines(to, from, start, next);
    dlr_copy_lines(to + end, from + end, bytes - end, next + end);
}

/* Each member reduces a share of the piece, and writes the result over what the others gave it. So a cache line goes to
 * another core and back once, and is then its owner's for the next piece. */
static bool all_reduce_piece(dlr_team *team, dlr_arithmetic arithmetic, char *data, size_t bytes, bool has_next) {
    size_t share = ((bytes + (size_t)team->size - 1) / (size_t)team->size + LINE - 1) / LINE * LINE;
    size_t start = dlr_least((size_t)team->index * share, bytes), end = dlr_least(start + share, bytes);
    char *lent = outgoing(team, SLOT_BYTES);
    copy_around(lent, data, bytes, start, end, data);
    if (!meet(team)) return false;
    find_sources(team, data + start, SLOT_BYTES, start);
    dlr_combine_in_place(arithmetic, (void *const *)team->sources, team->size,
                         (end - start) / dlr_element_bytes(arithmetic.dtype));
    if (!meet(team)) return false;
    copy_around(data, lent, bytes, start, end, has_next ? data + bytes : data);
    return true;
}

bool dlr_team_all_reduce(dlr_team *team, dlr_arithmetic arithmetic, void *data, size_t count) {
    size_t bytes = count * dlr_element_bytes(arithmetic.dtype);
    if (bytes == 0) return dlr_team_barrier(team);
    if (bytes * (size_t)(team->size - 1) <= ONE_ROUND_BYTES) {
        if (!meet_with(team, data, bytes)) return false;
        find_sources(team, data, bytes, 0);
        dlr_combine_sources(arithmetic, data, team->sources, team->size, count);
        return true;
    }
    for (size_t at = 0; at < bytes; at += SLOT_BYTES)
        if (!all_reduce_piece(team, arithmetic, (char *)data + at, dlr_least(SLOT_BYTES, bytes - at),
                              bytes - at >= 2 * (size_t)SLOT_BYTES))
            return false;
    return true;
}

bool dlr_team_broadcast(dlr_team *team, void *data, size_t bytes, int root) {
    if (team->size == 1 || bytes == 0) return dlr_team_barrier(team);
    for (size_t at = 0; at < bytes; at += SLOT_BYTES) {
        size_t length = dlr_least(SLOT_BYTES, bytes - at);
        if (!meet_with(team, (char *)data + at, team->index == root ? length : 0)) return false;
        if (team->index != root) memcpy((char *)data + at, incoming(team, root, length), length);
    }
    return true;
}

bool dlr_team_all_gather(dlr_team *team, const void *in, void *out, size_t bytes) {
    if (bytes == 0) return dlr_team_barrier(team);
    for (size_t at = 0; at < bytes; at += SLOT_BYTES) {
        size_t length = dlr_least(SLOT_BYTES, bytes - at);
        const char *own = (const char *)in + at;
        if (!meet_with(team, own, length)) return false;
        for (int member = 0; member < team->size; member++)
            memmove((char *)out + (size_t)team->places[member] * bytes + at,
                    member == team->index ? own : incoming(team, member, length), length);
    }
    return true;
}

bool dlr_team_reduce_scatter(dlr_team *team, dlr_arithmetic arithmetic, const void *in, void *out, size_t count) {
    size_t bytes = count * dlr_element_bytes(arithmetic.dtype), share = SLOT_BYTES / (size_t)team->size / LINE * LINE;
    if (bytes == 0) return dlr_team_barrier(team);
    for (size_t at = 0; at < bytes; at += share) {
        size_t length = dlr_least(share, bytes - at), posted = length * (size_t)team->size, index = (size_t)team->index;
        const char *parts = (const char *)in + at;
        for (size_t member = 0; member < (size_t)team->size; member++)
            if (member != index) memcpy(outgoing(team, posted) + member * length, parts + member * bytes, length);
        if (!dlr_team_barrier(team)) return false;
        find_sources(team, parts + index * bytes, posted, index * length);
        dlr_combine_sources(arithmetic, (char *)out + at, team->sources, team->size,
                            length / dlr_element_bytes(arithmetic.dtype));
    }
    return true;
}
