/* Carries the children's output in whole lines. On a terminal, rank 0's unfinished lines show too: progress bars and
 * prompts. */
#include "parts.h"
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

enum {
    READ_SIZE = 1 << 16,
    LONGEST_LINE = 1 << 24, /* a longer one is passed on in pieces */
    READS_TO_DRAIN = 32,    /* more than a pipe holds, and an end to a child that never stops writing */
};

typedef struct source {
    int descriptor; /* -1 once closed */
    int target;     /* STDOUT_FILENO or STDERR_FILENO */
    int rank;
    bool is_live; /* unfinished lines are passed on */
    char *held;
    size_t length, capacity;
} source;

/* Where output lands. Standard output and error share one if they are the same file or terminal. */
typedef struct place {
    const source *unfinished; /* whose line is open */
    bool is_redrawn;          /* that line has a carriage return: its owner will draw it again */
} place;

static output_options settings;
static source *sources;
static struct pollfd *waits;
static int source_count;
static place places[2], *place_of[3];
static int write_errors[3];
static int request_event = -1, done_event = -1;
static const char *_Atomic announcement, *_Atomic last_line;
static atomic_bool finishing, finished;
static char *first_failure; /* the first that a rank's keeper wrote of, if anything has followed it */
static bool failure_is_buried;

static void put(int target, const char *data, size_t length) {
    while (length > 0 && !write_errors[target]) {
        ssize_t written = write(target, data, length);
        if (written >= 0) {
            data += written, length -= (size_t)written;
        } else if (errno == EAGAIN) {
            poll(&(struct pollfd){.fd = target, .events = POLLOUT}, 1, -1);
        } else if (errno != EINTR) {
            write_errors[target] = errno;
        }
    }
}

static void end_open_line(place *at) {
    if (!at->unfinished) return;
    const char *ending = at->is_redrawn ? "\r\033[K" : "\n";
    put(at->unfinished->target, ending, strlen(ending));
    *at = (place){0};
}

static void put_own_line(const char *line) {
    end_open_line(place_of[STDERR_FILENO]);
    put(STDERR_FILENO, line, strlen(line));
}

/* srun and mpirun say much after a failure, so the line that names it is kept to be said again. */
static void look_for_failure(const char *data, size_t length) {
    static const char mark[] = "dlrun: rank ";
    if (first_failure) {
        failure_is_buried = true;
        return;
    }
    for (const char *line = data, *end; (end = memchr(line, '\n', (size_t)(data + length - line))); line = end + 1) {
        if ((size_t)(end - line) < sizeof mark || memcmp(line, mark, sizeof mark - 1) != 0) continue;
        first_failure = strndup(line, (size_t)(end - line) + 1);
        failure_is_buried = end + 1 < data + length;
        return;
    }
}

/* Each line goes out in one write with its tag, so that it stays whole on its way through srun or mpirun. */
static void put_tagged(const source *from, const char *data, size_t length, bool starts_line) {
    char *line = process_need(malloc(length + 32));
    while (length > 0) {
        const char *end = memchr(data, '\n', length);
        size_t piece = end ? (size_t)(end - data) + 1 : length;
        bool redraws = from->is_live && *data == '\r';
        size_t tag = starts_line && !redraws ? (size_t)sprintf(line, "[%d] ", from->rank) : 0;
        memcpy(line + tag, data, piece);
        put(from->target, line, tag + piece);
        data += piece, length -= piece, starts_line = true;
    }
    free(line);
}

/* Passes on the first `length` bytes that are held. */
static void pass_on(source *from, size_t length) {
    if (length == 0) return;
    place *at = place_of[from->target];
    if (at->unfinished != from) end_open_line(at);
    if (settings.tagged) {
        put_tagged(from, from->held, length, !at->unfinished || at->is_redrawn);
    } else {
        put(from->target, from->held, length);
    }
    if (settings.repeats_failure && from->target == STDERR_FILENO) look_for_failure(from->held, length);
    const char *newline = memrchr(from->held, '\n', length), *rest = newline ? newline + 1 : from->held;
    size_t rest_length = (size_t)(from->held + length - rest);
    at->is_redrawn = from->is_live && ((at->is_redrawn && !newline) || memchr(rest, '\r', rest_length));
    at->unfinished = rest_length ? from : NULL;
    from->length -= length;
    memmove(from->held, from->held + length, from->length);
}

static void close_source(source *from) {
    pass_on(from, from->length);
    if (settings.shared) end_open_line(place_of[from->target]);
    close(from->descriptor);
    from->descriptor = -1;
}

/* Returns whether there may be more to read now. */
static bool read_source(source *from) {
    if (from->descriptor < 0) return false;
    if (from->capacity - from->length < READ_SIZE) {
        from->capacity = 2 * from->length + READ_SIZE;
        from->held = process_need(realloc(from->held, from->capacity));
    }
    char *fresh = from->held + from->length;
    ssize_t count = read(from->descriptor, fresh, READ_SIZE);
    if (count < 0 && (errno == EAGAIN || errno == EINTR)) return false;
    /* When our reader has gone, as `head` does, the child learns it as it would without us. */
    if (count <= 0 || write_errors[from->target] == EPIPE) {
        close_source(from);
        return false;
    }
    from->length += (size_t)count;
    const char *newline = memrchr(fresh, '\n', (size_t)count);
    if (newline) pass_on(from, (size_t)(newline + 1 - from->held));
    if (from->length >= LONGEST_LINE) pass_on(from, from->length);
    return true;
}

