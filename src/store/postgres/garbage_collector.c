#include "store/postgres/garbage_collector.h"

#include "base/clock.h"
#include "base/sync.h"
#include <errno.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define REST_NS (60 * BSK_SECOND_NS) /* then it looks for what a failure or a dead node left */

static bool sweep(bsk_pg_pool *pool) {
    PGresult *found;
    bsk_err err = bsk_pg_ask(pool, pool->target->options.timeout_ms,
                             &(bsk_pg_query){.statement = PG_SWEEP}, &found);
    if (err && err != BSK_EUNREACHABLE) {
        bsk_wrap(err, "cannot delete trimmed records yet");
        bsk_pg_log_detail(pool->target, BSK_LOG_WARNING);
    }
    bool swept = !err && bsk_pg_number_at(found, 0, 0);
    PQclear(found);
    return swept;
}

static void *run(void *user) {
    bsk_pg_garbage_collector *collector = user;
    const bsk_pg_target *target = collector->pool->target;
    for (bool busy = false;; busy = sweep(collector->pool)) {
        eventfd_t wakes;
        if (bsk_pg_wait(target, collector->wake, POLLIN, busy ? 0 : bsk_real_ns() + REST_NS))
            eventfd_read(collector->wake, &wakes);
        if (bsk_pg_is_closing(target)) return NULL;
    }
}

bsk_err bsk_pg_garbage_collector_start(bsk_pg_garbage_collector *collector, bsk_pg_pool *pool) {
    *collector = (bsk_pg_garbage_collector){.pool = pool, .wake = eventfd(0, EFD_CLOEXEC)};
    bsk_err err = collector->wake < 0
                      ? bsk_system_failure("eventfd", errno)
                      : bsk_thread_start(&collector->thread, "busker-janitor", run, collector);
    if (err && collector->wake >= 0) close(collector->wake);
    if (err) collector->pool = NULL;
    return err;
}

void bsk_pg_garbage_collector_wake(bsk_pg_garbage_collector *collector) {
    eventfd_write(collector->wake, 1);
}

void bsk_pg_garbage_collector_stop(bsk_pg_garbage_collector *collector) {
    if (!collector->pool) return;
    eventfd_write(collector->pool->target->closing, 1);
    pthread_join(collector->thread, NULL);
    close(collector->wake);
}
