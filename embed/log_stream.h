/* A C stream whose lines go to a context's log sink. */
#ifndef DLR_EMBED_LOG_STREAM_H
#define DLR_EMBED_LOG_STREAM_H

#include "binding.h"
#include <stdio.h>

typedef struct dlr_log_stream {
    FILE *file;
    dlr_context *ctx;
    dlr_log_level level;
    size_t length;
    char line[4096]; /* a longer one is logged in pieces */
} dlr_log_stream;

/* `stream` is zeroed, and stays where it is. Returns false if there is no memory. */
bool dlr_log_stream_open(dlr_log_stream *stream, dlr_context *ctx, dlr_log_level level);
/* Both log an unfinished line, and accept a stream that was never opened. */
void dlr_log_stream_flush(dlr_log_stream *stream);
void dlr_log_stream_close(dlr_log_stream *stream);

#endif
