#include "actor/sched/poller.h"

#include "base/buffer.h"
#include <busker/timer.h>
#include <errno.h>
#include <limits.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { EVENTS_AT_ONCE = 32 };

typedef struct bsk_poller {
    /* bsk_poll sleeps on an outer set, which holds `epoll` and `wakeup`. So a thread can claim the
     * descriptors from it, and give them back, without waking it. */
    int epoll, outer_epoll, wakeup, claimant_wakeup;
    atomic_bool claimed;
    pthread_mutex_t lock;
    bsk_heap timers;
    _Atomic int64_t next_due_ns; /* the heap's top, so that a poll need not lock to see it */
    int64_t waits_until_ns;      /* 0 unless a thread is waiting in bsk_poll */
    /* Events by descriptor. epoll is given only the number, because what it reports may arrive
     * after the event has been freed. */
    bsk_buffer watchers;
    atomic_uint watcher_count;

    pthread_t thread;
    bool has_thread;
    atomic_bool closing;
} bsk_poller;

static int set_interest(int epoll, int operation, int fd, uint32_t events) {
    return epoll_ctl(epoll, operation, fd, &(struct epoll_event){.events = events, .data.fd = fd});
}

bsk_err bsk_poller_open(bsk_runtime *rt) {
    bsk_poller *poller = rt->poller = bsk_alloc(&rt->mem, sizeof *poller);
    if (!poller) return bsk_no_memory();
    *poller = (bsk_poller){
        .outer_epoll = -1, .wakeup = -1, .claimant_wakeup = -1, .next_due_ns = BSK_NEVER};
    bsk_mutex_init(&poller->lock);
    if ((poller->epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (poller->outer_epoll = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (poller->wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        (poller->claimant_wakeup = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        set_interest(poller->epoll, EPOLL_CTL_ADD, poller->claimant_wakeup, EPOLLIN) ||
        set_interest(poller->outer_epoll, EPOLL_CTL_ADD, poller->epoll, EPOLLIN) ||
        set_interest(poller->outer_epoll, EPOLL_CTL_ADD, poller->wakeup, EPOLLIN))
        return bsk_system_failure("cannot make the poller", errno);
    return BSK_OK;
}

static void *poll_until_closed(void *argument) {
    bsk_runtime *rt = argument;
    while (!atomic_load(&rt->poller->closing)) bsk_poll(rt, BSK_NEVER);
    return NULL;
}

bsk_err bsk_poller_start_thread(bsk_runtime *rt) {
    bsk_err err = bsk_thread_start(&rt->poller->thread, "bsk-poller", poll_until_closed, rt);
    rt->poller->has_thread = !err;
    return err;
}

void bsk_poller_close(bsk_runtime *rt) {
    bsk_poller *poller = rt->poller;
    if (!poller) return;
    if (poller->has_thread) {
        atomic_store(&poller->closing, true);
        bsk_poll_interrupt(rt);
        pthread_join(poller->thread, NULL);
    }
    const int fds[] = {poller->epoll, poller->outer_epoll, poller->wakeup, poller->claimant_wakeup};
    for (size_t i = 0; i < sizeof fds / sizeof *fds; i++)
        if (fds[i] >= 0) close(fds[i]);
    bsk_buffer_free(&poller->watchers, &rt->mem);
    bsk_free(&rt->mem, poller);
}

void bsk_poll_interrupt(bsk_runtime *rt) {
    eventfd_write(rt->poller->wakeup, 1);
}

void bsk_timer_arm(bsk_runtime *rt, bsk_actor_event *event, int64_t delay_ms) {
    bsk_poller *poller = rt->poller;
    int64_t due_ns = bsk_later(bsk_clock_ns(rt), delay_ms, BSK_MS_NS);
    pthread_mutex_lock(&poller->lock);
    bsk_heap_add(&poller->timers, &event->due, due_ns);
    BSK_POKE(&poller->next_due_ns, bsk_heap_next(&poller->timers));
    bool overslept = poller->waits_until_ns && due_ns < poller->waits_until_ns;
    if (overslept) poller->waits_until_ns = 0;
    pthread_mutex_unlock(&poller->lock);
    if (overslept) bsk_poll_interrupt(rt);
}

void bsk_timer_disarm(bsk_ctx *ctx, bsk_actor_event *event) {
    bsk_poller *poller = ctx->rt->poller;
    pthread_mutex_lock(&poller->lock);
    bsk_heap_remove(&poller->timers, &event->due);
    BSK_POKE(&poller->next_due_ns, bsk_heap_next(&poller->timers));
    pthread_mutex_unlock(&poller->lock);
}

/* The heap's next entry, in no order of time. */
static bsk_due *next_timer(bsk_due *due) {
    if (due->child) return due->child;
    while (due && !due->next) {
        while (due->before && due->before->child != due) due = due->before;
        due = due->before;
    }
    return due ? due->next : NULL;
}

bsk_actor_event *bsk_timer_claim(bsk_runtime *rt, bsk_pid owner, struct bsk_actor_event_key key) {
    bsk_actor_event *found = NULL;
    pthread_mutex_lock(&rt->poller->lock);
    for (bsk_due *due = rt->poller->timers.top; due && !found; due = next_timer(due)) {
        bsk_actor_event *each = BSK_CONTAINER(due, bsk_actor_event, due);
        if (bsk_pid_equal(each->owner, owner) && each->key.kind == key.kind &&
            bsk_pid_equal(each->key.subject, key.subject))
            found = each;
    }
    if (found && !bsk_actor_event_claim(found)) found = NULL;
    pthread_mutex_unlock(&rt->poller->lock);
    return found;
}

static void fire_timers(bsk_runtime *rt, int64_t now_ns) {
    bsk_poller *poller = rt->poller;
    for (bsk_due *due; (due = bsk_heap_pop(&poller->timers, now_ns));) {
        bsk_actor_event *event = BSK_CONTAINER(due, bsk_actor_event, due);
        if (event->period_ns) { /* on the same beat, skipping the ticks that were missed */
            int64_t periods = (now_ns - due->at) / event->period_ns + 1;
            bsk_heap_add(&poller->timers, due, bsk_later(due->at, periods, event->period_ns));
        }
        if (event->kind->expire) event->kind->expire(rt, event);
        else bsk_actor_event_signal(rt, event);
    }
    BSK_POKE(&poller->next_due_ns, bsk_heap_next(&poller->timers));
}

static bsk_actor_event **watcher_of(bsk_poller *poller, int fd) {
    size_t offset = (size_t)fd * sizeof(bsk_actor_event *);
    return offset < poller->watchers.size ? (void *)(poller->watchers.data + offset) : NULL;
}

static bsk_err add_watcher(bsk_runtime *rt, bsk_actor_event *event, int fd,
                           struct epoll_event *polled) {
    bsk_poller *poller = rt->poller;
    if (epoll_ctl(poller->epoll, EPOLL_CTL_ADD, fd, polled))
        return errno == EEXIST ? bsk_fail(BSK_EEXISTS, "descriptor %d is already watched", fd)
                               : bsk_system_failure("cannot watch the descriptor", errno);
    bsk_actor_event *none = NULL;
    while (!watcher_of(poller, fd)) {
        if (bsk_buffer_append(&poller->watchers, &rt->mem, (bsk_bytes){&none, sizeof(void *)})) {
            epoll_ctl(poller->epoll, EPOLL_CTL_DEL, fd, NULL);
            return BSK_ENOMEM;
        }
    }
    *watcher_of(poller, fd) = event;
    event->source = poller;
    atomic_fetch_add(&poller->watcher_count, 1);
    return BSK_OK;
}

bsk_err bsk_descriptor_arm(bsk_runtime *rt, bsk_actor_event *event, int fd, unsigned events) {
    bsk_poller *poller = rt->poller;
    struct epoll_event polled = {.events = EPOLLONESHOT, .data.fd = fd};
    if (events & BSK_READABLE) polled.events |= EPOLLIN;
    if (events & BSK_WRITABLE) polled.events |= EPOLLOUT;
    if (event->source) { /* only its owner changes this */
        bool armed = epoll_ctl(poller->epoll, EPOLL_CTL_MOD, fd, &polled) == 0;
        return armed ? BSK_OK : bsk_system_failure("a watched descriptor was closed", errno);
    }
    pthread_mutex_lock(&poller->lock);
    bsk_err err = add_watcher(rt, event, fd, &polled);
    pthread_mutex_unlock(&poller->lock);
    return err;
}

void bsk_descriptor_disarm(bsk_runtime *rt, bsk_actor_event *event, int fd) {
    bsk_poller *poller = rt->poller;
    if (!event->source) return;
    pthread_mutex_lock(&poller->lock);
    if (*watcher_of(poller, fd) == event) { /* unless it was closed, and its number taken again */
        *watcher_of(poller, fd) = NULL;
        epoll_ctl(poller->epoll, EPOLL_CTL_DEL, fd, NULL);
    }
    atomic_fetch_sub(&poller->watcher_count, 1);
    pthread_mutex_unlock(&poller->lock);
}

static int to_timeout_ms(int64_t ns) {
    return ns <= 0 ? 0 : (int)BSK_MIN((ns - 1) / BSK_MS_NS + 1, INT_MAX);
}

/* Announces the wait, so that an earlier timer can cut it short, and gives its length. */
static int begin_wait(bsk_poller *poller, int64_t now_ns, int64_t deadline_ns) {
    pthread_mutex_lock(&poller->lock);
    int64_t until_ns = BSK_MIN(deadline_ns, bsk_heap_next(&poller->timers));
    poller->waits_until_ns = until_ns;
    pthread_mutex_unlock(&poller->lock);
    return until_ns == BSK_NEVER ? -1 : to_timeout_ms(until_ns - now_ns);
}

static void sleep_until(bsk_poller *poller, int64_t now_ns, int64_t deadline_ns) {
    struct epoll_event events[2];
    int count = epoll_wait(poller->outer_epoll, events, 2, begin_wait(poller, now_ns, deadline_ns));
    for (int i = 0; i < count; i++)
        if (events[i].data.fd == poller->wakeup) eventfd_read(poller->wakeup, &(eventfd_t){0});
    pthread_mutex_lock(&poller->lock);
    poller->waits_until_ns = 0;
    pthread_mutex_unlock(&poller->lock);
}

void bsk_descriptors_poll(bsk_runtime *rt, int64_t ns) {
    bsk_poller *poller = rt->poller;
    struct epoll_event events[EVENTS_AT_ONCE];
    if (!ns && !BSK_PEEK(&poller->watcher_count)) return;
    int count = epoll_wait(poller->epoll, events, EVENTS_AT_ONCE, to_timeout_ms(ns));
    if (count <= 0) return;
    pthread_mutex_lock(&poller->lock);
    for (int i = 0; i < count; i++) {
        bsk_actor_event **watcher = watcher_of(poller, events[i].data.fd);
        if (watcher && *watcher) bsk_actor_event_signal(rt, *watcher);
    }
    pthread_mutex_unlock(&poller->lock);
}

int64_t bsk_poll(bsk_runtime *rt, int64_t deadline_ns) {
    bsk_poller *poller = rt->poller;
    int64_t now_ns = bsk_clock_ns(rt);
    bool sleeps = deadline_ns > now_ns;
    if (sleeps) {
        sleep_until(poller, now_ns, deadline_ns);
        now_ns = bsk_clock_ns(rt);
    }
    bool timer_due = now_ns >= BSK_PEEK(&poller->next_due_ns);
    /* The claimant may be held up, in a signal handler say, and a link must not seem silent. */
    if (sleeps || timer_due || !BSK_PEEK(&poller->claimed)) bsk_descriptors_poll(rt, 0);
    if (timer_due) {
        pthread_mutex_lock(&poller->lock);
        fire_timers(rt, now_ns);
        pthread_mutex_unlock(&poller->lock);
    }
    return BSK_PEEK(&poller->next_due_ns);
}

bool bsk_descriptors_claim(bsk_runtime *rt) {
    bsk_poller *poller = rt->poller;
    if (!BSK_PEEK(&poller->watcher_count) || atomic_exchange(&poller->claimed, true)) return false;
    set_interest(poller->outer_epoll, EPOLL_CTL_MOD, poller->epoll, 0);
    return true;
}

void bsk_descriptors_release(bsk_runtime *rt) {
    set_interest(rt->poller->outer_epoll, EPOLL_CTL_MOD, rt->poller->epoll, EPOLLIN);
    atomic_store(&rt->poller->claimed, false);
}

void bsk_descriptors_interrupt(bsk_runtime *rt) {
    eventfd_write(rt->poller->claimant_wakeup, 1);
}

void bsk_descriptors_clear_interrupt(bsk_runtime *rt) {
    eventfd_read(rt->poller->claimant_wakeup, &(eventfd_t){0});
}
