#include "actor/sched/blocking_pool.h"

#include "actor/sched/inline.h"
#include "base/clock.h"
#include <time.h>

/* `blocking_threads` limits the pools up to BSK_POOL_STORE_READS. It may be as low as 1, which
 * would put a lease behind a commit. */
enum { FIXED_LIMIT = 16 };

/* A pool's first few threads do most of its work. Extra threads come when work is held up. Each
 * thread slowly fills a stack and a cache of malloc's, which only its end frees. So an extra thread
 * ends when the pool could have done with one fewer for KEEP_NS. A thread's own idle time would not
 * show that, because threads take tasks in turn. */
enum { EAGER_THREADS = 3 };
#define KEEP_NS (10 * BSK_SECOND_NS)

typedef struct {
    pthread_t thread;
    int64_t keep_until_ns; /* in slots[i]: until when the pool keeps i + 1 threads, whichever */
} slot;

struct bsk_blocking_pool {
    bsk_runtime *rt;
    bsk_cond_lock lock;
    pthread_cond_t has_work;
    /* In the writers' pool, one idle thread waits on the lock itself, and so confirms the write
     * that it has just made and reads the next from the sockets. */
    bool runs_inline, has_inline_waiter;
    bsk_task_queue tasks;
    bool closing;
    uint32_t limit, thread_count, working;
    uint32_t in_external_wait; /* of those working; the limit does not count them */
    slot *slots;
    pthread_t retired; /* the last extra thread to end; the next one joins it */
    bool has_retired;
};

static _Thread_local bsk_blocking_pool *own_pool;

bsk_err bsk_blocking_pools_open(bsk_runtime *rt) {
    rt->blocking_pools = bsk_zalloc(&rt->mem, BSK_POOL_KINDS * sizeof(bsk_blocking_pool));
    if (!rt->blocking_pools) return bsk_no_memory();
    for (int kind = 0; kind < BSK_POOL_KINDS; kind++) {
        bsk_blocking_pool *pool = &rt->blocking_pools[kind];
        pool->rt = rt;
        pool->limit = kind <= BSK_POOL_STORE_READS ? rt->options.blocking_threads : FIXED_LIMIT;
        bsk_cond_lock_init(&pool->lock);
        pool->runs_inline = kind == BSK_POOL_STORE_WRITES;
        pool->lock.awaits_links = pool->lock.awaits_round_trips = pool->runs_inline;
        bsk_condition_init(&pool->has_work);
    }
    return BSK_OK;
}

static void grow_if_needed(bsk_blocking_pool *pool);

static bool is_below_limit(const bsk_blocking_pool *pool) {
    return pool->working - pool->in_external_wait < pool->limit;
}

/* An extra thread first gives the others a moment to clear the queue. Meanwhile it counts as the
 * spare, and no more are started. */
static void hold_back(bsk_blocking_pool *pool) {
    enum { PAUSE_NS = 20000000 };
    bsk_cond_release(&pool->lock);
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    bsk_cond_acquire(&pool->lock);
}

static void keep_threads(bsk_blocking_pool *pool, uint32_t count) {
    if (count > EAGER_THREADS) pool->slots[count - 1].keep_until_ns = bsk_real_ns() + KEEP_NS;
}

/* Returns false if the thread is to end instead. The inline waiter stays, even if it is extra. */
static bool await_task(bsk_blocking_pool *pool, bool is_extra) {
    if (pool->runs_inline && !pool->has_inline_waiter) {
        pool->has_inline_waiter = true;
        bsk_cond_wait(&pool->lock, &(bsk_wait){.rt = pool->rt, .timeout_ms = BSK_FOREVER});
        pool->has_inline_waiter = false;
    } else if (is_extra) {
        int64_t left_ns = pool->slots[pool->thread_count - 1].keep_until_ns - bsk_real_ns();
        if (left_ns <= 0) return false;
        bsk_condition_wait_ns(&pool->has_work, &pool->lock.mutex, left_ns);
    } else {
        pthread_cond_wait(&pool->has_work, &pool->lock.mutex);
    }
    return true;
}

/* With the lock held, which it releases. The pool must not be closing. */
static void retire(bsk_blocking_pool *pool) {
    uint32_t index = 0;
    while (!pthread_equal(pool->slots[index].thread, pthread_self())) index++;
    pool->slots[index].thread = pool->slots[--pool->thread_count].thread;
    pthread_t previous = pool->retired;
    bool has_previous = pool->has_retired;
    pool->retired = pthread_self();
    pool->has_retired = true;
    bsk_cond_release(&pool->lock);
    if (has_previous) pthread_join(previous, NULL);
}

