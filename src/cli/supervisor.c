#include "cli/supervisor.h"

#include "cli/helper.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* glibc has _Fork since 2.34. Until then, fork was the call to use in a forked child too. */
#if defined(__GLIBC__) && __GLIBC__ == 2 && __GLIBC_MINOR__ < 34
#define FORK_IN_HELPER fork
#else
#define FORK_IN_HELPER _Fork
#endif

enum { READ_END = 0, WRITE_END = 1, CANNOT_RUN = 127 };

static _Noreturn void exit_with_errno(int error_fd) {
    int error = errno;
    while (write(error_fd, &error, sizeof error) < 0 && errno == EINTR) continue;
    _exit(CANNOT_RUN);
}

/* The command must not inherit the signals that the program catches, ignores or blocks. */
static void reset_signals(void) {
    static const int changed[] = {SIGTERM, SIGINT, SIGCHLD, SIGPIPE, SIGXFSZ};
    for (size_t i = 0; i < sizeof changed / sizeof *changed; i++) signal(changed[i], SIG_DFL);
    sigset_t none;
    sigemptyset(&none);
    sigprocmask(SIG_SETMASK, &none, NULL);
}

static _Noreturn void execute(const supervised_command *command, int error_fd) {
    prctl(PR_SET_PDEATHSIG, SIGKILL); /* in case somebody kills the helper itself */
    reset_signals();
    if (dup2(command->input_fd, STDIN_FILENO) >= 0 &&
        (command->output_fd < 0 || dup2(command->output_fd, STDOUT_FILENO) >= 0))
        execve(command->path, command->argv, command->environment);
    exit_with_errno(error_fd);
}

static bool has_child(idtype_t type, pid_t pid) {
    siginfo_t unused;
    return waitid(type, (id_t)pid, &unused, WEXITED | WNOHANG | WNOWAIT) == 0;
}

/* A child's id cannot pass to a stranger before we reap that child. */
static bool kill_if_child(int pid) {
    return has_child(P_PID, pid) && kill(pid, SIGKILL) == 0;
}

/* Each round's orphans become our children, and are killed in the next round. */
static void kill_descendants(void) {
    for (int killed; has_child(P_ALL, 0) && (killed = helper_each_number("/proc", kill_if_child));)
        while (killed--) await_child(-1);
}

static void end_the_wait(int number) {
    (void)number;
}

/* Returns the command's wait status. Orphans that end meanwhile are reaped too. */
static int await_command(pid_t command) {
    sigset_t all_but_children;
    sigfillset(&all_but_children);
    sigdelset(&all_but_children, SIGCHLD);
    sigaction(SIGCHLD, &(struct sigaction){.sa_handler = end_the_wait}, NULL);
    for (;;) {
        int status;
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == command) return status;
        struct pollfd program = {.fd = HELPER_SOCKET, .events = POLLIN};
        if (ppoll(&program, 1, NULL, &all_but_children) > 0) break;
    }
    kill(command, SIGKILL);
    return await_child(command);
}

static _Noreturn void supervise(const supervised_command *command, int socket_fd, int error_fd) {
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    pid_t pid = FORK_IN_HELPER();
    if (pid < 0) exit_with_errno(error_fd);
    if (pid == 0) execute(command, error_fd);
    /* With only a new group in the same session, the command's exit could orphan the program's
     * group, and the kernel sends SIGHUP to an orphaned group that has a stopped process. */
    setsid();
    helper_detach(socket_fd, "job-supervisor", command->argv);
    int status = await_command(pid);
    if (status != 0) kill_descendants();
    _exit(write(HELPER_SOCKET, &status, sizeof status) < 0);
}

/* The pipe closes with nothing in it once the exec has succeeded. */
static int read_errno(int error_fd) {
    int error = 0;
    while (read(error_fd, &error, sizeof error) < 0 && errno == EINTR) continue;
    return error;
}

int supervisor_start(supervisor *self, const supervised_command *command) {
    int errors[2];
    *self = (supervisor){0};
    if (pipe2(errors, O_CLOEXEC) != 0) return errno;
    pid_t pid = helper_fork(&self->socket_fd);
    if (pid == 0) supervise(command, self->socket_fd, errors[WRITE_END]);
    int error = pid < 0 ? errno : 0;
    close(errors[WRITE_END]);
    if (pid > 0) {
        self->pid = pid;
        error = read_errno(errors[READ_END]);
    }
    close(errors[READ_END]);
    if (error) supervisor_free(self);
    return error;
}

/* The helper sees the same as when the program dies. */
void supervisor_kill(const supervisor *self) {
    if (self->pid) shutdown(self->socket_fd, SHUT_WR);
}

/* If the helper was killed it has sent no status, and its own stands for the command's. */
bool supervisor_poll(supervisor *self, int *status) {
    if (waitpid(self->pid, status, WNOHANG) != self->pid) return false;
    (void)recv(self->socket_fd, status, sizeof *status, MSG_DONTWAIT);
    close(self->socket_fd);
    self->pid = 0;
    return true;
}

void supervisor_free(supervisor *self) {
    if (!self->pid) return;
    supervisor_kill(self);
    await_child(self->pid);
    close(self->socket_fd);
    self->pid = 0;
}
