/* A group of writes as the arguments of schema.sql's `apply_group`: one array for each column.
 * The caller adds the last argument. */
#ifndef BSK_POSTGRES_GROUP_H
#define BSK_POSTGRES_GROUP_H

#include "base/buffer.h"
#include "store/postgres/statements.h"
#include <busker/store.h>

/* Zeroed but for `mem`, it is empty. */
typedef struct {
    const bsk_allocator *mem;
    struct {
        bsk_buffer bytes;
        uint32_t count;
    } columns[BSK_PG_PARAMETERS_MAX];
    bool out_of_memory;
    bool has_claim, has_trim;
} bsk_pg_group;

/* About how many bytes the write adds to a group. */
size_t bsk_pg_write_size(const bsk_write *write);

bool bsk_pg_write_has(const bsk_write *write, bsk_op_kind kind);

/* Replaces the group's content. *out borrows from it. Refuses what the database need not see. */
bsk_err bsk_pg_group_encode(bsk_pg_group *group, bsk_write *const *writes, size_t count,
                            bsk_pg_query *out);

/* Keeps at most that much memory for each column. */
void bsk_pg_group_clear(bsk_pg_group *group, size_t keep_bytes);

#endif
