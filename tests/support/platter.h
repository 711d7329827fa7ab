/* For vfs.c: what a file would hold after a power cut. One thread at a time. */
#ifndef SUPPORT_PLATTER_H
#define SUPPORT_PLATTER_H

#include "base/buffer.h"
#include "support/seed.h"

typedef struct {
    int fd;
    bsk_buffer durable;
    bsk_buffer changes; /* since the last sync */
    bool behind;        /* a failed sync has left changes out for good */
} platter;

/* Owns the descriptor, and takes what the file now holds as durable. */
platter platter_open(int fd);
void platter_close(platter *p);

/* Notes a change that the real file has had. */
void platter_write(platter *p, size_t offset, bsk_bytes data);
void platter_resize(platter *p, size_t size);

void platter_sync(platter *p);
void platter_fail_sync(platter *p, dice *luck);
bool platter_is_current(const platter *p);

/* Makes the real file hold what is durable, and some of the rest. */
void platter_lose_power(platter *p, dice *luck);

#endif
