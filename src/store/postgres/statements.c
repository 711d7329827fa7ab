#include "store/postgres/statements.h"

static const char *const statements[PG_STATEMENT_COUNT] = {
    [PG_PID] = "select pg_backend_pid()", /* a script */
    /* Schema; timeout. Every statement is meant to walk an index, and keeps a plan that may have
     * been made while the tables were empty. A transaction that needs no sync says so itself. */
    [PG_SETTINGS] =
        "select pg_backend_pid()::bigint, set_config(name, value, false) from (values"
        " ('search_path', quote_ident($1::text) || ', pg_temp'), ('busker.schema', $1),"
        " ('busker.timeout', $2::bigint || ' ms'),"
        " ('synchronous_commit', case current_setting('synchronous_commit')"
        "   when 'remote_apply' then 'remote_apply' else 'on' end),"
        " ('default_transaction_isolation', 'read committed'), ('statement_timeout', '0'),"
        " ('lock_timeout', '2s'), ('idle_in_transaction_session_timeout', $2::bigint::text),"
        " ('client_min_messages', 'notice'), ('plan_cache_mode', 'force_generic_plan'),"
        " ('enable_seqscan', 'off'), ('enable_bitmapscan', 'off'), ('enable_sort', 'off'),"
        " ('enable_incremental_sort', 'on'), ('jit', 'off'),"
        " ('max_parallel_workers_per_gather', '0')) wanted(name, value)",
    /* A script. Only the role that logged in sees what its sessions wait for, and an ordinary one
     * sees no more of a standby than its name. */
    [PG_STANDBYS] =
        "set local role none;"
        "select exists (select from pg_stat_activity"
        "   where wait_event = 'SyncRep' and usename = session_user"
        "    and datname = current_database()"
        "    and query_start < now() - current_setting('busker.timeout')::interval / 2),"
        "  names <> '' and coalesce(substring(names from '(\\d+)\\s*\\(')::bigint, 1) > ("
        "   select count(*) from pg_stat_replication"
        "   where strpos(names, '*') > 0 or strpos(names, lower(application_name)) > 0),"
        "  names = ''"
        " from lower(current_setting('synchronous_standby_names')) names",
    /* Ends the sessions that hold up session $1 while they wait for their own clients. Any other
     * will finish by itself, and ending one that waits for a standby would show its commit early.
     * It lists, but spares, another program's sessions, and those whose state it may not see. */
    [PG_EVICT] =
        "with recursive chain(pid) as (select $1::bigint::integer"
        "  union select unnest(pg_blocking_pids(pid)) from chain)"
        " select pid::bigint, usename, case when state is not null and (usename = session_user"
        "   or application_name = current_setting('application_name'))"
        "  then pg_terminate_backend(pid)::integer::bigint end"
        " from chain join pg_stat_activity using (pid)"
        " where pid <> $1 and usename is not null and (state is null or wait_event_type = 'Client'"
        "  and xact_start < clock_timestamp() - interval '500 ms')",
    [PG_CONTENTS] = "select count(*) filter (where relname = 'busker_format'),"
                    " count(*) filter (where not has_schema_privilege(relnamespace, 'usage')),"
                    " (current_setting('fsync') = 'off')::integer::bigint"
                    " from pg_class join pg_namespace n on n.oid = relnamespace"
                    " where nspname = current_setting('busker.schema')",
    [PG_FORMAT] = "select max(version) from busker_format",
    [PG_APPLY] = "select unnest(apply_group($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12,"
                 " $13, $14, $15, $16, $17, $18))",
    [PG_EXTENT] = "select start, finish, bytes - bytes_trimmed, time_ns from logs"
                  " where id = id_of($1)",
    /* It counts the logs from 1. */
    [PG_EXTENTS] = "select start, finish, bytes - bytes_trimmed, time_ns, n"
                   " from unnest($1::bytea[]) with ordinality wanted(log, n),"
                   " lateral (select * from logs where id = id_of(log) limit 1) found",
    [PG_SEEK] = "select seek($1, $2, $3)",
    /* Log; offset; most records; the bytes after which no more are wanted. */
    [PG_RECORDS] = "select l.number, l.start, l.finish,"
                   " r.finish, r.count, r.time_ns, r.sum, r.data"
                   " from logs l left join lateral ("
                   "  select *, bytes_before - first_value(bytes_before) over"
                   "    (order by finish rows unbounded preceding) as before"
                   "  from records where log = l.number and finish > greatest($2::bigint, l.start)"
                   "  order by finish limit $3) r on before < $4::bigint"
                   " where l.id = id_of($1)",
    /* Table; key; and as above. */
    [PG_ROWS] =
        "select head || tail, value, sum from ("
        "  select *, sum(size) over (rows unbounded preceding) - size as before from ("
        "   select head, tail, value, sum, length(head) + length(tail) + length(value) as size"
        "   from rows where table_id = id_of($1) and head >= substr($2::bytea, 1, 1024)"
        "    and (head > substr($2, 1, 1024) or tail >= substr($2, 1025))"
        "   order by head, tail limit $3) next) counted"
        " where before < $4::bigint",
    /* Table; keys; the bytes after which no more are wanted. It counts the keys from 1. */
    [PG_GET] =
        "select n, stored_key, value, sum from ("
        "  select n, stored_key, value, sum, sum(length(value)) over"
        "    (order by n rows unbounded preceding) - length(value) as before"
        "  from unnest($2::bytea[]) with ordinality wanted(key, n), lateral ("
        "   select head || tail as stored_key, value, sum from rows where table_id = id_of($1)"
        "    and head = substr(key, 1, 1024) and tail_id = id_of(substr(key, 1025))"
        "   limit 1) found) counted"
        " where before < $3::bigint",
    /* Tables; their first keys; the keys to stop at; most rows of each. It counts the ranges
     * from 1. Keys that are longer than their heads may be out of order, or past a range's end. */
    [PG_RANGES] = "select head || tail, value, sum, n"
                  " from unnest($1::bytea[], $2::bytea[], $3::bytea[])"
                  "  with ordinality wanted(name, first, stop, n),"
                  " lateral (select head, tail, value, sum from rows where table_id = id_of(name)"
                  "  and head >= substr(first, 1, 1024) and head <= substr(stop, 1, 1024)"
                  "  and head || tail >= first order by head, tail_id limit $4) found",
    /* A name; and a NUL, which moves past it, or else nothing. */
    [PG_LOG_NAME] = "select name from logs where id >= id_of($1) || $2::bytea order by id limit 1",
    [PG_TABLE_NAME] = "select coalesce(long_name, table_id) from rows"
                      " where table_id >= id_of($1) || $2::bytea order by table_id limit 1",
    [PG_SWEEP] = "select sweep()::integer::bigint",
    [PG_ATTEND] = "select node, card, card_sum from node_attend($1, $2, $3, $4)",
    [PG_LAPSED] = "select node, card, card_sum, (extract(epoch from expires) * 1e9)::bigint"
                  " from members where expires between clock_timestamp() - interval '1 hour'"
                  " and clock_timestamp() order by expires desc",
    [PG_SIZE] = "select sum(pg_total_relation_size(name))::bigint from unnest("
                " array['leases', 'members', 'logs', 'records', 'garbage', 'rows']) name",
};

const char *bsk_pg_sql(bsk_pg_statement statement) {
    return statements[statement];
}

bsk_bytes bsk_pg_bytes_at(const PGresult *result, int row, int column) {
    return (bsk_bytes){PQgetvalue(result, row, column), (size_t)PQgetlength(result, row, column)};
}

uint64_t bsk_pg_number_at(const PGresult *result, int row, int column) {
    uint64_t number = 0;
    bsk_bytes bytes = bsk_pg_bytes_at(result, row, column);
    if (bytes.size == sizeof number) memcpy(&number, bytes.data, sizeof number);
    return be64toh(number);
}
