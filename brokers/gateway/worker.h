/* An outside worker as the bus sees it: a consumer that holds one message at a time. It gets no
 * other until it replies, and the reply counts even after the bus has declared the job overdue. */
#ifndef GATEWAY_WORKER_H
#define GATEWAY_WORKER_H

#include "route.h"

/* Set `route`, and zero the rest. */
typedef struct {
    route *route;
    bsk_consumer *consumer;
    bsk_delivery *job;
    bool is_draining;
    char request_id[17]; /* sent with the job, for the reply to bring back */
} worker;

/* `watcher` runs when there may be a job. Call worker_leave afterwards, whatever the result. */
bsk_err worker_join(worker *self, const char *address, task *watcher);

/* A job that it has not finished goes to another consumer. */
void worker_leave(worker *self);

/* Gives an idle worker its next job, if there is one. */
bool worker_take_job(worker *self);

/* It is sent no more jobs, and may still finish the one that it has. */
void worker_drain(worker *self);

/* Reads a reply from the reader's frame on: the request id, an empty frame, and the body, which
 * acks the job. False if it is not that. */
bool worker_read_reply(worker *self, reader *in);

#endif
