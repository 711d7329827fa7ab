/* Short ways to write to a store and to read from it. */
#ifndef SUPPORT_STORE_OPS_H
#define SUPPORT_STORE_OPS_H

#include <busker/store.h>

/* A string literal as bytes, NULs and all. */
#define B(literal) ((bsk_bytes){"" literal, sizeof(literal) - 1})

#define APPEND(log, ...) ((bsk_op){.kind = BSK_OP_APPEND, .name = (log), .record = {__VA_ARGS__}})
#define TRIM(log, to) ((bsk_op){.kind = BSK_OP_TRIM, .name = (log), .offset = (to)})
#define TRIM_INSIDE(log, to, count, time, rest) \
    ((bsk_op){                                  \
        .kind = BSK_OP_TRIM, .name = (log), .record = {to, count, time, rest}, .offset = (to)})
#define DROP(log) ((bsk_op){.kind = BSK_OP_DROP, .name = (log)})
#define BEGIN(log, at, time) \
    ((bsk_op){.kind = BSK_OP_BEGIN, .name = (log), .record.time_ns = (time), .offset = (at)})
#define REWRITE(log, first, count, time, data) \
    ((bsk_op){.kind = BSK_OP_REWRITE, .name = (log), .record = {first, count, time, data}})
#define BREAK(log, time) ((bsk_op){.kind = BSK_OP_BREAK, .name = (log), .record.time_ns = (time)})
#define RELEASE ((bsk_op){.kind = BSK_OP_RELEASE})
#define PUT(table, k, v) ((bsk_op){.kind = BSK_OP_PUT, .name = (table), .key = (k), .value = (v)})
#define ERASE(table, k) ((bsk_op){.kind = BSK_OP_ERASE, .name = (table), .key = (k)})

/* A write of those operations, with a result that the engine must replace. */
#define WRITE(lease_name, at_epoch, ...)                                       \
    ((bsk_write){.lease = (lease_name),                                        \
                 .epoch = (at_epoch),                                          \
                 .ops = (bsk_op[]){__VA_ARGS__},                               \
                 .op_count = sizeof((bsk_op[]){__VA_ARGS__}) / sizeof(bsk_op), \
                 .result = BSK_EPROTOCOL})

/* Commits one write. Gives its result, with its reason in bsk_detail(). */
bsk_err commit_one(bsk_store *store, bsk_write *write);
#define commit_ops(store, ...) commit_one(store, &WRITE(B("any"), 0, __VA_ARGS__))

/* Bytes that never change and never compress. The first call must be on the test's thread. */
enum { FILLER_BYTES = 6 << 20 };
bsk_bytes filler(size_t from, size_t size);

/* Each of these fails the test if the store fails. Bytes that do not print are shown as <ff>, and
 * long runs by their size and hash. A text lasts until the next is made. */
bsk_log_extent extent_in(bsk_store *store, bsk_bytes log);
uint64_t seek_in(bsk_store *store, bsk_bytes log, bsk_seek by, int64_t value);
const char *log_text(bsk_store *store, bsk_bytes log, uint64_t offset); /* "0+2@10:ab 2+1@11:c " */
const char *table_text(bsk_store *store, bsk_bytes table, bsk_bytes from); /* "a=1 b=2 " */

/* The visitors behind those texts. */
typedef struct {
    char text[16 << 10];
    size_t length;
    int visits_left; /* 0 for no limit */
} listing;
bool list_record(void *to_listing, const bsk_record *record);
bool list_row(void *to_listing, bsk_bytes key, bsk_bytes value);

/* Asks the store's `get` for one row, and gives only the result. */
bsk_err try_get(bsk_store *store, bsk_bytes table, bsk_bytes key);

#endif