static void drain(void) {
    for (int i = 0; i < source_count; i++)
        for (int reads = 0; reads < READS_TO_DRAIN && read_source(&sources[i]); reads++) continue;
}

/* Returns whether to go on. */
static bool serve_request(void) {
    eventfd_t count;
    eventfd_read(request_event, &count);
    bool is_last = finishing;
    const char *line = atomic_exchange(&announcement, NULL);
    drain();
    if (line) put_own_line(line);
    if (is_last) {
        for (int i = 0; i < source_count; i++)
            if (sources[i].descriptor >= 0) close_source(&sources[i]);
        if (first_failure && failure_is_buried) put_own_line(first_failure);
        if (last_line) put_own_line(last_line);
        finished = true;
    }
    eventfd_write(done_event, 1);
    return !is_last;
}

static void *carry(void *unused) {
    for (;;) {
        bool has_live_text = false;
        for (int i = 0; i < source_count; i++) {
            waits[i] = (struct pollfd){.fd = sources[i].descriptor, .events = POLLIN};
            has_live_text |= sources[i].is_live && sources[i].length > 0;
        }
        waits[source_count] = (struct pollfd){.fd = request_event, .events = POLLIN};
        /* A line that comes in several writes gets a moment to be finished. */
        int ready = poll(waits, (nfds_t)source_count + 1, has_live_text ? 30 : -1);
        for (int i = 0; i < source_count; i++) {
            source *from = &sources[i];
            if (ready > 0 && waits[i].revents) read_source(from);
            if (from->is_live && from->length > 0 && (ready == 0 || from->held[0] == '\r')) pass_on(from, from->length);
        }
        if (ready > 0 && waits[source_count].revents && !serve_request()) return unused;
    }
}

void output_prepare(const output_options *options) {
    settings = *options;
    sources = process_need(calloc(2 * (size_t)options->children, sizeof *sources));
    waits = process_need(calloc(2 * (size_t)options->children + 1, sizeof *waits));
    struct stat out, error;
    bool is_same = fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &error) == 0 && out.st_dev == error.st_dev &&
                   out.st_ino == error.st_ino;
    place_of[STDOUT_FILENO] = &places[0];
    place_of[STDERR_FILENO] = &places[is_same ? 0 : 1];
    request_event = eventfd(0, EFD_CLOEXEC);
    done_event = eventfd(0, EFD_CLOEXEC);
}

/* A terminal like `model` that changes no bytes: ends[0] reads what is written to ends[1]. */
static bool open_terminal(int model, int ends[2]) {
    char name[64];
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[0] < 0) return false;
    bool is_named = grantpt(ends[0]) == 0 && unlockpt(ends[0]) == 0 && ptsname_r(ends[0], name, sizeof name) == 0;
    ends[1] = is_named ? open(name, O_RDWR | O_NOCTTY | O_CLOEXEC) : -1;
    if (ends[1] < 0) {
        close(ends[0]);
        return false;
    }
    struct termios modes;
    if (tcgetattr(ends[1], &modes) == 0) {
        cfmakeraw(&modes);
        tcsetattr(ends[1], TCSANOW, &modes);
    }
    struct winsize size;
    if (ioctl(model, TIOCGWINSZ, &size) == 0) ioctl(ends[1], TIOCSWINSZ, &size);
    return true;
}

bool output_connect(int child, int ends[2]) {
    for (int target = STDOUT_FILENO; target <= STDERR_FILENO; target++) {
        int pair[2];
        bool is_live = child == 0 && !settings.shared && isatty(target) && open_terminal(target, pair);
        if (!is_live && pipe2(pair, O_CLOEXEC) != 0) return false;
        fcntl(pair[0], F_SETFL, O_NONBLOCK);
        sources[source_count++] =
            (source){.descriptor = pair[0], .target = target, .rank = settings.first_rank + child, .is_live = is_live};
        ends[target - STDOUT_FILENO] = pair[1];
    }
    return true;
}

bool output_start(void) {
    pthread_t thread;
    return request_event >= 0 && done_event >= 0 && (errno = pthread_create(&thread, NULL, carry, NULL)) == 0;
}

void output_announce(const char *line) {
    announcement = line;
    eventfd_write(request_event, 1);
}

void output_flush(void) { eventfd_write(request_event, 1); }

void output_finish(const char *line) {
    last_line = line;
    finishing = true;
    eventfd_write(request_event, 1);
}

int output_event(void) { return done_event; }
bool output_has_finished(void) { return finished; }
bool output_is_complete(void) { return write_errors[STDOUT_FILENO] == 0 || write_errors[STDOUT_FILENO] == EPIPE; }
