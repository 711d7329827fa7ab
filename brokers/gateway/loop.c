#include "loop.h"

#include "program/report.h"
#include "program/signals.h"

#include <sys/epoll.h>
#include <time.h>

/* Times are rounded up to this, so that thousands of timed tasks are searched seldom. */
enum { RESOLUTION_MS = 10, EVENTS_AT_ONCE = 256 };

static bsk_list ready, timed; /* of tasks */
static size_t ready_count;
static int64_t now_ms, earliest_ms = BSK_FOREVER;
static int epoll_fd = -1;

static void read_clock(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    now_ms = now.tv_sec * INT64_C(1000) + now.tv_nsec / 1000000;
}

bsk_err loop_open(void) {
    read_clock();
    epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    return epoll_fd < 0 ? fail_errno("cannot wait for sockets") : BSK_OK;
}

int64_t loop_now_ms(void) {
    return now_ms;
}

int64_t loop_later(int64_t start_ms, int64_t ms) {
    return ms < 0 ? start_ms : ms > BSK_FOREVER / 2 ? BSK_FOREVER : start_ms + ms;
}

bsk_err task_watch(task *self, int fd, bool writable_too) {
    struct epoll_event event = {EPOLLET | EPOLLIN | (writable_too ? EPOLLOUT : 0), {.ptr = self}};
    if (epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event)) return fail_errno("cannot watch a socket");
    task_wake(self);
    return BSK_OK;
}

void task_unwatch(int fd) {
    (void)epoll_ctl(epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

void task_wake(task *self) {
    if (self->is_ready) return;
    self->is_ready = true;
    bsk_list_append(&ready, &self->ready);
    ready_count++;
}

void task_wake_by(task *self, int64_t due_ms) {
    if (due_ms == BSK_FOREVER) return;
    due_ms = (due_ms + RESOLUTION_MS - 1) / RESOLUTION_MS * RESOLUTION_MS;
    if (self->is_timed && self->due_ms <= due_ms) return;
    if (!self->is_timed) bsk_list_append(&timed, &self->timed);
    self->is_timed = true;
    self->due_ms = due_ms;
    if (due_ms < earliest_ms) earliest_ms = due_ms;
}

static void leave_ready(task *self) {
    bsk_list_remove(&ready, &self->ready);
    self->is_ready = false;
    ready_count--;
}

static void leave_timed(task *self) {
    bsk_list_remove(&timed, &self->timed);
    self->is_timed = false;
}

void task_cancel(task *self) {
    if (self->is_ready) leave_ready(self);
    if (self->is_timed) leave_timed(self);
}

static void wake_those_due(void) {
    earliest_ms = BSK_FOREVER;
    BSK_FOR_EACH (task, each, &timed, timed) {
        if (each->due_ms <= now_ms) {
            leave_timed(each);
            task_wake(each);
        } else if (each->due_ms < earliest_ms) {
            earliest_ms = each->due_ms;
        }
    }
}

void loop_run_once(int64_t until_ms) {
    if (earliest_ms < until_ms) until_ms = earliest_ms;
    struct pollfd fds[] = {{0}, {.fd = epoll_fd, .events = POLLIN}};
    if (!ready_count) signals_poll(fds, 2, until_ms - now_ms);
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(epoll_fd, events, EVENTS_AT_ONCE, 0);
    for (int i = 0; i < count; i++) task_wake(events[i].data.ptr);
    read_clock();
    if (earliest_ms <= now_ms) wake_those_due();
    for (size_t runs = ready_count; runs > 0 && ready_count > 0; runs--) {
        task *next = BSK_OWNER(ready.first, task, ready);
        leave_ready(next);
        next->run(next->owner);
    }
}
