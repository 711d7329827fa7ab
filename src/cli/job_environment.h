/* A job's environment: our own, with BUSKER_* variables that describe the message. */
#ifndef CLI_JOB_ENVIRONMENT_H
#define CLI_JOB_ENVIRONMENT_H

#include "base/buffer.h"

#include <busker/consumer.h>

typedef struct {
    char **variables; /* for exec */
    bsk_buffer text;  /* the message's variables, each as NAME=VALUE and a NUL */
    size_t count;     /* of those */
    size_t omitted;   /* how many more did not fit */
    size_t room;      /* bytes left of what exec takes */
    bool incomplete;  /* memory ran out */
} job_environment;

/* Whatever the message holds, the result is small enough to run `argv` with. Call
 * job_environment_free afterwards, even after a failure. */
bsk_err job_environment_build(job_environment *self, const bsk_delivery *delivery, char **argv);
void job_environment_free(job_environment *self);

#endif
