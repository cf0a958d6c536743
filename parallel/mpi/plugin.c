#include "plugin.h"

#include <ifaddrs.h>
#include <mpi.h>
#include <net/if.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

_Static_assert(sizeof(MPI_Request) <= sizeof(dlr_mpi_request), "a request must fit its room");

/* A copy of MPI_COMM_WORLD, so that the program's own messages never meet ours. */
static MPI_Comm world;
static bool started_here;
static char last_error[MPI_MAX_ERROR_STRING + 64];

/* MPI promises tags up to 32767. Those of the data lane step past the other lanes'. */
enum { TAG_STEP = DLR_LANE_FAILURE + 1, TAG_LIMIT = 32768 };
static int data_tag = DLR_LANE_DATA;

static int tag_of(dlr_lane lane) { return lane == DLR_LANE_DATA ? data_tag : (int)lane; }
static void renew_data_lane(void) { data_tag = (data_tag + TAG_STEP) % TAG_LIMIT; }

static const char *error(void) { return last_error; }

static bool check(const char *call, int code) {
    if (code == MPI_SUCCESS) return true;
    char text[MPI_MAX_ERROR_STRING] = "";
    int length;
    MPI_Error_string(code, text, &length);
    snprintf(last_error, sizeof last_error, "%s: %s", call, text);
    return false;
}

static const char *version(void) {
    static char text[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(text, &length);
    text[strcspn(text, ",\n")] = '\0';
    return text;
}

/* With only a loopback, the "hosts" are nodes that one machine plays, as in a trial of Slurm. Open MPI passes over that
 * interface, and the nodes' files of shared memory would have the same names. */
static void allow_for_one_machine(void) {
    struct ifaddrs *interfaces;
    if (getenv("OMPI_MCA_btl_tcp_if_exclude") || getifaddrs(&interfaces) != 0) return;
    bool networked = false;
    for (const struct ifaddrs *at = interfaces; at; at = at->ifa_next) {
        int family = at->ifa_addr ? at->ifa_addr->sa_family : AF_UNSPEC;
        networked |= (family == AF_INET || family == AF_INET6) && (at->ifa_flags & (IFF_UP | IFF_LOOPBACK)) == IFF_UP;
    }
    freeifaddrs(interfaces);
    if (networked) return;
    setenv("OMPI_MCA_btl_tcp_if_include", "lo", 0);
    setenv("OMPI_MCA_btl", "self,tcp", 0);
}

static bool start(int rank, int size, bool *threads) {
    int running, level, mpi_rank, mpi_size;
    MPI_Initialized(&running);
    started_here = !running;
    if (started_here) allow_for_one_machine();
    if (running)
        MPI_Query_thread(&level);
    else if (!check("MPI_Init_thread", MPI_Init_thread(NULL, NULL, MPI_THREAD_SERIALIZED, &level)))
        return false;
    /* A program that started MPI may call it while a thread of ours does. */
    *threads = level >= (running ? MPI_THREAD_MULTIPLE : MPI_THREAD_SERIALIZED);
    MPI_Comm_rank(MPI_COMM_WORLD, &mpi_rank);
    MPI_Comm_size(MPI_COMM_WORLD, &mpi_size);
    if (mpi_rank != rank || mpi_size != size) {
        snprintf(last_error, sizeof last_error,
                 "MPI takes it for rank %d of %d, not %d of %d; build dlrun with an MPI that starts through PMIx",
                 mpi_rank, mpi_size, rank, size);
        return false;
    }
    return check("MPI_Comm_dup", MPI_Comm_dup(MPI_COMM_WORLD, &world)) &&
           check("MPI_Comm_set_errhandler", MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN));
}

static void finish(void) {
    int finished;
    MPI_Finalized(&finished);
    if (finished) return;
    MPI_Comm_free(&world);
    if (started_here) MPI_Finalize();
}

static bool send_bytes(dlr_lane lane, int to, const void *data, int bytes, dlr_mpi_request *request) {
    dlr_mpi_request unwatched;
    MPI_Request *handle = (MPI_Request *)(request ? request : &unwatched);
    return check("MPI_Isend", MPI_Isend(data, bytes, MPI_BYTE, to, tag_of(lane), world, handle)) &&
           (request || check("MPI_Request_free", MPI_Request_free(handle)));
}

static bool receive_bytes(dlr_lane lane, int from, void *data, int most_bytes, dlr_mpi_request *request) {
    return check("MPI_Irecv", MPI_Irecv(data, most_bytes, MPI_BYTE, from, tag_of(lane), world, (MPI_Request *)request));
}

static bool barrier(int *flag, dlr_mpi_request *request) {
    return check("MPI_Iallreduce",
                 MPI_Iallreduce(MPI_IN_PLACE, flag, 1, MPI_INT, MPI_MAX, world, (MPI_Request *)request));
}

/* A send cannot be cancelled. It stays unmatched. */
static void abandon(dlr_mpi_request *request, bool is_receive) {
    MPI_Request *handle = (MPI_Request *)request;
    if (*handle == MPI_REQUEST_NULL) return;
    if (is_receive) MPI_Cancel(handle);
    MPI_Request_free(handle);
}

static bool test(dlr_mpi_request *request, bool *done) {
    int flag = 0;
    bool tested = check("MPI_Test", MPI_Test((MPI_Request *)request, &flag, MPI_STATUS_IGNORE));
    *done = flag;
    return tested;
}

static bool take(dlr_lane lane, void *data, int most_bytes, int *from) {
    int found = 0;
    MPI_Status status;
    if (!check("MPI_Iprobe", MPI_Iprobe(MPI_ANY_SOURCE, (int)lane, world, &found, &status))) return false;
    *from = found ? status.MPI_SOURCE : -1;
    return !found ||
           check("MPI_Recv", MPI_Recv(data, most_bytes, MPI_BYTE, *from, (int)lane, world, MPI_STATUS_IGNORE));
}

__attribute__((visibility("default")))
const dlr_mpi dlr_mpi_plugin = {sizeof(dlr_mpi), error,   version, start,   finish,          send_bytes,
                                receive_bytes,   barrier, test,    abandon, renew_data_lane, take};
