/* The socket between a rank and the keeper that started it (launcher/keeper.c). PMIx cannot stand in for it: what
 * becomes of its events is up to each launcher. A packet is one of these letters, then text. */
#ifndef DLR_PARALLEL_CHANNEL_H
#define DLR_PARALLEL_CHANNEL_H

#define DLR_CHANNEL_VARIABLE "DLR_CHANNEL" /* holds the rank's descriptor */

enum {
    DLR_PACKET_JOINING = 'J',
    DLR_PACKET_FLUSH = 'O', /* a rank asks for its output to be passed on; the keeper answers when it has been */
    DLR_PACKET_LEFT = 'L',
    DLR_PACKET_STATUS = 'S', /* ahead of a failure: what the rank will exit with, if it gets that far */
    DLR_PACKET_FAILED = 'F', /* from a rank, with the cause; to all ranks, with the job's first failure */
};

enum {
    DLR_PACKET_SIZE = 16384,
    DLR_GRACE_MILLISECONDS = 1500, /* for ranks to end by themselves after a failure */
};

#endif
