/* What the paths that are not files answer. Each appends its body to `out`; BSK_EINVAL is the
 * asker's fault, and BSK_EDENIED a refusal. They block, and several may run at once. */
#ifndef BUSKERD_CONSOLE_HANDLERS_H
#define BUSKERD_CONSOLE_HANDLERS_H

#include "console.h"
#include "program/buffer.h"

enum { ANSWER_MS = 10000 };

typedef struct {
    console_subject broker;
    bsk_pid pulse;
    int64_t started_ms;
    const char *withheld; /* why nothing of a message may be shown, or NULL */
    /* From the query, or NULL: */
    const char *address, *match, *from;
} question;

typedef bsk_err answer(const question *asked, buffer *out);

answer answer_survey;   /* nodes, totals, and the channels whose address holds `match` */
answer answer_channel;  /* the one at `address`, with its clients */
answer answer_actors;   /* every node's */
answer answer_messages; /* a page of the stream at `address`, `from` a place, or else the last */
answer answer_projections;
answer answer_metrics;
answer answer_health;

/* Starts the actor by which answer_health tells that the workers run. */
bsk_err pulse_spawn(bsk_runtime *rt, bsk_pid *out);

#endif
