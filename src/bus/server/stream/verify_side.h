/* The part of bsk_store_verify that judges the side tables. What is wrong gives BSK_EBADMSG. A
 * failed checksum gives BSK_EDAMAGED, as ever. Each call blocks. */
#ifndef BSK_BUS_SERVER_STREAM_VERIFY_SIDE_H
#define BSK_BUS_SERVER_STREAM_VERIFY_SIDE_H

#include "bus/server/stream/log_reader.h"
#include "bus/server/stream/side_tables.h"

/* One stream's rows in a table, against its own row and its log. They stop at the first flaw. */
typedef bsk_err bsk_side_check(const bsk_read_env *env, const bsk_side_state *state);
bsk_side_check bsk_verify_ids, bsk_verify_delayed, bsk_verify_latest;

/* Checks that the first row from `*from` on belongs to a generation that its stream knows. Then
 * moves `*from` past that generation's rows, or makes it empty if there are no more. */
bsk_err bsk_verify_next_generation(bsk_store *store, const bsk_allocator *mem, const char *table,
                                   bsk_side_key *from);

#endif
