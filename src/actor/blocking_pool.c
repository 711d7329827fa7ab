#include "actor/blocking_pool.h"

#include "actor/core.h"
#include "actor/task_queue.h"
#include <time.h>

struct bsk_blocking_pool {
    bsk_runtime *rt;
    pthread_mutex_t lock;
    pthread_cond_t has_work;
    bsk_task_queue tasks;
    bool closing;
    uint32_t thread_count, working;
    pthread_t threads[];
};

bsk_err bsk_blocking_pool_open(bsk_runtime *rt, bsk_blocking_pool **out) {
    bsk_blocking_pool *pool = *out =
        bsk_zalloc(&rt->mem, sizeof *pool + rt->options.blocking_threads * sizeof(pthread_t));
    if (!pool) return bsk_no_memory();
    pool->rt = rt;
    bsk_mutex_init(&pool->lock);
    bsk_condition_init(&pool->has_work);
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
    bsk_station station = {.rt = pool->rt};
    bsk_this_thread.station = &station;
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
    bsk_this_thread.station = NULL;
    return NULL;
}

static bsk_err add_thread(bsk_blocking_pool *pool) {
    bsk_err err = bsk_thread_start(&pool->threads[pool->thread_count], "bsk-blocking", serve, pool);
    if (!err) pool->thread_count++;
    return err;
}

/* One spare thread is enough, since it starts the next when it takes a task. So a burst of short
 * tasks does not leave a thread behind for each. */
static void grow_if_needed(bsk_blocking_pool *pool) {
    if (pool->tasks.count && pool->working == pool->thread_count &&
        pool->thread_count < pool->rt->options.blocking_threads)
        add_thread(pool); /* if the system refuses, the task waits for a thread that exists */
}

bsk_err bsk_blocking_pool_prepare(bsk_blocking_pool *pool) {
    pthread_mutex_lock(&pool->lock);
    bsk_err err = pool->thread_count ? BSK_OK : add_thread(pool);
    pthread_mutex_unlock(&pool->lock);
    return err;
}

void bsk_blocking_pool_add(bsk_blocking_pool *pool, bsk_task *task) {
    pthread_mutex_lock(&pool->lock);
    bsk_task_queue_add(&pool->tasks, task);
    grow_if_needed(pool);
    pthread_cond_signal(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
}

void bsk_blocking_pool_close(bsk_blocking_pool *pool) {
    if (!pool) return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->has_work);
    pthread_mutex_unlock(&pool->lock);
    for (uint32_t i = 0; i < pool->thread_count; i++) pthread_join(pool->threads[i], NULL);
    bsk_free(&pool->rt->mem, pool);
}
