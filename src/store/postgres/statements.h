/* Every statement that the engine sends. Parameters and results are binary, but for a script's. */
#ifndef BSK_POSTGRES_STATEMENTS_H
#define BSK_POSTGRES_STATEMENTS_H

#include <busker/bytes.h>
#include <endian.h>
#include <libpq-fe.h>

typedef enum {
    PG_PID,
    PG_SETTINGS,
    PG_STANDBYS,
    PG_EVICT,
    PG_CONTENTS,
    PG_FORMAT,
    PG_APPLY,
    PG_EXTENT,
    PG_EXTENTS,
    PG_SEEK,
    PG_RECORDS,
    PG_ROWS,
    PG_GET,
    PG_RANGES,
    PG_LOG_NAME,
    PG_TABLE_NAME,
    PG_SWEEP,
    PG_ATTEND,
    PG_LAPSED,
    PG_SIZE,
    PG_STATEMENT_COUNT
} bsk_pg_statement;

const char *bsk_pg_sql(bsk_pg_statement statement);

enum { BSK_PG_PARAMETERS_MAX = 18 };

typedef struct {
    bsk_pg_statement statement;
    bsk_bytes parameters[BSK_PG_PARAMETERS_MAX];
    int count;
} bsk_pg_query;

/* These live to the end of the enclosing block. */
#define PG_QUERY(statement, ...) \
    (&(bsk_pg_query){            \
        statement, {__VA_ARGS__}, sizeof((bsk_bytes[]){__VA_ARGS__}) / sizeof(bsk_bytes)})
#define PG_NUMBER(number) ((bsk_bytes){&(uint64_t){htobe64((uint64_t)(number))}, sizeof(uint64_t)})
#define PG_FLAG(flag) ((bsk_bytes){&(uint8_t){(flag)}, 1})

enum { BSK_PG_BOOLEAN = 16, BSK_PG_BYTEA = 17, BSK_PG_BIGINT = 20 }; /* the types' numbers */

/* An array is this, and then each item's length in 32 bits, big-endian, and its bytes. */
typedef struct {
    uint32_t dimensions, has_nulls, type, count, first_index;
} bsk_pg_array_head;

static inline bsk_pg_array_head bsk_pg_array_of(uint32_t type, uint32_t count, bool has_nulls) {
    return (bsk_pg_array_head){htobe32(1), htobe32(has_nulls), htobe32(type), htobe32(count),
                               htobe32(1)};
}

/* A null is empty, or 0. */
bsk_bytes bsk_pg_bytes_at(const PGresult *result, int row, int column);
uint64_t bsk_pg_number_at(const PGresult *result, int row, int column);

#endif
