#include "store/postgres/engine.h"

#include "base/clock.h"
#include "base/options.h"
#include "store/postgres/errors.h"
#include "store/postgres/evict.h"
#include "store/postgres/standby.h"
#include "store/postgres/sums.h"

#define LONGEST_LEASE_MS (INT64_C(1000) * 365 * 24 * 3600 * 1000)
#define COLLECT_EVERY_NS (60 * BSK_SECOND_NS) /* finds what a failure or a dead node left */

enum { LEAST_TIMEOUT_MS = 2000 };

/* The columns of PG_ATTEND and PG_LAPSED. Only the second has the last. */
enum { NODE, CARD, SUM, EXPIRES };

static bsk_err read_member(const PGresult *members, int row, uint64_t *node, bsk_bytes *card) {
    *node = bsk_pg_number_at(members, row, NODE);
    *card = bsk_pg_bytes_at(members, row, CARD);
    if (bsk_pg_sum(*card, *node) == bsk_pg_number_at(members, row, SUM)) return BSK_OK;
    return bsk_pg_damaged("a member's card fails its checksum");
}

static bsk_err attend(bsk_store *self, uint64_t node, bsk_bytes card, int64_t lease_ms,
                      bool (*visit)(void *user, uint64_t node, bsk_bytes card), void *user) {
    bsk_pg_engine *engine = BSK_CONTAINER(self, bsk_pg_engine, store);
    lease_ms = BSK_MIN(BSK_MAX(lease_ms, 0), LONGEST_LEASE_MS);
    /* An answer that takes half the lease is worth less than a new connection. */
    int64_t timeout_ms =
        BSK_MIN(engine->target.options.timeout_ms, BSK_MAX(lease_ms / 2, LEAST_TIMEOUT_MS));
    PGresult *members;
    bsk_err err = bsk_pg_ask(&engine->lease_renewal, timeout_ms,
                             PG_QUERY(PG_ATTEND, PG_NUMBER(node), card,
                                      PG_NUMBER(bsk_pg_sum(card, node)), PG_NUMBER(lease_ms)),
                             &members);
    for (int row = 0; !err && row < PQntuples(members); row++) {
        err = read_member(members, row, &node, &card);
        if (!err && !visit(user, node, card)) break;
    }
    PQclear(members);
    return err;
}

static bsk_err lapsed(bsk_store *self,
                      bool (*visit)(void *user, uint64_t node, bsk_bytes card, int64_t time_ns),
                      void *user) {
    bsk_pg_engine *engine = BSK_CONTAINER(self, bsk_pg_engine, store);
    PGresult *members;
    bsk_err err = bsk_pg_ask(&engine->readers, engine->target.options.timeout_ms,
                             &(bsk_pg_query){.statement = PG_LAPSED}, &members);
    for (int row = 0; !err && row < PQntuples(members); row++) {
        uint64_t node;
        bsk_bytes card;
        err = read_member(members, row, &node, &card);
        if (!err && !visit(user, node, card, (int64_t)bsk_pg_number_at(members, row, EXPIRES)))
            break;
    }
    PQclear(members);
    return err;
}

static bsk_err usage(bsk_store *self, bsk_store_usage *out) {
    bsk_pg_engine *engine = BSK_CONTAINER(self, bsk_pg_engine, store);
    *out = (bsk_store_usage){.full = bsk_real_ns() < engine->full_until_ns};
    PGresult *size;
    bsk_err err = bsk_pg_ask(&engine->readers, engine->target.options.timeout_ms,
                             &(bsk_pg_query){.statement = PG_SIZE}, &size);
    if (!err) out->bytes = bsk_pg_number_at(size, 0, 0);
    PQclear(size);
    return err;
}

static bsk_err can_commit(bsk_store *self) {
    bsk_pg_engine *engine = BSK_CONTAINER(self, bsk_pg_engine, store);
    bsk_pg *connection;
    bsk_err err = bsk_pg_borrow(&engine->readers, engine->target.options.timeout_ms, &connection);
    if (err) return err;
    bsk_pg_standbys standbys;
    err = bsk_pg_ask_standbys(connection, &standbys);
    bsk_pg_give_back(&engine->readers, connection, err);
    return standbys.stuck || standbys.missing ? bsk_pg_standby_away() : err;
}

