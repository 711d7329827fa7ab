#include "cli/offset_lines.h"

#include "program/program.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct offset_line {
    uint64_t offset;
    uint64_t expired_after; /* messages left out between this one and the next */
    bsk_outcome_kind kind;
    bool settled, delayed, duplicate, conflict;
} offset_line;

bsk_err offset_lines_open(offset_lines *self) {
    self->ring = calloc(MOST_OFFSET_LINES, sizeof *self->ring);
    return self->ring ? BSK_OK : bsk_fail(BSK_ENOMEM, "out of memory");
}

static offset_line *line_of(const offset_lines *self, uint64_t number) {
    return &self->ring[number % MOST_OFFSET_LINES];
}

void offset_lines_add(offset_lines *self, bool delayed) {
    if (self->ring)
        *line_of(self, self->added++) = (offset_line){.kind = BSK_UNKNOWN, .delayed = delayed};
}

void offset_lines_add_expired(offset_lines *self) {
    if (self->printed < self->added) line_of(self, self->added - 1)->expired_after++;
    else if (self->ring) puts("expired");
}

static void print_next(offset_lines *self) {
    const offset_line *line = line_of(self, self->printed++);
    bool has_offset = line->offset != BSK_NO_OFFSET;
    const char *remark = line->duplicate ? " duplicate" : "";
    if (line->conflict && has_offset) printf("conflict %" PRIu64 "\n", line->offset);
    else if (line->conflict) puts("conflict none");
    else if (line->kind != BSK_ACKED) puts(bsk_outcome_name(line->kind));
    else if (has_offset) printf("%" PRIu64 "%s\n", line->offset, remark);
    else printf("%s%s\n", line->delayed || line->duplicate ? "delayed" : "acked", remark);
    for (uint64_t i = 0; i < line->expired_after; i++) puts("expired");
}

void offset_lines_settle(offset_lines *self, const bsk_outcome *outcome) {
    for (uint64_t i = 0; self->ring && i < outcome->count; i++) {
        offset_line *line = line_of(self, outcome->first + i);
        line->settled = true;
        line->kind = outcome->kind;
        line->offset = outcome->offset == BSK_NO_OFFSET ? BSK_NO_OFFSET : outcome->offset + i;
        line->duplicate = outcome->duplicate;
        line->conflict = outcome->conflict;
    }
    while (self->printed < self->added && line_of(self, self->printed)->settled) print_next(self);
}

bsk_err offset_lines_close(offset_lines *self, bool refused) {
    if (!self->ring) return BSK_OK;
    while (self->printed < self->added) print_next(self);
    if (refused) puts(bsk_outcome_name(BSK_FAILED));
    free(self->ring);
    *self = (offset_lines){0};
    return program_flush();
}
