#include "entries.h"

#include "transport/network.h"
#include "transport/pair.h"
#include "transport/presence.h"
#include "transport/queue.h"
#include "world.h"

void dlr_entry_begin(void) {
    dlr_entry++;
    dlr_in_entry = true;
    for (dlr_group *group = dlr_world(); group; group = group->next) group->collectives = 0; /* as errors count them */
}

static void rewind_transports(void) {
    for (dlr_group *group = dlr_world(); group; group = group->next) dlr_team_rewind(&group->team);
    dlr_pairs_rewind();
    dlr_network_renew();
}

dlr_status dlr_entry_end(dlr_context *ctx) {
    if (dlr_is_alone(dlr_world())) return DLR_OK;
    dlr_queue_drain();
    bool is_out_of_step = dlr_presence_forgive();
    if (is_out_of_step) dlr_network_abandon();
    dlr_in_entry = false;
    dlr_presence_publish(&(dlr_report){.activity = DLR_ENDED_ENTRY, .wait = dlr_entry});
    bool is_well = dlr_presence_gather(&is_out_of_step);
    if (is_well && is_out_of_step) {
        rewind_transports();
        is_well = dlr_presence_gather(&is_out_of_step);
    }
    return is_well ? DLR_OK : dlr_fail_with_cause(ctx, "the REPL");
}
