#include "log_stream.h"

static void end_line(dlr_log_stream *stream) {
    stream->line[stream->length] = '\0';
    stream->length = 0;
    dlr_write_log(stream->ctx, stream->level, stream->line);
}

static ssize_t take(void *cookie, const char *data, size_t bytes) {
    dlr_log_stream *stream = cookie;
    for (size_t i = 0; i < bytes; i++) {
        if (data[i] == '\n' || stream->length + 1 == sizeof stream->line) end_line(stream);
        if (data[i] != '\n' && data[i] != '\0') stream->line[stream->length++] = data[i];
    }
    return (ssize_t)bytes;
}

bool dlr_log_stream_open(dlr_log_stream *stream, dlr_context *ctx, dlr_log_level level) {
    stream->ctx = ctx;
    stream->level = level;
    stream->file = fopencookie(stream, "w", (cookie_io_functions_t){.write = take});
    if (stream->file)
        setvbuf(stream->file, NULL, _IONBF, 0); /* else another thread's fflush(NULL) could call the sink */
    return stream->file != NULL;
}

void dlr_log_stream_flush(dlr_log_stream *stream) {
    if (stream->file) fflush(stream->file);
    if (stream->length) end_line(stream);
}

void dlr_log_stream_close(dlr_log_stream *stream) {
    dlr_log_stream_flush(stream);
    if (stream->file) fclose(stream->file);
}
