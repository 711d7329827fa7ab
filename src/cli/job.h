/* One run of a command: its input is written and its output read without blocking, since the
 * command may write before it has read everything. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "base/buffer.h"
#include "cli/supervisor.h"

#include <busker/consumer.h>
#include <poll.h>

enum { JOB_FDS = 2 };

typedef struct {
    supervisor process;
    int input_fd; /* each is -1 once closed */
    int output_fd;
    bsk_bytes input; /* what is still to be written */
    bsk_buffer output;
    size_t max_output;
    char failure[96];     /* why it failed; empty if it has not */
    int status;           /* as from waitpid, once it has ended */
    char kill_reason[48]; /* from job_kill */
} job;

/* Fails unless `name` is an executable file, or is one in $PATH. */
bsk_err job_check_command(const char *name);

/* Borrows the delivery until the job ends. With a max_output of 0 the command writes to our own
 * standard output. After a success, call job_free. */
bsk_err job_start(job *self, char **argv, const bsk_delivery *delivery, size_t max_output);

/* Fills in what to wait for. SIGCHLD tells of the end. */
void job_watch(const job *self, struct pollfd fds[JOB_FDS]);

/* Writes and reads what it can. True once the command has ended, and `output` and `failure`
 * are final. */
bool job_advance(job *self);

/* Begins to kill the command and its descendants. The reason becomes the job's failure, unless the
 * command ends by itself first. */
void job_kill(job *self, const char *reason);

/* Kills the command and its descendants if it still runs, and waits for that. */
void job_free(job *self);

#endif
