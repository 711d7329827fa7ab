/* The handlers of the paths that are not static files. Each appends its body to `out`. BSK_EINVAL
 * becomes status 400, and BSK_EDENIED 403. They block, and several may run at once. */
#ifndef SERVICE_CONSOLE_HANDLERS_H
#define SERVICE_CONSOLE_HANDLERS_H

#include "base/buffer.h"
#include "console.h"

enum { HANDLER_MS = 10000 };

typedef struct {
    console_broker broker;
    bsk_pid health_actor;
    struct survey_cache *surveys;
    int64_t started_ms;
    const char *withheld; /* why nothing of a message may be shown without a token, or NULL */
    http_caller caller;
    /* From the query, or NULL: */
    const char *address, *match, *from, *at, *key, *internal;
    const char *sort, *order, *skip, *limit; /* see ranking.h */
} http_request;

typedef bsk_err http_handler(const http_request *request, bsk_buffer *out);

http_handler handle_survey;   /* the broker's state, its nodes, and totals */
http_handler handle_channels; /* a page of those that `match` */
http_handler handle_groups;   /* the same for groups */
http_handler handle_channel;  /* the one at `address`, with a page of its clients */
http_handler handle_actors;   /* those of every node */
/* A page of the stream at `address`: `from` a place, or around the place `at`, or the last. */
http_handler handle_messages;
http_handler handle_latest;    /* that stream's latest value of `key` */
http_handler handle_scheduled; /* the first of its delayed messages */
http_handler handle_caller;    /* who has signed in, and whether anybody can */
http_handler handle_projections;
http_handler handle_metrics;
http_handler handle_health;

/* Starts the actor that handle_health pings, to see that the workers run. */
bsk_err health_actor_spawn(bsk_runtime *rt, bsk_pid *out);

#endif
