/* The store interface, which an engine such as sqlite.h implements. A program only opens a store
 * and passes it to bsk_bus_open; the rest is for those who write an engine.
 *
 * A store has logs of records, ordered tables, and leases that say who may write. Names and keys
 * are any bytes. Whatever was never written reads as empty. What an engine hands back it has
 * checked against a checksum: damage is BSK_EDAMAGED, and is never repaired by deleting.
 * Threads: one commit at a time, and any number of reads beside it, on any threads. A read sees
 *   every commit that has returned BSK_OK, and nothing that is not yet synced.
 * Blocks: every call. */
#ifndef BUSKER_STORE_H
#define BUSKER_STORE_H

#include <busker/bytes.h>

/* A run of a log's entries, which the engine does not look into. */
typedef struct {
    uint64_t first; /* the offset of the first */
    uint32_t count; /* at least 1 */
    int64_t time_ns;
    bsk_bytes data;
} bsk_record;

typedef enum {
    /* Adds `record` to the log. BSK_EINVAL unless it begins at the log's end, and its time is no
     * earlier than the last one's. */
    BSK_OP_APPEND,
    /* Moves the log's start up to `offset`, at most to its end, and frees records below it.
     * If `offset` falls inside a record, `record` may give the rest of that record: the entries
     * from `offset` to its end, with its time, in no more data. The engine stores that in its
     * place, so that the trimmed entries are erased too; also if the start is at `offset` already.
     * A `record` that does not fit is ignored, and so may be one that a full disk has no room for.
     */
    BSK_OP_TRIM,
    BSK_OP_PUT,   /* sets `key` to `value` in the table */
    BSK_OP_ERASE, /* removes `key` from the table, if it is there */
    /* Makes a log begin at `offset`, as if entries up to `record.time_ns` had been trimmed.
     * BSK_EINVAL unless the log's end is 0. */
    BSK_OP_BEGIN,
    /* Removes the log whole: it reads as never written, and may begin again. A table or a lease of
     * the same name stays. */
    BSK_OP_DROP,
    /* Removes the write's own lease, whatever `name` is. Every epoch of that lease is then shut
     * out, and whoever takes it again gets a higher epoch than any that the store has given. */
    BSK_OP_RELEASE,
    /* Sets the log's last time to `record.time_ns`, so that the next record may be earlier than
     * those before it. It does nothing to a log whose end is 0. */
    BSK_OP_BREAK,
    /* Stores `record` in place of the one with the same offsets and time and no less data, and
     * erases the old data as a trim would. BSK_EINVAL if the log has no such record. The log's
     * `bytes` may go on counting the old size. */
    BSK_OP_REWRITE,
} bsk_op_kind;

typedef struct {
    bsk_op_kind kind;
    bsk_bytes name; /* of the log or the table */
    bsk_record record;
    uint64_t offset;
    bsk_bytes key, value;
} bsk_op;

/* Operations that happen together or not at all, and only while `epoch` is the lease's latest.
 * With an epoch of 0 the write first takes the lease, which shuts out every earlier epoch, and on
 * success the engine sets the new one. */
typedef struct {
    bsk_bytes lease;
    uint64_t epoch;
    const bsk_op *ops;
    size_t op_count;
    /* Set by the engine. BSK_OK: synced. BSK_EUNKNOWN: in doubt, until a later write has taken the
     * lease. Any other, such as BSK_EFENCED or BSK_EFULL: it has not happened and never will.
     * From this or a read, BSK_EUNREACHABLE means that the store is away, and may come back. A
     * write with an epoch and no operations only checks that the epoch is the latest. */
    bsk_err result;
    char reason[256];
    /* Set by the caller. Its appends may use the room that a full store keeps back, because they
     * let other data go, as dead letters do. */
    bool uses_reserve;
    /* Set by the caller. So many bytes of its puts are new messages, for which a full store refuses
     * it as it would an append. */
    uint64_t message_bytes;
} bsk_write;

typedef struct {
    uint64_t bytes; /* in use */
    uint64_t limit; /* what `bytes` can reach before appends are refused; 0 if that is not known */
    bool full;      /* ordinary appends are being refused for lack of room */
} bsk_store_usage;

typedef struct {
    uint64_t start, end; /* offsets; neither goes back, except by a drop */
    uint64_t bytes;      /* the data of the records that it holds */
    int64_t last_time_ns;
} bsk_log_extent;

