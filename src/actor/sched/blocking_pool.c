#include "actor/sched/blocking_pool.h"

#include "actor/core.h"
#include "actor/sched/task_queue.h"
#include <time.h>

/* `blocking_threads` limits the pools up to BSK_POOL_STORE_READS. It may be as low as 1, which
 * would put a lease behind a commit. */
enum { FIXED_LIMIT = 16 };

struct bsk_blocking_pool {
    bsk_runtime *rt;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    bsk_task_queue tasks;
    bool closing;
    uint32_t limit, thread_count, working;
    pthread_t *threads; /* made with the first */
};

bsk_err bsk_blocking_pools_open(bsk_runtime *rt) {
    rt->blocking_pools = bsk_zalloc(&rt->mem, BSK_POOL_KINDS * sizeof(bsk_blocking_pool));
    if (!rt->blocking_pools) return bsk_no_memory();
    for (int kind = 0; kind < BSK_POOL_KINDS; kind++) {
        bsk_blocking_pool *pool = &rt->blocking_pools[kind];
        pool->rt = rt;
        pool->limit = kind <= BSK_POOL_STORE_READS ? rt->options.blocking_threads : FIXED_LIMIT;
        bsk_mutex_init(&pool->lock);
        bsk_condition_init(&pool->has_work);
    }
    return BSK_OK;
}

static void grow_if_needed(bsk_blocking_pool *pool);

/* A thread that has worked keeps memory for good, so beyond the first few a new one gives the
 * others a moment to clear the queue. Meanwhile it counts as the spare, and no more are started. */
static void hold_back(bsk_blocking_pool *pool) {
    enum { EAGER_THREADS = 3, PAUSE_NS = 20000000 };
    if (pool->thread_count <= EAGER_THREADS) return;
    pthread_mutex_unlock(&pool->lock);
    nanosleep(&(struct timespec){.tv_nsec = PAUSE_NS}, NULL);
    pthread_mutex_lock(&pool->lock);
}

static void *serve(void *argument) {
    bsk_blocking_pool *pool = argument;
    bsk_thread_state thread_state = {.rt = pool->rt};
    bsk_this_thread.thread_state = &thread_state;
    pthread_mutex_lock(&pool->lock);
    hold_back(pool);
    while (!pool->closing) {
        bsk_task *task = bsk_task_queue_take(&pool->tasks);
        if (!task) {
            pthread_cond_wait(&pool->has_work, &pool->lock);
            continue;
        }
        pool->working++;
        grow_if_needed(pool);
        pthread_mutex_unlock(&pool->lock);
        bool more = bsk_run_task(task);
        pthread_mutex_lock(&pool->lock);
        pool->working--;
        if (more) bsk_task_queue_add(&pool->tasks, task);
    }
    pthread_mutex_unlock(&pool->lock);
    bsk_this_thread.thread_state = NULL;
    return NULL;
}

static bsk_err add_thread(bsk_blocking_pool *pool) {
    if (!pool->threads) pool->threads = bsk_alloc(&pool->rt->mem, pool->limit * sizeof(pthread_t));
    if (!pool->threads) return bsk_no_memory();
    bsk_err err = bsk_thread_start(&pool->threads[pool->thread_count], "bsk-blocking", serve, pool);
    if (!err) pool->thread_count++;
    return err;
}

/* One spare thread is enough, since it starts the next when it takes a task. So a burst of short
 * tasks does not leave a thread behind for each. */
static void grow_if_needed(bsk_blocking_pool *pool) {
    if (pool->tasks.count && pool->working == pool->thread_count &&
        pool->thread_count < pool->limit)
        add_thread(pool); /* if the system refuses, the task waits for a thread that exists */
}

bsk_err bsk_blocking_pool_prepare(bsk_runtime *rt, bsk_pool_kind kind) {
    bsk_blocking_pool *pool = &rt->blocking_pools[kind];
    pthread_mutex_lock(&pool->lock);
    bsk_err err = pool->thread_count ? BSK_OK : add_thread(pool);
    pthread_mutex_unlock(&pool->lock);
    return err;
}

void bsk_blocking_pool_add(bsk_runtime *rt, bsk_pool_kind kind, bsk_task *task) {
    bsk_blocking_pool *pool = &rt->blocking_pools[kind];
    pthread_mutex_lock(&pool->lock);
    bsk_task_queue_add(&pool->tasks, task);
    grow_if_needed(pool);
    pthread_cond_signal(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
}

static void close_pool(bsk_blocking_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (uint32_t i = 0; i < pool->thread_count; i++) pthread_join(pool->threads[i], NULL);
    bsk_free(&pool->rt->mem, pool->threads);
}

void bsk_blocking_pools_close(bsk_runtime *rt) {
    for (int kind = 0; rt->blocking_pools && kind < BSK_POOL_KINDS; kind++)
        close_pool(&rt->blocking_pools[kind]);
    bsk_free(&rt->mem, rt->blocking_pools);
}
