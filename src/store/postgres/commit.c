/* A group is one statement, and so one round trip. If it is held up on its way and arrives after a
 * takeover, its epochs shut it out. A claim, the write that takes a lease, has no epoch to check.
 * So a group with a claim takes its locks first and commits in a second trip: a later claim then
 * waits for that transaction, or ends it.
 *
 * A fenced write is skipped inside the transaction. Any other refusal undoes the group, whose
 * halves are then tried apart. */
#include "store/postgres/engine.h"

#include "base/clock.h"
#include "store/postgres/standby.h"
#include <inttypes.h>
#include <stdio.h>

enum {
    GROUP_BYTES = 32 << 20,          /* so that a transaction stays well within the timeout */
    LARGEST_WRITE_BYTES = 768 << 20, /* a message to the server holds 1 GiB */
    KEPT_COLUMN_BYTES = 8 << 20,
};

/* PostgreSQL does not know its free space, so only a refusal shows that it is full. */
#define FULL_FOR_NS (60 * BSK_SECOND_NS)

typedef struct {
    bsk_pg_engine *engine;
    bsk_write *const *writes;
    size_t count;
    PGresult *epochs;
    bool refused; /* perhaps because of one write alone */
} attempt;

static void set_result(bsk_write *write, bsk_err err) {
    write->result = err;
    snprintf(write->reason, sizeof write->reason, "%s", err ? bsk_detail() : "");
}

static void fail_all(bsk_write *const *writes, size_t count, bsk_err err) {
    for (size_t i = 0; i < count; i++) {
        bool only_checks = writes[i]->epoch && !writes[i]->op_count;
        set_result(writes[i], err == BSK_EUNKNOWN && only_checks ? BSK_EUNREACHABLE : err);
    }
}

/* A cancelled wait for a standby reports success, with only a warning. */
static bsk_err judge_commit(const bsk_pg *connection, bsk_err err) {
    if (err && !connection->pg)
        return bsk_fail(BSK_EUNKNOWN, "the commit is in doubt: %s", bsk_detail());
    if (!err && connection->warned)
        return bsk_fail(BSK_EUNKNOWN, "the commit is in doubt: the database warned of it");
    return err;
}

static bsk_err send_group(attempt *a, bsk_pg *connection, const bsk_pg_query *query) {
    bsk_err err = bsk_pg_prepare(connection, query->statement);
    if (err) return err;
    if (a->engine->group.has_claim) {
        err = bsk_pg_begin_with(connection, query, &a->epochs);
        if (!err) err = judge_commit(connection, bsk_pg_script(connection, "commit", NULL));
    } else {
        err = judge_commit(connection, bsk_pg_run(connection, query, &a->epochs));
    }
    a->refused = err && err != BSK_EUNKNOWN && connection->pg;
    return err;
}

/* A commit that times out closes its connection, so only a new connection needs to check whether
 * a commit is stuck waiting for a standby. */
static bsk_err check_standby(bsk_pg_engine *engine, bsk_pg *connection) {
    if (connection->standby_checked) return BSK_OK;
    bsk_pg_standbys standbys;
    bsk_err err = bsk_pg_ask_standbys(connection, &standbys);
    if (err) return err;
    if (standbys.stuck) err = bsk_pg_standby_away();
    if (standbys.stuck != engine->standby_away) {
        if (!err) bsk_fail(BSK_EFAILED, "commits no longer wait for a standby");
        bsk_pg_log_detail(&engine->target, err ? BSK_LOG_WARNING : BSK_LOG_INFO);
    }
    engine->standby_away = standbys.stuck;
    connection->standby_checked = !standbys.stuck;
    return err;
}

static bsk_err transact(attempt *a) {
    bsk_pg_engine *engine = a->engine;
    bsk_pg_query query;
    bsk_pg *connection;
    bsk_err err = bsk_pg_group_encode(&engine->group, a->writes, a->count, &query);
    a->refused = err != BSK_OK;
    if (!err) err = bsk_pg_borrow(&engine->writer, engine->target.options.timeout_ms, &connection);
    if (err) return err;
    err = check_standby(engine, connection);
    if (err) {
        bsk_pg_give_back(&engine->writer, connection, BSK_OK); /* it stays open for the next look */
        return err;
    }
    uint64_t session = htobe64(connection->pid);
    query.parameters[query.count++] = (bsk_bytes){&session, sizeof session};
    err = send_group(a, connection, &query);
    bsk_pg_give_back(&engine->writer, connection, err);
    if (engine->group.has_trim) bsk_background_schedule(&engine->garbage_collector, 0);
    return err;
}

static void hand_out_epochs(const attempt *a) {
    for (size_t i = 0; i < a->count; i++) {
        bsk_write *write = a->writes[i];
        uint64_t epoch = bsk_pg_number_at(a->epochs, (int)i, 0);
        if (epoch) write->epoch = epoch;
        else bsk_fail(BSK_EFENCED, "the lease is not at epoch %" PRIu64, write->epoch);
        set_result(write, epoch ? BSK_OK : BSK_EFENCED);
    }
}

static void note_fullness(bsk_pg_engine *engine, bsk_write *const *writes, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (writes[i]->result == BSK_EFULL) engine->full_until_ns = bsk_real_ns() + FULL_FOR_NS;
        else if (engine->full_until_ns && !writes[i]->result &&
                 (writes[i]->message_bytes || bsk_pg_write_has(writes[i], BSK_OP_APPEND)))
            engine->full_until_ns = 0;
    }
}

/* Sets every result. Fails if the database is away, so that no more writes wait to find
 * that out. */
static bsk_err commit_group(bsk_pg_engine *engine, bsk_write *const *writes, size_t count) {
    attempt a = {.engine = engine, .writes = writes, .count = count};
    bsk_err err = transact(&a);
    if (err) fail_all(writes, count, err);
    else hand_out_epochs(&a);
    PQclear(a.epochs);
    note_fullness(engine, writes, count);
    if (!a.refused) return err;
    if (count == 1) return BSK_OK;
    size_t half = count / 2;
    err = commit_group(engine, writes, half);
    if (!err) return commit_group(engine, writes + half, count - half);
    fail_all(writes + half, count - half, err == BSK_EUNKNOWN ? BSK_EUNREACHABLE : err);
    return err;
}

/* At least one. */
static size_t how_many_fit(bsk_write *const *writes, size_t count) {
    size_t fit = 1, size = bsk_pg_write_size(writes[0]);
    while (fit < count && (size += bsk_pg_write_size(writes[fit])) <= GROUP_BYTES) fit++;
    return fit;
}

void bsk_pg_commit(bsk_store *self, bsk_write *const *writes, size_t count) {
    bsk_pg_engine *engine = BSK_CONTAINER(self, bsk_pg_engine, store);
    bsk_err err = BSK_OK;
    for (size_t taken; !err && count; writes += taken, count -= taken) {
        taken = how_many_fit(writes, count);
        if (bsk_pg_write_size(writes[0]) <= LARGEST_WRITE_BYTES)
            err = commit_group(engine, writes, taken);
        else
            set_result(writes[0], bsk_fail(BSK_ETOOBIG, "a write can hold %d MiB at most",
                                           LARGEST_WRITE_BYTES >> 20));
    }
    fail_all(writes, count, err == BSK_EUNKNOWN ? BSK_EUNREACHABLE : err);
    bsk_pg_group_clear(&engine->group, KEPT_COLUMN_BYTES);
}
