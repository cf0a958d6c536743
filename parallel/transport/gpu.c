#include "gpu.h"

#include "presence.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* What ranks tell each other before NCCL starts. */
typedef struct card {
    uint8_t uuid[16];
    char device[16];
    char problem[400]; /* why it cannot use NCCL, or "" */
} card;

static dlr_log_sink world_sink;
static void *world_sink_user;

void dlr_set_world_log_sink(dlr_log_sink sink, void *user) {
    world_sink = sink;
    world_sink_user = user;
}

/* Writes why the group cannot use NCCL, if it cannot. */
static bool find_obstacle(const dlr_group *group, const card *cards, char *text) {
    for (int second = 1; second < group->size; second++) {
        for (int first = 0; first < second; first++) {
            if (memcmp(cards[first].uuid, cards[second].uuid, sizeof cards->uuid) != 0) continue;
            snprintf(text, DLR_MESSAGE_SIZE,
                     "rank %d and %s share the GPU %.15s, so collectives go through host memory; for NCCL, give each "
                     "rank a GPU of its own",
                     group->members[first], dlr_rank_text(group->members[second]).text, cards[second].device);
            return true;
        }
    }
    for (int rank = 0; rank < group->size; rank++) {
        if (!cards[rank].problem[0]) continue;
        snprintf(text, DLR_MESSAGE_SIZE, "collectives go through host memory, as %.100s cannot use NCCL: %.399s",
                 dlr_rank_text(group->members[rank]).text, cards[rank].problem);
        return true;
    }
    return false;
}

static bool settle_route(dlr_group *group, const dlr_place *place) {
    char text[DLR_MESSAGE_SIZE];
    dlr_device_info info = {.size = sizeof info};
    place->backend->describe(place->state, &info);
    card mine = {{0}}, *cards = dlr_scratch(DLR_FOR_GPU, (size_t)group->size * sizeof *cards);
    memcpy(mine.uuid, info.uuid, sizeof mine.uuid);
    snprintf(mine.device, sizeof mine.device, "%s", place->name);
    if (!dlr_gpu_describe(text)) snprintf(mine.problem, sizeof mine.problem, "%.399s", text);
    dlr_request request = dlr_request_for_bytes(group, "comparing GPUs", DLR_ALL_GATHER, 0, &mine, cards, sizeof mine);
    if (!cards || !dlr_perform(&request)) return false;
    group->route = find_obstacle(group, cards, text) ? DLR_ROUTE_HOST : DLR_ROUTE_NCCL;
    if (group->route == DLR_ROUTE_NCCL) return dlr_gpu_open_group(group, place);
    if (group->rank == 0 && world_sink) world_sink(world_sink_user, DLR_LOG_WARNING, text);
    return true;
}

static dlr_status go_through_host(const dlr_request *request, const dlr_place *place, char *message) {
    dlr_pattern pattern = request->signature.pattern;
    bool is_source = pattern == DLR_SEND || (pattern == DLR_BROADCAST && request->peer == request->group->rank);
    bool is_target = pattern == DLR_RECEIVE || (pattern == DLR_BROADCAST && !is_source);
    size_t in_bytes = dlr_input_bytes(request), out_bytes = dlr_output_bytes(request);
    size_t out_at = request->in == request->out ? 0 : in_bytes;
    dlr_request staged = *request;
    staged.in = dlr_scratch(DLR_FOR_GPU, out_at + out_bytes);
    if (!staged.in) return DLR_ERROR_PEER;
    staged.out = (char *)staged.in + out_at;
    dlr_status status =
        is_target ? DLR_OK : place->backend->download(place->state, staged.in, request->in, in_bytes, message);
    if (status != DLR_OK) return status;
    if (!dlr_perform(&staged)) return DLR_ERROR_PEER;
    return is_source ? DLR_OK : place->backend->upload(place->state, request->out, staged.out, out_bytes, message);
}

static bool nccl_has_type(const dlr_signature *call) {
    bool reduces = call->pattern == DLR_ALL_REDUCE || call->pattern == DLR_REDUCE_SCATTER;
    return !reduces || (call->dtype != DLR_INT16 && call->dtype != DLR_UINT16);
}

dlr_status dlr_gpu_perform(const dlr_request *request, const dlr_place *place, bool beside, char *message) {
    dlr_group *group = request->group;
    if (request->count == 0) return dlr_agree(request) ? DLR_OK : DLR_ERROR_PEER;
    /* Settling takes all ranks, so until then sends go through the host. */
    bool settles = group->route == DLR_ROUTE_UNSETTLED && request->number > 0;
    if (settles && !(dlr_agree(request) && settle_route(group, place))) return DLR_ERROR_PEER;
    if (group->route != DLR_ROUTE_NCCL || !nccl_has_type(&request->signature))
        return dlr_gpu_rejoin() ? go_through_host(request, place, message) : DLR_ERROR_PEER;
    /* NCCL would hang or corrupt data if ranks disagreed. Only the hosts meet here; none waits for its GPU. */
    return dlr_agree(request) && dlr_gpu_launch(request, place, beside) ? DLR_OK : DLR_ERROR_PEER;
}
