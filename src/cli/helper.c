#include "cli/helper.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

pid_t helper_fork(int *socket_fd) {
    int ends[2];
    *socket_fd = -1;
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) return -1;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pid_t pid = fork();
    int error = errno;
    if (pid != 0) pthread_sigmask(SIG_SETMASK, &before, NULL);
    close(ends[pid != 0]);
    if (pid < 0) close(ends[0]);
    else *socket_fd = ends[pid == 0];
    errno = error;
    return pid;
}

/* The kernel reads the command line from the arguments' own memory, which begins with argv[0]. */
static void replace_command_line(const char *name, char **words) {
    while (words[1]) words++;
    size_t size = (size_t)(*words + strlen(*words) - program_invocation_name);
    strncpy(program_invocation_name, name, size);
}

void helper_detach(int socket_fd, const char *name, char **words) {
    prctl(PR_SET_NAME, name);
    replace_command_line(name, words);
    dup2(socket_fd, HELPER_SOCKET);
    closefrom(HELPER_SOCKET + 1);
}

int await_child(pid_t pid) {
    int status = 0;
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR) continue;
    return status;
}
