/* Groups: their layout over the hosts, and making sub-groups. */
#include "action.h"
#include "transport/gpu.h"
#include "transport/presence.h"
#include "transport/queue.h"
#include "world.h"
#include <stdlib.h>

/* Each holds memory mappings, of which Linux gives a process 65,530. */
enum { MAX_OPEN_GROUPS = 4096 };

static uint32_t last_number;
static _Atomic int open_groups; /* a lone process may split its world on several threads */

int dlr_group_rank(const dlr_group *group) { return group->rank; }
int dlr_group_size(const dlr_group *group) { return group->size; }
int dlr_group_local_rank(const dlr_group *group) { return group->team.index; }
int dlr_group_local_size(const dlr_group *group) { return group->team.size; }

const char *dlr_group_gpu_route(const dlr_group *group) {
    return group->route == DLR_ROUTE_NCCL ? "nccl" : group->route == DLR_ROUTE_HOST ? "host" : NULL;
}

bool dlr_group_lay_out(dlr_group *group, int *members, int size) {
    const int *hosts = dlr_joined->hosts;
    dlr_team *team = &group->team;
    group->members = members;
    group->size = size;
    group->host_of = calloc((size_t)size, sizeof(int));
    group->leaders = calloc((size_t)size, sizeof(int));
    team->members = calloc((size_t)size, sizeof(int));
    team->places = calloc((size_t)size, sizeof(int));
    if (!group->host_of || !group->leaders || !team->members || !team->places) return dlr_break_for_memory();
    group->hosts = team->size = 0;
    for (int rank = 0; rank < size; rank++) {
        int member = members[rank], host = 0;
        while (host < group->hosts && hosts[group->leaders[host]] != hosts[member]) host++;
        if (host == group->hosts) group->leaders[group->hosts++] = member;
        group->host_of[rank] = host;
        if (member == dlr_joined->rank) {
            group->rank = rank;
            group->host = host;
            team->index = team->size;
        }
        if (hosts[member] != hosts[dlr_joined->rank]) continue;
        team->members[team->size] = member;
        team->places[team->size++] = rank;
    }
    return true;
}

void dlr_group_release(dlr_group *group) {
    dlr_team_close(&group->team);
    free(group->members);
    free(group->host_of);
    free(group->leaders);
    group->members = group->host_of = group->leaders = NULL;
    group->closed = true;
}

/* What a rank asks of a split. */
typedef struct wish {
    int64_t color, key;
    uint64_t list_hash; /* of dlr_group_new()'s ranks */
    uint32_t last_number;
    int16_t is_full, unused;
    int64_t rank; /* in the parent */
} wish;

static int by_color_and_key(const void *first, const void *second) {
    const wish *a = first, *b = second;
    if (a->color != b->color) return a->color < b->color ? -1 : 1;
    if (a->key != b->key) return a->key < b->key ? -1 : 1;
    return a->rank < b->rank ? -1 : 1;
}

/* All ranks see the same wishes, so all refuse or none does, and the parent stays usable. */
static bool check_wishes(dlr_context *ctx, const char *name, const wish *wishes, int count) {
    for (int rank = 0; rank < count; rank++) {
        if (wishes[rank].list_hash != wishes[0].list_hash)
            return dlr_fail(
                ctx, DLR_ERROR_ARGUMENT,
                "%s: ranks 0 and %d pass different lists; all must pass the same, and split() makes several "
                "groups at once",
                name, rank);
        if (wishes[rank].is_full)
            return dlr_fail(ctx, DLR_ERROR_STATE, "%s: rank %d has %d groups open, which is the limit; close some",
                            name, rank, MAX_OPEN_GROUPS);
        if (wishes[rank].last_number > last_number) last_number = wishes[rank].last_number;
    }
    return true;
}

/* `wishes` are those of the new group's ranks, in order. */
static bool open_group(dlr_group *group, const dlr_group *parent, const wish *wishes, int size) {
    if (size == 1 && (dlr_world()->size > 1 || dlr_is_alone(parent))) return true;
    int *members = malloc((size_t)size * sizeof *members);
    if (!members) return dlr_break_for_memory();
    for (int rank = 0; rank < size; rank++) members[rank] = parent->members[wishes[rank].rank];
    return dlr_group_lay_out(group, members, size) && dlr_team_open(&group->team);
}

