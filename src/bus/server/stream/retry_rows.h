/* Reading a group's retry rows, with their messages, and its blocked rows. Each call blocks. */
#ifndef BSK_BUS_SERVER_STREAM_RETRY_ROWS_H
#define BSK_BUS_SERVER_STREAM_RETRY_ROWS_H

#include "bus/server/stream/dead_letters.h"
#include "bus/server/stream/pending_table.h"

/* A message's id in its group is its offset. A redriven one's is made from its dead letter's. */
#define BSK_REDRIVEN (UINT64_C(1) << 63)
enum { BSK_ROUND_SHIFT = 48, BSK_ERROR_KEPT = 256 };

static inline uint64_t bsk_redriven_id(uint32_t round, uint64_t dead_offset) {
    return BSK_REDRIVEN | (uint64_t)round << BSK_ROUND_SHIFT | dead_offset;
}

static inline uint64_t bsk_dead_offset(uint64_t id) {
    return id & ((UINT64_C(1) << BSK_ROUND_SHIFT) - 1);
}

/* The key of a retry row. */
typedef struct {
    uint32_t round;
    int64_t due_ms;
    uint64_t id;
} bsk_retry_place;

/* When the row is due in a group that is in that round, or BSK_NEVER. */
static inline int64_t bsk_retry_due_ns(bsk_retry_place place, uint32_t round, int64_t now_ms) {
    if (place.round == UINT32_MAX) return BSK_NEVER;
    return bsk_later(0, place.round < round ? BSK_MIN(place.due_ms, now_ms) : place.due_ms,
                     BSK_MS_NS);
}

static inline bsk_pending_key bsk_retry_key(const bsk_pending_key *prefix, bsk_retry_place place) {
    return bsk_pending_key_of(prefix, BSK_ROW_RETRY, 3,
                              (uint64_t[]){place.round, (uint64_t)place.due_ms, place.id});
}

typedef struct {
    bsk_retry_place place;
    uint64_t key_hash;
    uint32_t attempts, deaths;
    bool isolate, next_for_key;
    char error[BSK_ERROR_KEPT + 1];
    /* From bsk_retry_rows_read_messages: */
    bsk_batch *message; /* NULL if it has been trimmed or removed */
    bool damaged;       /* or if its record is; `error` then says so */
    uint64_t offset, producer;
    uint64_t identity; /* of a redriven message's stream */
    int64_t time_ns;
} bsk_stored_retry;

/* A group's rows, and where its messages are. */
typedef struct {
    bsk_pending_key prefix;
    char dead_address[BSK_DEAD_ADDRESS_SIZE];
    uint64_t dead_identity;
    uint32_t redrive_round;
    bsk_buffer found; /* the result, of bsk_stored_retry */
} bsk_retry_rows;

static inline size_t bsk_retry_rows_count(const bsk_retry_rows *rows) {
    return rows->found.size / sizeof(bsk_stored_retry);
}

static inline bsk_stored_retry *bsk_retry_rows_at(const bsk_retry_rows *rows, size_t index) {
    return (bsk_stored_retry *)(void *)rows->found.data + index;
}

/* Finds up to `most` rows in order of time, from *next and before `end`. Leaves in *next the place
 * of the row after them, or if there is none a round of UINT32_MAX. */
bsk_err bsk_retry_rows_by_time(const bsk_read_env *env, bsk_retry_rows *rows, bsk_retry_place *next,
                               bsk_retry_place end, size_t most);

/* The same in order of id. If there is no row after them, *next is UINT64_MAX. */
bsk_err bsk_retry_rows_by_id(const bsk_read_env *env, bsk_retry_rows *rows, uint64_t *next,
                             uint64_t end, size_t most);

/* Reads the found rows' messages in turn, until they hold about `most_bytes`. Gives how many. */
bsk_err bsk_retry_rows_read_messages(const bsk_read_env *env, bsk_retry_rows *rows,
                                     size_t most_bytes, size_t *count);

void bsk_retry_rows_free(bsk_retry_rows *rows, const bsk_allocator *mem);

/* The first blocked row of a key. */
enum { BSK_IDS_PER_ROW = 128 };
typedef struct {
    uint64_t key_hash;
    uint64_t serial;
    size_t count; /* 0 if there is none */
    uint64_t ids[BSK_IDS_PER_ROW];
} bsk_blocked_row;

bsk_err bsk_blocked_row_read(const bsk_read_env *env, const bsk_pending_key *prefix,
                             bsk_blocked_row *row);

/* How many of the ids in retry rows and blocked rows lie in the range. */
bsk_err bsk_count_waiting(const bsk_read_env *env, const bsk_pending_key *prefix, bsk_range ids,
                          uint64_t *count);

#endif
