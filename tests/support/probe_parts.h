/* What the files of the probe share. */
#ifndef SUPPORT_PROBE_PARTS_H
#define SUPPORT_PROBE_PARTS_H

#include "support/probe.h"

/* The message that makes a probe carry out what its leash holds. With no leash it is padding. */
typedef struct {
    struct probe_leash *leash;
} tug;
BSK_EXTERN_MESSAGE(tug);

struct probe_leash *leash_new(world *w);
void leash_obey(struct probe_leash *leash, bsk_ctx *ctx);

#endif
