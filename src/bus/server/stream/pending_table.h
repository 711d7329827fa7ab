/* The table "pending", in which groups keep their unsettled messages. proto/busker/v1/store.proto
 * has its rows. A group's keys begin with its generation, so a seek or a removal takes effect in
 * one small write, and the old rows are erased afterwards. */
#ifndef BSK_BUS_SERVER_STREAM_PENDING_TABLE_H
#define BSK_BUS_SERVER_STREAM_PENDING_TABLE_H

#include "bus/server/stream/log_reader.h"

#define BSK_PENDING_TABLE "pending"

enum {
    BSK_ROW_BLOCKED = 'b',
    BSK_ROW_CONSUMERS = 'c',
    BSK_ROW_GAP = 'g',
    BSK_ROW_REDRIVEN_GAP = 'h',
    BSK_ROW_RETRY_INDEX = 'i',
    BSK_ROW_PARKED_KEYS = 'k',
    BSK_ROW_RETRY = 'r',
};

typedef struct {
    size_t size;
    char bytes[BSK_ADDRESS_MAX + 2 + 4 * sizeof(uint64_t)];
} bsk_pending_key;

/* What all of a group's keys begin with. */
bsk_pending_key bsk_pending_prefix(bsk_bytes address, uint64_t generation);

/* The prefix, the letter of a kind of row, and the first `count` of those numbers. */
bsk_pending_key bsk_pending_key_of(const bsk_pending_key *prefix, char kind, size_t count,
                                   const uint64_t *numbers);

static inline bsk_bytes bsk_pending_bytes(const bsk_pending_key *key) {
    return (bsk_bytes){key->bytes, key->size};
}

/* A number from the part of a key that a scan shows; 0 if that is too short. */
uint64_t bsk_pending_number(bsk_bytes name, size_t index);

/* Scans the rows whose keys begin with `within`, from `from` on. The scan lacks only those and its
 * table. Blocks. */
bsk_err bsk_pending_scan(const bsk_read_env *env, const bsk_pending_key *within,
                         const bsk_pending_key *from, bsk_table_scan scan);

/* A group's changes to the table that have yet to be stored. They go with the group's own row, and
 * are kept through a refusal. Zeroed, it is empty. */
typedef struct {
    bsk_buffer ops;
    size_t writing;         /* the bytes of those that are in the write in progress */
    uint64_t begun, stored; /* numbers of the group's writes */
} bsk_pending_writes;

/* The write that will hold what is changed now. */
static inline uint64_t bsk_next_write(const bsk_pending_writes *writes) {
    return writes->begun + 1;
}

/* With a NULL row, erases. */
bsk_err bsk_pending_set(bsk_pending_writes *writes, const bsk_allocator *mem,
                        const bsk_pending_key *key, const ProtobufCMessage *row);
void bsk_pending_add_to(bsk_pending_writes *writes, bsk_change *change);
void bsk_pending_stored(bsk_pending_writes *writes, const bsk_allocator *mem);

/* In old_generations.c. The first takes effect with the stream's next write. */
void bsk_stream_retire_generation(bsk_stream *stream, uint64_t generation);
void bsk_stream_erase_old_generations(bsk_stream *stream);

#endif
