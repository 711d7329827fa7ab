/* The API's thread: one loop over the connections, the bus's events, timers, and tasks from other
 * threads. */
#include "base/options.h"
#include "leases.h"
#include "producers.h"
#include "request.h"

#include <microhttpd.h>
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

/* How long clients have to read their last answers, once the API closes. */
enum { LAST_ANSWERS_MS = 250 };
enum { LONGEST_SLEEP_MS = 60000, HANG_UPS_AT_ONCE = 64 };
enum { HTTP_SLOT, BUS_SLOT, WAKE_SLOT, HANG_UP_SLOT, SLOT_COUNT };

void api_timer_set(api_server *self, api_timer *timer, int64_t after_ms) {
    bsk_heap_remove(&self->timers, &timer->due);
    if (after_ms != BSK_FOREVER)
        bsk_heap_add(&self->timers, &timer->due, bsk_later(self->now_ms, after_ms, 1));
}

static void fire_timers(api_server *self) {
    for (bsk_due *due; (due = bsk_heap_pop(&self->timers, self->now_ms));) {
        api_timer *timer = BSK_CONTAINER(due, api_timer, due);
        timer->fire(timer);
    }
}

void api_post(api_server *self, api_task *task) {
    pthread_mutex_lock(&self->lock);
    bsk_list_append(&self->tasks, &task->item);
    pthread_mutex_unlock(&self->lock);
    eventfd_write(self->wake_fd, 1);
}

void api_run_tasks(api_server *self) {
    pthread_mutex_lock(&self->lock);
    bsk_list tasks = self->tasks;
    self->tasks = (bsk_list){0};
    pthread_mutex_unlock(&self->lock);
    BSK_FOR_EACH (api_task, task, &tasks, item) task->run(task);
}

bsk_err api_spawn(api_server *self, bsk_state state, bool blocking) {
    bsk_err err = bsk_spawn(
        self->broker.rt, state, BSK_NO_MSG,
        BSK_OPTIONS(bsk_spawn_options, .blocking = blocking, .reach = BSK_REACH_NONE), NULL);
    self->awaited_tasks += !err;
    return err;
}

static void end_what_is_revoked(api_server *self) {
    BSK_FOR_EACH (api_request, request, &self->requests, item)
        if (request->consumes && api_check_consume(self, &request->caller, request->consumes))
            api_give_up(request, BSK_EDENIED);
    leases_end_revoked(self);
}

static void enter_phase(api_server *self, api_phase phase) {
    pthread_mutex_lock(&self->lock);
    self->phase = phase;
    pthread_cond_signal(&self->phase_changed);
    pthread_mutex_unlock(&self->lock);
    BSK_FOR_EACH (api_request, request, &self->requests, item)
        if (phase == API_CLOSING || request->consumes)
            api_give_up(request, bsk_fail(BSK_ECLOSED, API_STOPPING));
    leases_wind_down(self);
}

static void on_wake(api_server *self) {
    eventfd_read(self->wake_fd, &(eventfd_t){0});
    pthread_mutex_lock(&self->lock);
    api_phase phase = self->wanted_phase;
    bool tokens_changed = self->tokens_changed;
    self->tokens_changed = false;
    pthread_mutex_unlock(&self->lock);
    if (tokens_changed) end_what_is_revoked(self);
    if (phase > self->phase) enter_phase(self, phase);
    api_run_tasks(self);
}

static void on_hang_ups(api_server *self) {
    struct epoll_event events[HANG_UPS_AT_ONCE];
    for (int count; (count = epoll_wait(self->hang_up_fd, events, HANG_UPS_AT_ONCE, 0)) > 0;)
        for (int i = 0; i < count; i++) api_client_left(events[i].data.ptr);
}

static void on_bus_events(api_server *self) {
    for (const bsk_bus_event *event; !bsk_bus_next_event(self->bus, &event);) {
        api_watcher *watcher = event->user;
        watcher->on_event(watcher, event);
    }
}

static int sleep_ms(api_server *self, int64_t most_ms) {
    MHD_UNSIGNED_LONG_LONG http_ms;
    if (MHD_get_timeout(self->daemon, &http_ms) == MHD_YES && http_ms < (uint64_t)most_ms)
        most_ms = (int64_t)http_ms;
    int64_t due_ms = bsk_heap_next(&self->timers);
    return (int)BSK_MAX(BSK_MIN(most_ms, due_ms - self->now_ms), 0);
}

/* Hang-ups come before the bus's events, so that no job is taken for a client that has left. */
static void run_once(api_server *self, struct pollfd *fds, int64_t most_ms) {
    if (poll(fds, SLOT_COUNT, sleep_ms(self, most_ms)) < 0) return;
    self->now_ms = bsk_now_ms(self->broker.rt);
    if (fds[HANG_UP_SLOT].revents) on_hang_ups(self);
    if (fds[BUS_SLOT].revents) on_bus_events(self);
    if (fds[WAKE_SLOT].revents) on_wake(self);
    fire_timers(self);
    MHD_run(self->daemon);
}

void *api_loop(void *server) {
    api_server *self = server;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    struct pollfd fds[SLOT_COUNT] = {
        [HTTP_SLOT].fd = MHD_get_daemon_info(self->daemon, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd,
        [WAKE_SLOT].fd = self->wake_fd,
        [HANG_UP_SLOT].fd = self->hang_up_fd};
    bsk_bus_fd(self->bus, &fds[BUS_SLOT].fd);
    for (int i = 0; i < SLOT_COUNT; i++) fds[i].events = POLLIN;
    self->now_ms = bsk_now_ms(self->broker.rt);
    while (self->phase != API_CLOSING) run_once(self, fds, LONGEST_SLEEP_MS);
    int64_t end_ms = self->now_ms + LAST_ANSWERS_MS;
    while (self->requests.first && self->now_ms < end_ms)
        run_once(self, fds, end_ms - self->now_ms);
    MHD_stop_daemon(self->daemon);
    self->daemon = NULL;
    producers_close(self);
    while (self->awaited_tasks && poll(&fds[WAKE_SLOT], 1, -1)) on_wake(self);
    return NULL;
}
