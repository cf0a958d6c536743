/* A rank is in one transfer at a time, so it needs one outbox, and a beacon for each possible partner. */
#include "pair.h"

#include "beacon.h"
#include "segment.h"
#include "vigil.h"
#include <string.h>

enum { PIECE_BYTES = 128 << 10 };

typedef struct outbox {
    _Alignas(128) atomic_uint sleepers;
    _Alignas(128) dlr_signature signature;
    _Alignas(128) char pieces[2][PIECE_BYTES]; /* one is filled while the other is read */
    dlr_beacon beacons[];                      /* by the partner's place on the host */
} outbox;

static dlr_segment segment;

static size_t outbox_bytes(void) {
    return sizeof(outbox) + ((size_t)dlr_joined->local_size * sizeof(dlr_beacon) + 127) / 128 * 128;
}

static outbox *outbox_of(int rank) {
    return (outbox *)(segment.data + (size_t)dlr_neighbour_index(rank) * outbox_bytes());
}

bool dlr_pairs_open(const int *neighbours) {
    int count = dlr_joined->local_size;
    return count == 1 || dlr_segment_share(&segment, (size_t)count * outbox_bytes(), neighbours, count, NULL);
}

void dlr_pairs_close(void) { dlr_segment_unmap(&segment); }

void dlr_pairs_rewind(void) {
    for (int i = 0; segment.data && i < dlr_joined->local_size; i++)
        dlr_beacon_raise(&outbox_of(dlr_joined->rank)->beacons[i], 0, dlr_processor());
}

/* A barrier of two. */
static bool meet(int partner) {
    outbox *own = outbox_of(dlr_joined->rank), *theirs = outbox_of(partner);
    dlr_beacon *raised = &own->beacons[dlr_neighbour_index(partner)];
    dlr_beacon *awaited = &theirs->beacons[dlr_neighbour_index(dlr_joined->rank)];
    uint32_t count = atomic_load_explicit(&raised->count, memory_order_relaxed) + 1;
    dlr_beacon_raise(raised, count, dlr_processor());
    bool met = dlr_beacon_spin(awaited, count, NULL, 0);
    dlr_beacon_wake(raised, &own->sleepers);
    if (met) return true;
    dlr_vigil vigil = dlr_vigil_begin(false);
    while (!dlr_beacon_reached(awaited, count)) {
        if (!dlr_vigil_look(&vigil, &partner, 1)) return false;
        dlr_beacon_sleep(awaited, &theirs->sleepers, count);
    }
    return dlr_vigil_end(&vigil);
}

bool dlr_pair_transfer(void *data, size_t bytes) {
    const dlr_signature *signature = dlr_vigil_signature();
    int partner = signature->peer;
    bool sends = signature->pattern == DLR_SEND;
    outbox *own = outbox_of(dlr_joined->rank), *theirs = outbox_of(partner);
    own->signature = *signature;
    size_t at = 0;
    do {
        size_t length = bytes - at < PIECE_BYTES ? bytes - at : PIECE_BYTES;
        char *piece = (sends ? own : theirs)->pieces[at / PIECE_BYTES % 2];
        if (sends && length) memcpy(piece, (char *)data + at, length);
        if (!meet(partner)) return false;
        if (at == 0 && !dlr_signatures_match(signature, &theirs->signature))
            return dlr_break_for_mismatch(partner, &theirs->signature);
        if (!sends && length) memcpy((char *)data + at, piece, length);
        at += length;
    } while (at < bytes);
    return meet(partner); /* after which both outboxes are free */
}
