/* How a rank tells of its own failure and hears of another's. */
#include "channel.h"
#include "job_private.h"
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

static int channel = -1;
static bool watching;
static sem_t reported_to_thread;
static atomic_bool reported, failure_claimed, flushed;
static const char *_Atomic failure;

const char *dlr_job_failure(void) { return atomic_load_explicit(&failure, memory_order_acquire); }

bool dlr_job_has_failed(void) { return reported || dlr_job_failure(); }

void dlr_job_note_failure(const char *text) {
    static char first[DLR_MESSAGE_SIZE / 2]; /* leaves room for what callers add */
    if (atomic_exchange(&failure_claimed, true)) return;
    snprintf(first, sizeof first, "%.*s", (int)strcspn(text, "\n"), text);
    failure = first;
}

const char *dlr_job_await_failure(double seconds) {
    for (int naps = (int)(seconds * 200); naps > 0 && !dlr_job_failure(); naps--) poll(NULL, 0, 5);
    return dlr_job_failure();
}

bool dlr_job_tell(char kind, const char *text) {
    if (channel < 0) return false;
    struct iovec parts[] = {{&kind, 1}, {(char *)text, strnlen(text, DLR_PACKET_SIZE - 2)}};
    struct msghdr packet = {.msg_iov = parts, .msg_iovlen = 2};
    return sendmsg(channel, &packet, MSG_NOSIGNAL | MSG_DONTWAIT) > 0;
}

void dlr_job_flush_output(void) {
    if (!dlr_job_tell(DLR_PACKET_FLUSH, "")) return;
    for (int nap = 1; !flushed && !dlr_job_failure(); nap += nap < 50) poll(NULL, 0, nap);
}

static void *listen_to_keeper(void *unused) {
    char packet[DLR_MESSAGE_SIZE];
    ssize_t length;
    for (;;) {
        length = recv(channel, packet, sizeof packet - 1, 0);
        if (length > 0 && packet[0] == DLR_PACKET_FLUSH) {
            flushed = true;
        } else if (length >= 0 || errno != EINTR) {
            break;
        }
    }
    if (length > 0) packet[length] = '\0';
    dlr_job_note_failure(length > 0 ? packet + 1 : "the launcher has gone");
    return unused;
}

/* A program that embeds dlrun under srun or mpirun has no keeper to end the job if it lingers after a failure. */
static void *stand_in_for_keeper(void *unused) {
    while (sem_wait(&reported_to_thread) != 0) continue;
    poll(NULL, 0, DLR_GRACE_MILLISECONDS);
    dlr_job_end_all(1);
    return unused;
}

static int inherited_channel(void) {
    const char *text = getenv(DLR_CHANNEL_VARIABLE);
    if (!text) return -1;
    int descriptor = (int)strtol(text, NULL, 10), type = 0;
    unsetenv(DLR_CHANNEL_VARIABLE);
    socklen_t size = sizeof type;
    if (getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &size) != 0 || type != SOCK_SEQPACKET) return -1;
    fcntl(descriptor, F_SETFD, FD_CLOEXEC);
    return descriptor;
}

dlr_status dlr_job_watch(char *message) {
    channel = inherited_channel();
    sem_init(&reported_to_thread, 0, 0);
    pthread_t thread;
    int error = pthread_create(&thread, NULL, channel >= 0 ? listen_to_keeper : stand_in_for_keeper, NULL);
    if (error) {
        snprintf(message, DLR_MESSAGE_SIZE, "cannot start a thread: %s", strerror(error));
        return DLR_ERROR_MEMORY;
    }
    pthread_detach(thread);
    watching = true;
    return DLR_OK;
}

void dlr_job_report(const char *cause) {
    if (!watching || atomic_exchange(&reported, true)) return;
    if (!dlr_job_tell(DLR_PACKET_FAILED, cause)) sem_post(&reported_to_thread);
}

bool dlr_job_abort(int status, const char *cause) {
    char number[16];
    snprintf(number, sizeof number, "%d", status);
    dlr_job_tell(DLR_PACKET_STATUS, number);
    dlr_job_report(cause);
    if (channel < 0) return false;
    /* The keeper answers once the cause is safe with it; srun and mpirun would kill it along with the ranks. */
    dlr_job_await_failure(DLR_GRACE_MILLISECONDS / 1000.0);
    dlr_job_end_all(status);
    return true;
}
