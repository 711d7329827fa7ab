/* A cache of one partition's rows, in layers. A projector's intents lie over the changes that wait
 * for a commit, which lie over what has been read from the store. Only the actor that writes a row
 * may keep it cached, since nothing else would learn of a change. */
#ifndef BSK_APP_PROJECTION_ROWS_H
#define BSK_APP_PROJECTION_ROWS_H

#include "app/projection/table.h"

typedef struct {
    bsk_entry entry;
    bsk_item changed;
    bool present;
    bsk_app_table_row row;
    const bsk_app_table *table; /* last: with the row's key, which follows, it is the entry's key */
    uint8_t data[];
} bsk_cached_row;

/* Only the first three fields need setting. */
typedef struct bsk_rows {
    const bsk_compiled_schema *schema;
    uint32_t partition;
    struct bsk_rows *below; /* NULL for the one over the store */
    const bool *sides; /* for each projector, the side that it writes; NULL if it is the first */
    bool frozen; /* several threads are reading it, so what they fetch stays in their layers */
    bsk_table cached_rows;
    bsk_list changed;
    size_t weight, changed_count, changed_weight;
} bsk_rows;

/* The partition as that table's keys have it. */
static inline uint32_t bsk_rows_partition_in(const bsk_rows *rows, const bsk_app_table *table) {
    bool second =
        rows->sides && table->owner && rows->sides[table->owner - rows->schema->projectors];
    return rows->partition | (second ? BSK_SECOND_SIDE : 0);
}

/* The cached row, which may say that there is no such row, lasts until the rows next change.
 * Blocks. */
bsk_err bsk_rows_get(bsk_rows *rows, const bsk_app_table *table, bsk_bytes key,
                     const bsk_cached_row **out);

/* Keeps no copy of a row that is unlikely to be read again, unless it has changed. */
void bsk_rows_release(bsk_rows *rows, const bsk_cached_row *cached);

/* NULL unless this layer has it. */
const bsk_cached_row *bsk_rows_peek(const bsk_rows *rows, const bsk_app_table *table,
                                    bsk_bytes key);

/* A NULL value deletes the row. */
bsk_err bsk_rows_set(bsk_rows *rows, const bsk_app_table *table, bsk_bytes key,
                     const bsk_bytes *value, int64_t time_ns);
bsk_err bsk_rows_set_message(bsk_rows *rows, const bsk_app_table *table, bsk_bytes key,
                             const ProtobufCMessage *value, int64_t time_ns);

/* For a row of the library's that lies in another partition, under a key that this one cannot have.
 * With no message, its value is empty. */
bsk_err bsk_rows_set_in(bsk_rows *rows, uint32_t partition, const bsk_app_table *table,
                        bsk_bytes key, const ProtobufCMessage *value, int64_t time_ns);

/* Gives NULL if there is no such row, and keeps no copy unless it has changed. Blocks. */
bsk_err bsk_rows_get_message(bsk_rows *rows, const bsk_app_table *table, bsk_bytes key,
                             const ProtobufCMessageDescriptor *type, bsk_arena *arena, void **out);

/* Unpacks a row's value into the arena. */
bsk_err bsk_row_unpack(bsk_bytes value, const ProtobufCMessageDescriptor *type, bsk_arena *arena,
                       void **out);

/* Moves the changed rows into the layer below. */
void bsk_rows_merge(bsk_rows *rows);

/* The first adds the changed rows to a write. Once that is stored, the second marks them unchanged.
 */
void bsk_rows_fill(const bsk_rows *rows, bsk_change *change);
void bsk_rows_stored(bsk_rows *rows);

void bsk_rows_clear(bsk_rows *rows);

#endif
