#include "program/signals.h"

#include "program/report.h"

#include <errno.h>
#include <limits.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

static atomic_int requests;
static atomic_bool reload;
static atomic_int wake_fd = -1;

static void on_signal(int number) {
    int saved = errno;
    if (number == SIGHUP) reload = true;
    else if (number != SIGCHLD) requests++;
    (void)eventfd_write(wake_fd, 1);
    errno = saved;
}

static void catch_signal(int number, int flags) {
    sigaction(number, &(struct sigaction){.sa_handler = on_signal, .sa_flags = flags}, NULL);
    sigset_t caught;
    sigemptyset(&caught);
    sigaddset(&caught, number);
    pthread_sigmask(SIG_UNBLOCK, &caught, NULL);
}

bsk_err signals_catch(void) {
    wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0) return fail_errno("cannot wait for signals");
    catch_signal(SIGTERM, 0);
    catch_signal(SIGINT, 0);
    catch_signal(SIGCHLD, SA_RESTART | SA_NOCLDSTOP);
    return BSK_OK;
}

void signals_catch_reload(void) {
    catch_signal(SIGHUP, SA_RESTART);
}

bool take_reload_request(void) {
    return atomic_exchange(&reload, false);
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
