#include "store/postgres/pool.h"

#include "base/clock.h"
#include "base/sync.h"

struct bsk_pg_slot {
    bsk_pg connection;
    bool lent;
};

bsk_err bsk_pg_pool_init(bsk_pg_pool *pool, size_t count, bsk_pg model) {
    bsk_pg_slot *slots = bsk_alloc(&model.target->options.allocator, count * sizeof *slots);
    if (!slots) return bsk_no_memory();
    for (size_t i = 0; i < count; i++) slots[i] = (bsk_pg_slot){.connection = model};
    *pool = (bsk_pg_pool){.target = model.target, .slots = slots, .count = count};
    bsk_mutex_init(&pool->lock);
    bsk_condition_init(&pool->returned);
    return BSK_OK;
}

void bsk_pg_pool_free(bsk_pg_pool *pool) {
    if (!pool->slots) return;
    for (size_t i = 0; i < pool->count; i++) bsk_pg_close(&pool->slots[i].connection);
    bsk_free(&pool->target->options.allocator, pool->slots);
}

static bsk_pg *take_free(bsk_pg_pool *pool) {
    for (size_t i = 0; i < pool->count; i++) {
        if (pool->slots[i].lent) continue;
        pool->slots[i].lent = true;
        return &pool->slots[i].connection;
    }
    return NULL;
}

static bsk_pg *take(bsk_pg_pool *pool, int64_t timeout_ms) {
    int64_t deadline = bsk_later(bsk_real_ns(), timeout_ms, BSK_MS_NS);
    bsk_pg *taken;
    pthread_mutex_lock(&pool->lock);
    for (int64_t left; !(taken = take_free(pool)) && (left = deadline - bsk_real_ns()) > 0;)
        bsk_condition_wait_ns(&pool->returned, &pool->lock, left);
    pthread_mutex_unlock(&pool->lock);
    return taken;
}

/* An outage is logged once, however many calls meet it. */
static bsk_err connect_and_report(bsk_pg *connection) {
    bsk_pg_target *target = connection->target;
    bool was_open = connection->pg != NULL;
    bsk_err err = bsk_pg_connect(connection);
    if (err) {
        bsk_fail(BSK_EUNREACHABLE, "cannot reach the database: %s", bsk_detail());
        bool is_closing = bsk_pg_is_closing(target);
        if (!is_closing && !atomic_exchange(&target->away, true))
            bsk_pg_log_detail(target, BSK_LOG_WARNING);
        return BSK_EUNREACHABLE;
    }
    if (!was_open && atomic_exchange(&target->away, false)) {
        bsk_fail(BSK_EFAILED, "the database is back");
        bsk_pg_log_detail(target, BSK_LOG_INFO);
    }
    return BSK_OK;
}

bsk_err bsk_pg_borrow(bsk_pg_pool *pool, int64_t timeout_ms, bsk_pg **out) {
    bsk_pg *connection = *out = take(pool, timeout_ms);
    if (!connection) {
        bsk_fail(BSK_EUNREACHABLE, "every connection to the database is busy");
        return BSK_EUNREACHABLE;
    }
    connection->timeout_ms = timeout_ms;
    bsk_err err = connect_and_report(connection);
    if (err) bsk_pg_give_back(pool, connection, err);
    return err;
}

void bsk_pg_give_back(bsk_pg_pool *pool, bsk_pg *connection, bsk_err err) {
    if (err == BSK_EUNREACHABLE) bsk_pg_close(connection); /* another host may have taken over */
    pthread_mutex_lock(&pool->lock);
    BSK_CONTAINER(connection, bsk_pg_slot, connection)->lent = false;
    pthread_cond_signal(&pool->returned);
    pthread_mutex_unlock(&pool->lock);
}

bsk_err bsk_pg_ask(bsk_pg_pool *pool, int64_t timeout_ms, const bsk_pg_query *query,
                   PGresult **out) {
    *out = NULL;
    for (bool first_try = true;; first_try = false) {
        bsk_pg *connection;
        bsk_err err = bsk_pg_borrow(pool, timeout_ms, &connection);
        if (err) return err;
        err = bsk_pg_run(connection, query, out);
        bool broke = !connection->pg && !connection->timed_out;
        bsk_pg_give_back(pool, connection, err);
        if (!broke || !first_try) return err;
    }
}