static dlr_group *make_group(dlr_context *ctx, const char *name, dlr_group *parent, wish *wishes, int64_t color) {
    qsort(wishes, (size_t)parent->size, sizeof *wishes, by_color_and_key);
    int first = 0, size = 0;
    while (wishes[first].color != color) first++;
    while (first + size < parent->size && wishes[first + size].color == color) size++;
    dlr_group *group = malloc(sizeof *group);
    if (!group) return dlr_fail(ctx, DLR_ERROR_STATE, "%s: out of memory", name);
    *group = (dlr_group){.size = 1, .blank = {.group = last_number}, .team = {.size = 1}, .hosts = 1};
    /* At the end of the list, so that all ranks close their groups in one order. */
    dlr_group **end = &parent->next;
    while (*end) end = &(*end)->next;
    *end = group;
    open_groups++;
    if (open_group(group, parent, wishes + first, size)) return group;
    dlr_fail_with_cause(ctx, name);
    return NULL;
}

static dlr_status split(dlr_context *ctx, const char *name, dlr_group *parent, wish mine, dlr_group **group) {
    mine.last_number = last_number;
    mine.is_full = (int16_t)(mine.color >= 0 && open_groups >= MAX_OPEN_GROUPS);
    mine.rank = parent->rank;
    wish *wishes = calloc((size_t)parent->size, sizeof *wishes);
    if (!wishes) {
        dlr_fail(ctx, DLR_ERROR_MEMORY, "%s: out of memory", name);
    } else if (dlr_all_gather_bytes(ctx, parent, name, &mine, sizeof mine, wishes) == DLR_OK &&
               check_wishes(ctx, name, wishes, parent->size)) {
        last_number++;
        if (mine.color >= 0) *group = make_group(ctx, name, parent, wishes, mine.color);
    }
    free(wishes);
    return dlr_error_status(ctx);
}

static bool check_arguments(dlr_context *ctx, const char *name, const dlr_group *parent, dlr_group **group) {
    if (!group) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "%s: expected a place for the group, got NULL", name);
    *group = NULL;
    return dlr_check_group(ctx, name, parent);
}

dlr_status dlr_group_split(dlr_context *ctx, dlr_group *parent, int64_t color, int64_t key, dlr_group **group) {
    if (!check_arguments(ctx, "split", parent, group)) return dlr_error_status(ctx);
    return split(ctx, "split", parent, (wish){.color = color, .key = key}, group);
}

static bool check_list(dlr_context *ctx, const dlr_group *parent, const int64_t *ranks, int count) {
    if (!ranks || count < 1) return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "new_group: expected at least one rank");
    for (int i = 0; i < count; i++) {
        if (ranks[i] < 0 || ranks[i] >= parent->size)
            return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "new_group: rank %lld is out of range: expected 0 to %d",
                            (long long)ranks[i], parent->size - 1);
        for (int j = 0; j < i; j++)
            if (ranks[j] == ranks[i])
                return dlr_fail(ctx, DLR_ERROR_ARGUMENT, "new_group: rank %lld is listed twice", (long long)ranks[i]);
    }
    return true;
}

dlr_status dlr_group_new(dlr_context *ctx, dlr_group *parent, const int64_t *ranks, int count, dlr_group **group) {
    if (!check_arguments(ctx, "new_group", parent, group) || !check_list(ctx, parent, ranks, count))
        return dlr_error_status(ctx);
    wish mine = {.color = -1};
    for (int i = 0; i < count; i++) {
        mine.list_hash = (mine.list_hash + (uint64_t)ranks[i] + 1) * 0x9e3779b97f4a7c15u;
        if (ranks[i] != parent->rank) continue;
        mine.color = 0;
        mine.key = i;
    }
    return split(ctx, "new_group", parent, mine, group);
}

dlr_status dlr_group_close(dlr_context *ctx, dlr_group *group) {
    if (group == dlr_world()) dlr_fail(ctx, DLR_ERROR_ARGUMENT, "close: only a sub-group can be closed, not the world");
    if (!dlr_check_group(ctx, "close", group) || dlr_flush(ctx) != DLR_OK) return dlr_error_status(ctx);
    if (!dlr_is_alone(group)) {
        dlr_request request;
        dlr_request_begin(&request, group, "close", DLR_BARRIER, 0);
        if (!dlr_queue_drain() || !dlr_agree(&request) || !dlr_gpu_close_group(group))
            return dlr_fail_with_cause(ctx, "close");
    }
    dlr_group_release(group);
    open_groups--;
    return DLR_OK;
}