/* With the lock held, which it releases meanwhile. */
static void run_task(bsk_blocking_pool *pool, bsk_task *task) {
    bsk_inline_queue woken = {0};
    pool->working++;
    grow_if_needed(pool);
    bsk_cond_release(&pool->lock);
    if (pool->runs_inline) bsk_inline_collect(&woken, pool->rt);
    bool more = bsk_run_task(task);
    bsk_inline_stop_collecting();
    bsk_cond_acquire(&pool->lock);
    keep_threads(pool, pool->working--);
    if (more) bsk_task_queue_add(&pool->tasks, task);
    if (pool->tasks.first || pool->has_inline_waiter) bsk_inline_hand_over(&woken);
    else pool->lock.woken = woken; /* for await_task */
}

static void *serve(void *argument) {
    bsk_blocking_pool *pool = argument;
    bsk_thread_state thread_state = {.rt = pool->rt};
    own_pool = pool;
    bsk_cond_acquire(&pool->lock);
    bool is_extra = pool->thread_count > EAGER_THREADS;
    /* Extra threads share one cache of blocks, since no trim can reach a thread's own. */
    if (is_extra) hold_back(pool);
    else bsk_this_thread.thread_state = &thread_state;
    while (!pool->closing) {
        bsk_task *task = is_below_limit(pool) ? bsk_task_queue_take(&pool->tasks) : NULL;
        if (task) run_task(pool, task);
        else if (!await_task(pool, is_extra)) break;
    }
    if (pool->closing) bsk_cond_release(&pool->lock);
    else retire(pool);
    bsk_this_thread.thread_state = NULL;
    return NULL;
}

static bsk_err add_thread(bsk_blocking_pool *pool) {
    if (pool->thread_count % pool->limit == 0) {
        size_t size = (pool->thread_count + pool->limit) * sizeof(slot);
        slot *longer = bsk_resize(&pool->rt->mem, pool->slots, size);
        if (!longer) return bsk_no_memory();
        pool->slots = longer;
    }
    pthread_t *thread = &pool->slots[pool->thread_count].thread;
    bsk_err err = bsk_thread_start(thread, "bsk-blocking", serve, pool);
    if (!err) keep_threads(pool, ++pool->thread_count);
    return err;
}

/* One spare thread is enough, since it starts the next when it takes a task. So a burst of short
 * tasks does not leave a thread behind for each. */
static void grow_if_needed(bsk_blocking_pool *pool) {
    if (pool->tasks.count && pool->working == pool->thread_count && is_below_limit(pool))
        add_thread(pool); /* if the system refuses, the task waits for a thread that exists */
}

bsk_err bsk_blocking_pool_prepare(bsk_runtime *rt, bsk_pool_kind kind) {
    bsk_blocking_pool *pool = &rt->blocking_pools[kind];
    bsk_cond_acquire(&pool->lock);
    bsk_err err = pool->thread_count ? BSK_OK : add_thread(pool);
    bsk_cond_release(&pool->lock);
    return err;
}

void bsk_blocking_pool_add(bsk_runtime *rt, bsk_pool_kind kind, bsk_task *task) {
    bsk_blocking_pool *pool = &rt->blocking_pools[kind];
    bsk_cond_acquire(&pool->lock);
    bsk_task_queue_add(&pool->tasks, task);
    grow_if_needed(pool);
    if (pool->has_inline_waiter) bsk_cond_wake(&pool->lock);
    if (pool->tasks.count > pool->has_inline_waiter) pthread_cond_signal(&pool->has_work);
    bsk_cond_release(&pool->lock);
}

void bsk_begin_external_wait(void) {
    bsk_blocking_pool *pool = own_pool;
    if (!pool) return;
    bsk_cond_acquire(&pool->lock);
    pool->in_external_wait++;
    grow_if_needed(pool);
    if (pool->tasks.count) pthread_cond_signal(&pool->has_work);
    bsk_cond_release(&pool->lock);
}

void bsk_end_external_wait(void) {
    bsk_blocking_pool *pool = own_pool;
    if (!pool) return;
    bsk_cond_acquire(&pool->lock);
    pool->in_external_wait--;
    bsk_cond_release(&pool->lock);
}

static void close_pool(bsk_blocking_pool *pool) {
    bsk_cond_acquire(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->has_work);
    bsk_cond_wake(&pool->lock);
    bsk_cond_release(&pool->lock);
    for (uint32_t i = 0; i < pool->thread_count; i++) pthread_join(pool->slots[i].thread, NULL);
    if (pool->has_retired) pthread_join(pool->retired, NULL);
    bsk_free(&pool->rt->mem, pool->slots);
}

void bsk_blocking_pools_close(bsk_runtime *rt) {
    for (int kind = 0; rt->blocking_pools && kind < BSK_POOL_KINDS; kind++)
        close_pool(&rt->blocking_pools[kind]);
    bsk_free(&rt->mem, rt->blocking_pools);
}
