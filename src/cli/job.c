#include "cli/job.h"

#include "cli/job_environment.h"
#include "program/report.h"
#include "program/units.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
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

static bsk_err find_command(const char *name, char path[PATH_MAX]) {
    snprintf(path, PATH_MAX, "%s", name);
    if (strchr(name, '/'))
        return is_executable(name) ? BSK_OK : fail_errno("cannot run '%s'", name);
    const char *folders = getenv("PATH");
    for (const char *at = folders ? folders : "/bin:/usr/bin";; at++) {
        int length = (int)strcspn(at, ":");
        snprintf(path, PATH_MAX, "%.*s%s/%s", length, at, length ? "" : ".", name);
        if (is_executable(path)) return BSK_OK;
        at += length;
        if (!*at) return bsk_fail(BSK_ENOTFOUND, "cannot run '%s': command not found", name);
    }
}

bsk_err job_check_command(const char *name) {
    char path[PATH_MAX];
    return find_command(name, path);
}

static void close_end(int *fd) {
    if (*fd >= 0) close(*fd);
    *fd = -1;
}

/* Only our end is non-blocking. */
static int open_pipe(int ends[2], int ours) {
    return pipe2(ends, O_CLOEXEC) == 0 && fcntl(ends[ours], F_SETFL, O_NONBLOCK) == 0 ? 0 : errno;
}

static bsk_err spawn(job *self, supervised_command command) {
    int in[2] = {-1, -1};
    int out[2] = {-1, -1};
    int error = open_pipe(in, WRITE_END);
    if (!error && self->max_output) error = open_pipe(out, READ_END);
    command.input_fd = in[READ_END];
    command.output_fd = out[WRITE_END];
    if (!error) error = supervisor_start(&self->process, &command);
    close_end(&in[READ_END]);
    close_end(&out[WRITE_END]);
    self->input_fd = in[WRITE_END];
    self->output_fd = out[READ_END];
    if (!error) return BSK_OK;
    job_free(self);
    errno = error;
    return fail_errno("cannot run '%s'", command.argv[0]);
}

bsk_err job_start(job *self, char **argv, const bsk_delivery *delivery, size_t max_output) {
    *self = (job){.input = bsk_payload(delivery), .max_output = max_output};
    char path[PATH_MAX];
    job_environment environment;
    bsk_err err = job_environment_build(&environment, delivery, argv);
    if (!err) err = find_command(argv[0], path);
    if (!err)
        err = spawn(self, (supervised_command){
                              .path = path, .argv = argv, .environment = environment.variables});
    job_environment_free(&environment);
    return err;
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

static void note_end(job *self) {
    int status = self->status;
    if (*self->failure) return;
    if (WIFSIGNALED(status) && *self->kill_reason)
        snprintf(self->failure, sizeof self->failure, "%s", self->kill_reason);
    else if (WIFSIGNALED(status))
        snprintf(self->failure, sizeof self->failure, "signal %d (%s)", WTERMSIG(status),
                 strsignal(WTERMSIG(status)));
    else if (WEXITSTATUS(status))
        snprintf(self->failure, sizeof self->failure, "exit %d", WEXITSTATUS(status));
}

/* The command's exit is the end, though a child that it left behind may hold the pipe open. */
bool job_advance(job *self) {
    bool ended = supervisor_poll(&self->process, &self->status);
    feed(self);
    collect(self);
    if (ended) note_end(self);
    return ended;
}

void job_kill(job *self, const char *reason) {
    snprintf(self->kill_reason, sizeof self->kill_reason, "%s", reason);
    supervisor_kill(&self->process);
}

void job_free(job *self) {
    supervisor_free(&self->process);
    close_end(&self->input_fd);
    close_end(&self->output_fd);
    bsk_buffer_free(&self->output, NULL);
}
