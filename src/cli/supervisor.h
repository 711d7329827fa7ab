/* Runs a command under a helper process, which kills the command and all of its descendants when
 * the command fails, when asked to, or when this program dies.
 *
 * The command stays in our process group, so that signals to the group and the terminal reach it.
 * The helper leaves the group, to outlive even a SIGKILL to all of it. It is a subreaper: every
 * orphan among the command's descendants becomes its child, whatever group that orphan is in. */
#ifndef CLI_SUPERVISOR_H
#define CLI_SUPERVISOR_H

#include <stdbool.h>
#include <sys/types.h>

typedef struct {
    const char *path;
    char **argv; /* the last of the program's arguments */
    char **environment;
    int input_fd;
    int output_fd; /* -1 for our own standard output */
} supervised_command;

typedef struct {
    pid_t pid; /* of the helper; 0 once it has ended */
    int socket_fd;
} supervisor;

/* Returns 0 once the command runs, or else an errno value. */
int supervisor_start(supervisor *self, const supervised_command *command);

/* Asks for the kill, and returns at once. */
void supervisor_kill(const supervisor *self);

/* True once the command, and whatever had to be killed with it, has ended; SIGCHLD announces that.
 * *status is then the command's wait status. */
bool supervisor_poll(supervisor *self, int *status);

/* Kills the command if it still runs, and waits for that. */
void supervisor_free(supervisor *self);

#endif
