/* Keeps libyaml's structs, whose layout only its header knows, away from the FFI. */
#include "yaml_events.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <yaml.h>

struct dlr_yaml_parser {
    yaml_parser_t parser;
    yaml_event_t event;
    char problem[256];
    unsigned char text[];
};

dlr_yaml_parser *dlr_yaml_open(const char *text, size_t bytes) {
    dlr_yaml_parser *self = calloc(1, sizeof *self + bytes);
    if (!self || !yaml_parser_initialize(&self->parser)) {
        free(self);
        return NULL;
    }
    memcpy(self->text, text, bytes);
    yaml_parser_set_input_string(&self->parser, self->text, bytes);
    return self;
}

static dlr_yaml_event failure(dlr_yaml_parser *self) {
    const yaml_parser_t *parser = &self->parser;
    const char *problem = parser->problem ? parser->problem : "out of memory";
    int line = (int)parser->problem_mark.line + 1;
    /* A fault in the encoding has only an offset. */
    for (size_t i = 0; parser->error == YAML_READER_ERROR && i < parser->problem_offset; i++) {
        line += self->text[i] == '\n';
    }
    if (parser->context) {
        snprintf(self->problem, sizeof self->problem, "%s %s from line %zu", problem, parser->context,
                 parser->context_mark.line + 1);
        problem = self->problem;
    }
    return (dlr_yaml_event){.kind = DLR_YAML_ERROR, .line = line, .text = problem, .bytes = strlen(problem)};
}

static void describe(dlr_yaml_event *event, dlr_yaml_kind kind, const yaml_char_t *anchor, const yaml_char_t *tag) {
    event->kind = kind;
    event->anchor = (const char *)anchor;
    event->tag = (const char *)tag;
}

void dlr_yaml_next(dlr_yaml_parser *self, dlr_yaml_event *event) {
    yaml_event_t *next = &self->event;
    do {
        yaml_event_delete(next);
        if (!yaml_parser_parse(&self->parser, next)) {
            *event = failure(self);
            return;
        }
    } while (next->type == YAML_STREAM_START_EVENT || next->type == YAML_DOCUMENT_START_EVENT ||
             next->type == YAML_DOCUMENT_END_EVENT);
    *event = (dlr_yaml_event){.kind = DLR_YAML_END, .line = (int)next->start_mark.line + 1};
    if (next->type == YAML_MAPPING_START_EVENT) {
        describe(event, DLR_YAML_MAP, next->data.mapping_start.anchor, next->data.mapping_start.tag);
    } else if (next->type == YAML_SEQUENCE_START_EVENT) {
        describe(event, DLR_YAML_LIST, next->data.sequence_start.anchor, next->data.sequence_start.tag);
    } else if (next->type == YAML_ALIAS_EVENT) {
        describe(event, DLR_YAML_ALIAS, next->data.alias.anchor, NULL);
    } else if (next->type == YAML_SCALAR_EVENT) {
        describe(event, DLR_YAML_SCALAR, next->data.scalar.anchor, next->data.scalar.tag);
        event->text = (const char *)next->data.scalar.value;
        event->bytes = next->data.scalar.length;
        event->plain = next->data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
    }
}

void dlr_yaml_close(dlr_yaml_parser *self) {
    yaml_event_delete(&self->event);
    yaml_parser_delete(&self->parser);
    free(self);
}

const char *dlr_yaml_version(void) { return yaml_get_version_string(); }
