/* libyaml's events, for dl.config. Exported, but not stable, and plain enough for the FFI. */
#ifndef DLR_IO_YAML_EVENTS_H
#define DLR_IO_YAML_EVENTS_H

#include "binding.h"

typedef enum dlr_yaml_kind {
    DLR_YAML_ERROR = 0,
    DLR_YAML_END, /* of a map, a list or the text */
    DLR_YAML_MAP,
    DLR_YAML_LIST,
    DLR_YAML_SCALAR,
    DLR_YAML_ALIAS
} dlr_yaml_kind;

/* Its strings live until the next call. */
typedef struct dlr_yaml_event {
    dlr_yaml_kind kind;
    int line;           /* from 1 */
    const char *anchor; /* that is set here, or that an alias names; or NULL */
    const char *tag;    /* or NULL */
    const char *text;   /* a scalar's, or what is wrong */
    size_t bytes;       /* of `text` */
    bool plain;         /* a scalar that is neither quoted nor a block */
} dlr_yaml_event;

typedef struct dlr_yaml_parser dlr_yaml_parser;

/* Copies the text. NULL if memory runs out. */
DLR_API dlr_yaml_parser *dlr_yaml_open(const char *text, size_t bytes);
/* The values of all documents follow each other. Do not go on after an error. */
DLR_API void dlr_yaml_next(dlr_yaml_parser *parser, dlr_yaml_event *event);
DLR_API void dlr_yaml_close(dlr_yaml_parser *parser);
DLR_API const char *dlr_yaml_version(void);

#endif
