/* A profile's events as JSON, in Chrome's trace format. */
#include "profile/profile.h"
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

/* The length of the well-formed UTF-8 character at `text`, or 0. */
static int character_length(const unsigned char *text) {
    if (text[0] < 0x80) return 1;
    if (text[0] < 0xc2 || text[0] > 0xf4) return 0;
    int length = text[0] < 0xe0 ? 2 : text[0] < 0xf0 ? 3 : 4;
    uint32_t code = text[0] & (0x7fu >> length);
    for (int i = 1; i < length; i++) {
        if ((text[i] & 0xc0) != 0x80) return 0;
        code = code << 6 | (text[i] & 0x3f);
    }
    bool overlong = length > 2 && code < (length == 3 ? 0x800u : 0x10000u);
    return overlong || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) ? 0 : length;
}

/* Writes `,"key":"text"`. A byte that is not UTF-8 becomes the replacement character. */
static void write_field(FILE *file, const char *key, const char *text) {
    fprintf(file, ",\"%s\":\"", key);
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        int length = character_length(at);
        if (!length || *at < ' ' || *at == '"' || *at == '\\')
            fprintf(file, "\\u%04x", length ? *at : 0xfffdu);
        else
            fwrite(at, 1, (size_t)length, file);
        at += length ? length : 1;
    }
    fputc('"', file);
}

static void write_event(FILE *file, const dlr_profile *profile, const dlr_event *event, int rank) {
    static const char *const spans[] = {
        [DLR_SPAN_STEP] = "step", [DLR_SPAN_PLANNING] = "planning", [DLR_SPAN_BAND] = "band"};
    static const char *const passes[] = {"forward", "backward", "update"};
    /* Whole nanoseconds: neighbours then never overlap by rounding, and the host's locale has no say. */
    long long start = llround((event->start - profile->start) * 1e9);
    long long length = llround((event->start + event->seconds - profile->start) * 1e9) - start;
    fprintf(file, ",\n{\"ph\":\"X\",\"pid\":%d,\"tid\":%d,\"ts\":%lld.%03lld,\"dur\":%lld.%03lld", rank + 1, rank + 1,
            start / 1000, start % 1000, length / 1000, length % 1000);
    if (event->span) {
        write_field(file, "name", spans[event->span]);
        fputs(",\"cat\":\"plan\"}", file);
        return;
    }
    const dlr_profile_entry *entry = &profile->entries[event->entry];
    write_field(file, "name", entry->op);
    write_field(file, "cat", passes[entry->pass]);
    fprintf(file, ",\"args\":{\"kernel\":\"%s\"", entry->kernel);
    if (*entry->layer) write_field(file, "layer", entry->layer);
    write_field(file, "shapes", entry->shapes);
    write_field(file, "device", entry->device);
    fputs("}}", file);
}

static void write_all(FILE *file, const dlr_profile *profile, int rank) {
    fprintf(file, "{\"otherData\":{\"dropped_events\":%llu},\"traceEvents\":[\n",
            (unsigned long long)profile->totals.dropped_events);
    fprintf(file, "{\"ph\":\"M\",\"pid\":%d,\"name\":\"process_name\",\"args\":{\"name\":\"dlrun rank %d\"}}", rank + 1,
            rank);
    for (size_t i = 0; i < profile->totals.events; i++) write_event(file, profile, &profile->events[i], rank);
    fputs("\n]}\n", file);
}

dlr_status dlr_profile_write_trace(dlr_context *ctx, const char *path, int rank) {
    if (!ctx->profile) dlr_fail(ctx, DLR_ERROR_STATE, "profile: there is no trace to write; start a profile first");
    if (!path || rank < 0 || rank == INT32_MAX)
        dlr_fail(ctx, DLR_ERROR_ARGUMENT, "profile: expected a path, and a rank from 0");
    if (!ctx->profile || !path || dlr_failed(ctx)) return ctx->status;
    FILE *file = fopen(path, "we");
    bool written = file != NULL;
    if (file) {
        write_all(file, ctx->profile, rank);
        written = !ferror(file);
        written &= fclose(file) == 0;
    }
    if (!written) dlr_fail(ctx, DLR_ERROR_FILE, "profile: cannot write %s: %s", path, strerror(errno));
    return ctx->status;
}