/* Deletes trimmed records in small steps, so that no commit waits for that. The periodic step is
 * scheduled first, or it could replace the step that a trim asks for during the query. */
static void collect_garbage(void *user) {
    bsk_pg_engine *engine = user;
    bsk_background_schedule(&engine->garbage_collector, bsk_real_ns() + COLLECT_EVERY_NS);
    PGresult *deleted;
    bsk_err err = bsk_pg_ask(&engine->readers, engine->target.options.timeout_ms,
                             &(bsk_pg_query){.statement = PG_SWEEP}, &deleted);
    if (err && err != BSK_EUNREACHABLE) {
        bsk_wrap(err, "cannot delete trimmed records yet");
        bsk_pg_log_detail(&engine->target, BSK_LOG_WARNING);
    }
    if (!err && bsk_pg_number_at(deleted, 0, 0))
        bsk_background_schedule(&engine->garbage_collector, 0);
    PQclear(deleted);
}

static void close_store(bsk_store *self) {
    bsk_pg_engine *engine = BSK_CONTAINER(self, bsk_pg_engine, store);
    bsk_pg_target_interrupt(&engine->target);
    bsk_background_stop(&engine->garbage_collector);
    bsk_pg_pool_free(&engine->writer);
    bsk_pg_pool_free(&engine->readers);
    bsk_pg_pool_free(&engine->lease_renewal);
    bsk_pg_group_clear(&engine->group, 0);
    bsk_pg_target_free(&engine->target);
    bsk_allocator mem = engine->target.options.allocator;
    bsk_free(&mem, engine);
}

static bsk_err make_pools(bsk_pg_engine *engine) {
    bsk_pg writer = {&engine->target, .when_slow = bsk_pg_evict_blockers};
    bsk_pg lease_renewal = {&engine->target, .when_slow = bsk_pg_evict_blockers};
    bsk_pg reader = {.target = &engine->target};
    bsk_err err = bsk_pg_pool_init(&engine->writer, 1, writer);
    if (!err) err = bsk_pg_pool_init(&engine->lease_renewal, 1, lease_renewal);
    return err ? err : bsk_pg_pool_init(&engine->readers, engine->target.options.readers, reader);
}

bsk_err bsk_postgres_open(const char *url, const bsk_postgres_options *options, bsk_store **out) {
    *out = NULL;
    bsk_postgres_options chosen;
    bsk_err err = BSK_READ_OPTIONS(&chosen, options);
    if (err) return err;
    bsk_pg_engine *engine = bsk_zalloc(&chosen.allocator, sizeof *engine);
    if (!engine) return bsk_no_memory();
    engine->store = (bsk_store){.size = sizeof engine->store,
                                .commit = bsk_pg_commit,
                                .extent = bsk_pg_extent,
                                .read = bsk_pg_read,
                                .seek = bsk_pg_seek,
                                .scan = bsk_pg_scan,
                                .close = close_store,
                                .attend = attend,
                                .next_name = bsk_pg_next_name,
                                .usage = usage,
                                .can_commit = can_commit,
                                .lapsed = lapsed,
                                .get = bsk_pg_get,
                                .scan_ranges = bsk_pg_scan_ranges,
                                .extents = bsk_pg_extents};
    engine->group.mem = &engine->target.options.allocator;
    err = bsk_pg_target_init(&engine->target, url, &chosen);
    if (!err) err = make_pools(engine);
    if (!err) err = bsk_pg_install(&engine->target);
    if (!err)
        err = bsk_background_start(&engine->garbage_collector, "bsk-gc", collect_garbage, engine,
                                   bsk_real_ns() + COLLECT_EVERY_NS);
    if (err) close_store(&engine->store);
    else *out = &engine->store;
    return err;
}
