/* Starting and shutting down. */
#include "actor/post.h"
#include "actor/remote/remote.h"
#include "actor/sched/blocking_pool.h"
#include "actor/sched/poller.h"
#include "actor/sched/workers.h"
#include "actor/slots.h"
#include "actor/system.h"
#include "base/log.h"
#include <busker/inspect.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>

enum { MOST_THREADS = 4096, LARGEST_MESSAGE = 1 << 30, MOST_DEAD_LETTERS_KEPT = 10000 };

static bsk_err fill_defaults(bsk_runtime_options *options) {
    options->workers = BSK_OR(options->workers, bsk_core_count());
    options->blocking_threads = BSK_OR(options->blocking_threads, 16);
    options->spin_us = bsk_time_or(options->spin_us, 100);
    options->slow_handler_ms = bsk_time_or(options->slow_handler_ms, 1000);
    options->mailbox = BSK_OR(options->mailbox, 65536);
    options->cycle = BSK_OR(options->cycle, 64);
    options->credit_bytes = BSK_OR(options->credit_bytes, (size_t)4 << 20);
    options->max_message_bytes = BSK_OR(options->max_message_bytes, (size_t)17 << 20);
    options->dead_letters_kept = BSK_OR(options->dead_letters_kept, 256);
    bsk_default_clock(&options->clock);
    bsk_default_random(&options->random);
    bsk_default_logger(&options->logger);
    if (options->workers > MOST_THREADS || options->blocking_threads > MOST_THREADS)
        return bsk_fail(BSK_EINVAL, "a pool has at most %d threads", MOST_THREADS);
    if (options->spin_us > 1000000)
        return bsk_fail(BSK_EINVAL, "an idle thread may spin for a second at most");
    if (options->max_message_bytes > LARGEST_MESSAGE)
        return bsk_fail(BSK_EINVAL, "max_message_bytes is at most 1 GiB");
    if (options->dead_letters_kept > MOST_DEAD_LETTERS_KEPT)
        return bsk_fail(BSK_EINVAL, "dead_letters_kept is at most %d", MOST_DEAD_LETTERS_KEPT);
    const bsk_scheduler *scheduler = options->scheduler;
    if (scheduler && (scheduler->size < sizeof *scheduler || !scheduler->schedule))
        return bsk_fail(BSK_EINVAL, "a scheduler needs its size and a schedule function");
    return BSK_OK;
}

/* By default glibc returns freed batches to the kernel and faults their pages in again, which costs
 * a busy client about a fifth of its speed. These are as high as glibc would ever raise the
 * thresholds by itself, so no allocation of the program's gets slower. */
static void keep_freed_memory(void) {
#ifdef __GLIBC__
    mallopt(M_MMAP_THRESHOLD, 32 << 20);
    mallopt(M_TRIM_THRESHOLD, BSK_KEPT_BY_MALLOC);
#endif
}

void bsk_trim_memory(bsk_runtime *rt) {
    if (rt->mem.resize || bsk_is_inherited(rt)) return;
    bsk_pool_trim(&rt->pool);
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}

static void init(bsk_runtime *rt, const bsk_runtime_options *options) {
    rt->options = *options;
    rt->mem = options->allocator;
    rt->pooled = bsk_may_pool(&rt->mem);
    rt->spin_ns = options->spin_us * 1000;
    rt->outside.rt = rt;
    if (!rt->mem.resize) keep_freed_memory();
    rt->node = options->random.next(options->random.user);
    if (!rt->node) rt->node = 1;
    rt->ask_secret = options->random.next(options->random.user);
    bsk_mutex_init(&rt->names_lock);
    bsk_mutex_init(&rt->dead_letter_lock);
    bsk_cond_lock_init(&rt->end);
}

/* Takes a half-built runtime, as long as it has no actors. */
static void destroy(bsk_runtime *rt) {
    if (rt->scheduler && rt->scheduler->detach) rt->scheduler->detach(rt->scheduler, rt);
    bsk_blocking_pools_close(rt);
    bsk_poller_close(rt);
    for (bsk_cleanup *cleanup; (cleanup = rt->cleanups);) {
        rt->cleanups = cleanup->next;
        cleanup->run(cleanup);
    }
    bsk_remote_close(rt);
    bsk_exports_free(rt);
    bsk_slots_free(rt);
    bsk_fork_guard_close(&rt->fork_guard);
    bsk_allocator mem = rt->mem;
    bsk_free(&mem, rt->kept_dead_letters);
    bsk_free(&mem, rt->own_scheduler);
    bsk_free(&mem, rt);
}

static bsk_err attach_scheduler(bsk_runtime *rt) {
    bsk_scheduler *scheduler = rt->options.scheduler;
    bsk_err err = scheduler ? BSK_OK : bsk_workers_new(rt, &rt->own_scheduler);
    if (err) return err;
    if (!scheduler) scheduler = rt->own_scheduler;
    if (scheduler->attach) err = scheduler->attach(scheduler, rt);
    if (err) return err;
    rt->scheduler = scheduler;
    return scheduler->polls ? BSK_OK : bsk_poller_start_thread(rt);
}

