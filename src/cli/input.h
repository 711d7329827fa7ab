/* A file or a pipe, cut into records: its lines, or the whole of it. It never holds much more than
 * one record of the largest size allowed. */
#ifndef CLI_INPUT_H
#define CLI_INPUT_H

#include "base/buffer.h"

typedef struct {
    const char *name;
    int fd;
    bool whole;
    size_t limit;     /* of a record; set it before the first read */
    uint64_t records; /* taken so far */
    uint64_t taken_bytes;
    uint64_t total_bytes; /* 0 unless it is known */

    bsk_buffer held;
    size_t start;   /* of the next record in `held` */
    size_t scanned; /* bytes after `start` that are known to hold no line end */
    bool ended;
} input;

/* The path "-" is standard input. Call input_close afterwards, whatever the result. */
bsk_err input_open(input *self, const char *path, bool whole);
void input_close(input *self);

/* Reads once, so it does not block if `fd` is readable. Call it only after BSK_ETIMEOUT. */
bsk_err input_read(input *self);

/* Takes the next record, without its LF; it is valid until the next read. BSK_ETIMEOUT asks for a
 * read, BSK_ECLOSED is the end, and BSK_ETOOBIG a record past the limit. Only that sets
 * a detail. */
bsk_err input_next(input *self, bsk_bytes *out);

#endif
