#include "cli/group_signal.h"

#include "cli/helper.h"
#include "program/report.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <unistd.h>

enum { ANSWER_MS = 5000 }; /* in case somebody has stopped the helper */

/* A helper's signals are blocked, so each one that came is still pending. */
static _Noreturn void answer_questions(void) {
    bool came;
    while (read(HELPER_SOCKET, &came, sizeof came) > 0) {
        sigset_t pending;
        sigpending(&pending);
        came = sigismember(&pending, SIGTERM) || sigismember(&pending, SIGINT);
        if (write(HELPER_SOCKET, &came, sizeof came) < 0) break;
    }
    _exit(0);
}

bsk_err group_signal_watch(group_signal *self, char **words) {
    pid_t pid = helper_fork(&self->socket_fd);
    if (pid < 0) return fail_errno("cannot start a process");
    if (pid == 0) {
        helper_detach(self->socket_fd, "signal-watcher", words);
        answer_questions();
    }
    self->pid = pid;
    return BSK_OK;
}

bool group_signal_came(const group_signal *self) {
    bool came = false;
    if (write(self->socket_fd, &came, sizeof came) < 0) return false;
    struct pollfd answer = {.fd = self->socket_fd, .events = POLLIN};
    while (poll(&answer, 1, ANSWER_MS) < 0 && errno == EINTR) continue;
    return answer.revents && read(self->socket_fd, &came, sizeof came) > 0 && came;
}

void group_signal_free(group_signal *self) {
    if (!self->pid) return;
    kill(self->pid, SIGKILL);
    await_child(self->pid);
    close(self->socket_fd);
}
