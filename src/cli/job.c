#include "cli/job.h"

#include "program/report.h"
#include "program/units.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { READ_BYTES = 64 * 1024, READ_END = 0, WRITE_END = 1 };

static bool is_executable(const char *path) {
    struct stat info;
    if (stat(path, &info) != 0) return false;
    errno = EACCES;
    return S_ISREG(info.st_mode) && access(path, X_OK) == 0;
}

bsk_err job_check_command(const char *name) {
    if (strchr(name, '/'))
        return is_executable(name) ? BSK_OK : fail_errno("cannot run '%s'", name);
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : "/bin:/usr/bin";; at++) {
        char path[PATH_MAX];
        int length = (int)strcspn(at, ":");
        snprintf(path, sizeof path, "%.*s%s/%s", length, at, length ? "" : ".", name);
        if (is_executable(path)) return BSK_OK;
        at += length;
        if (!*at) return bsk_fail(BSK_ENOTFOUND, "cannot run '%s': command not found", name);
    }
}

static void close_end(int *fd) {
    if (*fd >= 0) close(*fd);
    *fd = -1;
}

/* Returns an errno value. The command must not inherit the signals that we ignore. */
static int spawn(pid_t *pid, char **argv, int input_fd, int output_fd) {
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t ignored;
    sigemptyset(&ignored);
    sigaddset(&ignored, SIGPIPE);
    sigaddset(&ignored, SIGXFSZ);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigdefault(&attributes, &ignored);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);
    posix_spawn_file_actions_init(&actions);
    int error = posix_spawn_file_actions_adddup2(&actions, input_fd, STDIN_FILENO);
    if (!error && output_fd >= 0)
        error = posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    if (!error) error = posix_spawnp(pid, argv[0], &actions, &attributes, argv, environ);
    posix_spawn_file_actions_destroy(&actions);
    posix_spawnattr_destroy(&attributes);
    return error;
}

/* Only our end is non-blocking. */
static int open_pipe(int ends[2], int ours) {
    return pipe2(ends, O_CLOEXEC) == 0 && fcntl(ends[ours], F_SETFL, O_NONBLOCK) == 0 ? 0 : errno;
}

bsk_err job_start(job *self, char **argv, bsk_bytes input, size_t max_output) {
    int in[2] = {-1, -1};
    int out[2] = {-1, -1};
    pid_t pid = 0;
    int error = open_pipe(in, WRITE_END);
    if (!error && max_output) error = open_pipe(out, READ_END);
    if (!error) error = spawn(&pid, argv, in[READ_END], out[WRITE_END]);
    close_end(&in[READ_END]);
    close_end(&out[WRITE_END]);
    *self = (job){.pid = error ? 0 : pid,
                  .input_fd = in[WRITE_END],
                  .output_fd = out[READ_END],
                  .input = input,
                  .max_output = max_output};
    if (!error) return BSK_OK;
    job_free(self);
    errno = error;
    return fail_errno("cannot run '%s'", argv[0]);
}

void job_watch(const job *self, struct pollfd fds[JOB_FDS]) {
    fds[0] = (struct pollfd){.fd = self->input_fd, .events = POLLOUT};
    fds[1] = (struct pollfd){.fd = self->output_fd, .events = POLLIN};
}

/* A command need not read its input, so a broken pipe is no failure. */
static void feed(job *self) {
    while (self->input_fd >= 0 && self->input.size) {
        ssize_t sent = write(self->input_fd, self->input.data, self->input.size);
        if (sent < 0 && (errno == EAGAIN || errno == EINTR)) return;
        if (sent < 0) break;
        self->input.data = (const char *)self->input.data + sent;
        self->input.size -= (size_t)sent;
    }
    close_end(&self->input_fd);
}

/* Closing the pipe after a failure ends a command that would write for ever. */
static void collect(job *self) {
    bsk_buffer *output = &self->output;
    while (self->output_fd >= 0) {
        uint8_t *room = bsk_buffer_reserve(output, NULL, READ_BYTES);
        ssize_t got = room ? read(self->output_fd, room, READ_BYTES) : -1;
        if (got < 0 && errno == EINTR) continue;
        if (got < 0 && errno == EAGAIN) return;
        if (got > 0) output->size += (size_t)got;
        if (got < 0)
            snprintf(self->failure, sizeof self->failure, "cannot read the output: %s",
                     strerror(errno));
        if (output->size > self->max_output)
            snprintf(self->failure, sizeof self->failure,
                     "the output is too large: the limit is %s", print_size(self->max_output).text);
        if (got == 0 || *self->failure) close_end(&self->output_fd);
    }
}

static void note_end(job *self, int status) {
    if (*self->failure) return;
    self->killed = WIFSIGNALED(status);
    if (self->killed)
        snprintf(self->failure, sizeof self->failure, "signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status))
        snprintf(self->failure, sizeof self->failure, "exit %d", WEXITSTATUS(status));
}

/* The command's exit is the end, though a child that it left behind may hold the pipe open. */
bool job_advance(job *self) {
    int status = 0;
    bool ended = waitpid(self->pid, &status, WNOHANG) == self->pid;
    feed(self);
    collect(self);
    if (!ended) return false;
    self->pid = 0;
    note_end(self, status);
    return true;
}

void job_free(job *self) {
    if (self->pid > 0) {
        kill(self->pid, SIGKILL);
        while (waitpid(self->pid, NULL, 0) < 0 && errno == EINTR) continue;
    }
    close_end(&self->input_fd);
    close_end(&self->output_fd);
    bsk_buffer_free(&self->output, NULL);
}