typedef enum {
    /* The first record with this time or a later one, in a log that holds no BSK_OP_BREAK. */
    BSK_SEEK_TIME,
    BSK_SEEK_BYTES, /* the first record from which the rest has at most this much data */
} bsk_seek;

typedef enum {
    BSK_LOG_NAMES,   /* of the logs whose end is not 0 */
    BSK_TABLE_NAMES, /* of the tables that have a row */
} bsk_name_kind;

/* A table's rows whose keys are at least `from`, and below `to`. */
typedef struct {
    bsk_bytes table, from, to;
} bsk_row_range;

/* Embed this in a struct of your own. Later versions may add optional functions at the end.
 * A visitor borrows what it is shown, returns false to stop, and must not call the store. */
typedef struct bsk_store bsk_store;
struct bsk_store {
    size_t size;
    /* Applies the writes in order, with one sync if it can. One that is refused spoils no other. */
    void (*commit)(bsk_store *self, bsk_write *const *writes, size_t count);
    bsk_err (*extent)(bsk_store *self, bsk_bytes log, bsk_log_extent *out);
    /* Visits records in order, from the one that holds `offset`, or the log's start if that is
     * later. The first may begin below either. */
    bsk_err (*read)(bsk_store *self, bsk_bytes log, uint64_t offset,
                    bool (*visit)(void *user, const bsk_record *record), void *user);
    /* Gives that record's first offset, but no less than the start; or the end if there is none. */
    bsk_err (*seek)(bsk_store *self, bsk_bytes log, bsk_seek by, int64_t value, uint64_t *offset);
    /* Visits a table's rows in the order of memcmp, from the first key that is at least `from`. */
    bsk_err (*scan)(bsk_store *self, bsk_bytes table, bsk_bytes from,
                    bool (*visit)(void *user, bsk_bytes key, bsk_bytes value), void *user);
    void (*close)(bsk_store *self);
    /* NULL unless several nodes can share the store. Makes `node` a member, with this card, until
     * lease_ms from now on the store's clock; with 0 it ends that. Then visits every member, in the
     * order of their ids. It does not wait for a commit in progress. */
    bsk_err (*attend)(bsk_store *self, uint64_t node, bsk_bytes card, int64_t lease_ms,
                      bool (*visit)(void *user, uint64_t node, bsk_bytes card), void *user);
    /* Shows the name that follows `after` in an order of the engine's own, or with NULL the first.
     * After the last it shows nothing. Only a copy needs it. */
    bsk_err (*next_name)(bsk_store *self, bsk_name_kind kind, const bsk_bytes *after,
                         void (*show)(void *user, bsk_bytes name), void *user);
    /* How full the store is, at a cost that does not grow with it. May be NULL. */
    bsk_err (*usage)(bsk_store *self, bsk_store_usage *out);
    /* Fails, with the cause, while commits cannot finish although reads work, as when a standby is
     * away. It writes nothing. May be NULL. */
    bsk_err (*can_commit)(bsk_store *self);
    unsigned users_; /* the library's to count; an engine leaves it 0 */
    /* Visits each of those rows that exists, in any order. No key is given twice. May be NULL, and
     * then each key costs a scan. */
    bsk_err (*get)(bsk_store *self, bsk_bytes table, const bsk_bytes *keys, size_t count,
                   void (*visit)(void *user, size_t index, bsk_bytes value), void *user);
    /* Visits the nodes whose membership ran out in the last hour and was not ended by `attend`,
     * the latest first, each with the time at which it ran out. May be NULL. */
    bsk_err (*lapsed)(bsk_store *self,
                      bool (*visit)(void *user, uint64_t node, bsk_bytes card, int64_t time_ns),
                      void *user);
    /* Scans each range in turn, for an engine that can do so in fewer trips to its server. Most
     * ranges hold a row or none. May be NULL, and then each range costs a scan. */
    bsk_err (*scan_ranges)(bsk_store *self, const bsk_row_range *ranges, size_t count,
                           bool (*visit)(void *user, size_t index, bsk_bytes key, bsk_bytes value),
                           void *user);
    /* As `extent` for each log, in fewer trips to a server. May be NULL. */
    bsk_err (*extents)(bsk_store *self, const bsk_bytes *logs, size_t count, bsk_log_extent *out);
};

/* Closes the store. If a bus, an application or a cluster may still call it, as after a shutdown
 * that timed out, it closes once that has gone. */
BSK_API void bsk_store_close(bsk_store *store);

#endif