bsk_err bsk_start(const bsk_runtime_options *options, bsk_runtime **out) {
    *out = NULL;
    bsk_runtime_options filled;
    bsk_err err = BSK_READ_OPTIONS(&filled, options);
    if (!err) err = fill_defaults(&filled);
    if (err) return err;
    bsk_runtime *rt = bsk_zalloc(&filled.allocator, sizeof *rt);
    if (!rt) return bsk_no_memory();
    init(rt, &filled);
    err = bsk_fork_guard_open(&rt->fork_guard);
    if (!err) err = bsk_dead_letters_open(rt);
    if (!err) err = bsk_poller_open(rt);
    if (!err) err = bsk_blocking_pools_open(rt);
    if (!err) err = bsk_remote_open(rt);
    if (!err) err = attach_scheduler(rt);
    if (!err) err = bsk_system_start(rt);
    if (err) destroy(rt);
    else *out = rt;
    return err;
}

typedef struct {
    bsk_runtime *rt;
    size_t count, length;
    char names[BSK_DETAIL_MAX / 2];
} stragglers;

/* Only the actors that hold the others up: those with no children left to wait for. */
static void note_straggler(void *user, const bsk_actor_info *info) {
    stragglers *found = user;
    bsk_actor *actor = bsk_lock_actor(found->rt, info->pid.id);
    if (!actor) return;
    bool told_to_end = BSK_PEEK(&actor->mailbox.top) & BSK_CLOSED;
    bool waits = actor->children.first && (actor->awaits_children || actor == found->rt->root);
    bool spared =
        !told_to_end && (actor == found->rt->system || actor->parent == found->rt->system);
    bsk_spin_unlock(&actor->lock);
    if (waits || spared) return;
    if (found->length < sizeof found->names)
        found->length +=
            (size_t)snprintf(found->names + found->length, sizeof found->names - found->length,
                             "%s%s (%s)", found->count ? ", " : "",
                             info->name ? info->name : bsk_pid_print(info->pid).text, info->type);
    found->count++;
}

/* Work that delays the shutdown gives up by itself when it makes no progress, so the time that it
 * takes does not count. */
static bool await_end(bsk_runtime *rt, int64_t timeout_ms) {
    bsk_wait wait = {.rt = rt, .timeout_ms = timeout_ms};
    bsk_cond_acquire(&rt->end);
    while (!rt->ended && bsk_cond_wait(&rt->end, &wait))
        if (rt->root_ended && rt->shutdown_delays) wait.deadline_ns = 0;
    bool ended = rt->ended;
    bsk_cond_release(&rt->end);
    return ended;
}

bsk_err bsk_stop_all(bsk_runtime *rt, int64_t timeout_ms) {
    if (!rt || bsk_is_inherited(rt)) return BSK_OK;
    if (bsk_this_thread.running && bsk_this_thread.running->rt == rt)
        return bsk_fail(BSK_EBLOCKING, "an actor cannot wait for its own runtime: stop the root");
    bsk_err err = bsk_may_block(timeout_ms);
    if (err) return err;
    bsk_stop(rt, rt->root_pid);
    if (await_end(rt, timeout_ms)) return BSK_OK;
    stragglers found = {.rt = rt};
    bsk_list_actors(rt, note_straggler, &found);
    return bsk_fail(BSK_ETIMEOUT, "after %" PRId64 " ms, %zu still running: %s", timeout_ms,
                    found.count, found.names);
}

bsk_err bsk_shutdown(bsk_runtime *rt, int64_t timeout_ms) {
    if (!rt || bsk_is_inherited(rt)) return BSK_OK;
    bsk_err err = bsk_stop_all(rt, timeout_ms);
    if (!err) destroy(rt);
    return err;
}

void bsk_at_shutdown(bsk_runtime *rt, bsk_cleanup *cleanup) {
    pthread_mutex_lock(&rt->names_lock);
    cleanup->next = rt->cleanups;
    rt->cleanups = cleanup;
    pthread_mutex_unlock(&rt->names_lock);
}

bsk_err bsk_need_actor(const bsk_ctx *ctx, const char *call) {
    return ctx->actor ? BSK_OK : bsk_fail(BSK_EINVAL, "%s is only for handlers", call);
}

bsk_ctx *bsk_outside(bsk_runtime *rt) {
    return &rt->outside;
}

bsk_runtime *bsk_runtime_of(bsk_ctx *ctx) {
    return ctx->rt;
}

bsk_node(bsk_this_node)(bsk_ctx *from) {
    return from->rt->node;
}

bsk_pid(bsk_root)(bsk_ctx *from) {
    return from->rt->root_pid;
}

int64_t(bsk_now_ms)(bsk_ctx *from) {
    return bsk_clock_ns(from->rt) / BSK_MS_NS;
}

/* The runtime's threads block SIGPIPE, but an inline actor may log on one of the program's. */
static void write_without_sigpipe(const bsk_logger *logger, bsk_log_level level, const char *line) {
    sigset_t sigpipe, before;
    sigemptyset(&sigpipe);
    sigaddset(&sigpipe, SIGPIPE);
    pthread_sigmask(SIG_BLOCK, &sigpipe, &before);
    logger->write(logger->user, level, line);
    if (sigismember(&before, SIGPIPE)) return;
    sigtimedwait(&sigpipe, NULL, &(struct timespec){0});
    pthread_sigmask(SIG_UNBLOCK, &sigpipe, NULL);
}

void(bsk_log)(bsk_ctx *from, bsk_log_level level, const char *format, ...) {
    const bsk_logger *logger = &from->rt->options.logger;
    char text[1024], line[sizeof text];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    bsk_copy_line(line, sizeof line, bsk_text(text));
    bsk_inline_queue *paused = bsk_begin_delay();
    write_without_sigpipe(logger, level, line);
    bsk_end_delay(paused);
}
