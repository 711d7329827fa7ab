/* One run of a command: its input is written and its output read without blocking, since the
 * command may write before it has read everything. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "base/buffer.h"

#include <poll.h>
#include <sys/types.h>

enum { JOB_FDS = 2 };

typedef struct {
    pid_t pid;
    int input_fd; /* each is -1 once closed */
    int output_fd;
    bsk_bytes input; /* what is still to be written */
    bsk_buffer output;
    size_t max_output;
    char failure[96]; /* why it failed; empty if it has not */
    bool killed;      /* by a signal */
} job;

/* Fails unless `name` is an executable file, or is one in $PATH. */
bsk_err job_check_command(const char *name);

/* Borrows `input` until the job ends. With a max_output of 0 the command writes to our own standard
 * output. After a success, call job_free. */
bsk_err job_start(job *self, char **argv, bsk_bytes input, size_t max_output);

/* Fills in what to wait for. SIGCHLD tells of the end. */
void job_watch(const job *self, struct pollfd fds[JOB_FDS]);

/* Writes and reads what it can. True once the command has ended, and `output` and `failure`
 * are final. */
bool job_advance(job *self);

/* Kills the command if it still runs. */
void job_free(job *self);

#endif
