#include "program/signals.h"

#include "program/report.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

static atomic_int requests;
static atomic_int wake_fd = -1;

static void on_signal(int number) {
    int saved = errno;
    if (number != SIGCHLD) requests++;
    (void)eventfd_write(wake_fd, 1);
    errno = saved;
}

bsk_err signals_catch(void) {
    static const int numbers[] = {SIGTERM, SIGINT, SIGCHLD};
    wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0) return fail_errno("cannot wait for signals");
    sigset_t caught;
    sigemptyset(&caught);
    for (size_t i = 0; i < sizeof numbers / sizeof *numbers; i++) {
        struct sigaction action = {.sa_handler = on_signal};
        if (numbers[i] == SIGCHLD) action.sa_flags = SA_RESTART | SA_NOCLDSTOP;
        sigaction(numbers[i], &action, NULL);
        sigaddset(&caught, numbers[i]);
    }
    pthread_sigmask(SIG_UNBLOCK, &caught, NULL);
    return BSK_OK;
}

int stop_requests(void) {
    return requests;
}

void signals_poll(struct pollfd *fds, size_t count, int64_t timeout_ms) {
    fds[SIGNALS_SLOT] = (struct pollfd){.fd = wake_fd, .events = POLLIN};
    for (size_t i = 0; i < count; i++) fds[i].revents = 0;
    (void)poll(fds, count, timeout_ms < 0 ? 0 : timeout_ms > INT_MAX ? INT_MAX : (int)timeout_ms);
    eventfd_t signals;
    if (fds[SIGNALS_SLOT].revents) (void)eventfd_read(wake_fd, &signals);
}
