/* The little that is needed of an MPI, as the table of libdlrun_mpi. Only that plug-in knows MPI's types, so another
 * MPI needs only it rebuilt. A function that fails returns false, and error() then says why. */
#ifndef DLR_PARALLEL_MPI_PLUGIN_H
#define DLR_PARALLEL_MPI_PLUGIN_H

#include <stdbool.h>
#include <stddef.h>

/* Messages of one lane from one rank arrive in order. */
typedef enum dlr_lane { DLR_LANE_DATA, DLR_LANE_QUESTION, DLR_LANE_ANSWER, DLR_LANE_FAILURE } dlr_lane;

typedef struct dlr_mpi_request {
    void *handle;
} dlr_mpi_request;

typedef struct dlr_mpi {
    size_t size; /* of this struct */
    const char *(*error)(void);
    /* The MPI's name and version. It needs no start(). */
    const char *(*version)(void);
    /* Joins the job, unless the program has already. `threads` is set to whether any one thread at a time may call. */
    bool (*start)(int rank, int size, bool *threads);
    void (*finish)(void);

    /* These three only begin. A send may have no `request`; its data must then last until the receiver has it. */
    bool (*send)(dlr_lane lane, int to, const void *data, int bytes, dlr_mpi_request *request);
    bool (*receive)(dlr_lane lane, int from, void *data, int most_bytes, dlr_mpi_request *request);
    /* A barrier, after which `flag` is the greatest of all ranks'. */
    bool (*barrier)(int *flag, dlr_mpi_request *request);
    /* May be repeated once `done`. */
    bool (*test)(dlr_mpi_request *request, bool *done);
    /* Gives up a transfer that test() has not found done. */
    void (*abandon)(dlr_mpi_request *request, bool is_receive);
    /* From now on data matches none that was sent before. All ranks must call it alike. */
    void (*renew_data_lane)(void);
    /* Receives a short message that has arrived from any rank, or sets `from` to -1. */
    bool (*take)(dlr_lane lane, void *data, int most_bytes, int *from);
} dlr_mpi;

#define DLR_MPI_SYMBOL "dlr_mpi_plugin"

#endif
