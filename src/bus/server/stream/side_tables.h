/* The tables beside a stream's log: "ids", "delayed" and "latest". proto/busker/v1/store.proto has
 * their rows. They are read as needed, so a write that depends on them is first planned (plan.h).
 */
#ifndef BSK_BUS_SERVER_STREAM_SIDE_TABLES_H
#define BSK_BUS_SERVER_STREAM_SIDE_TABLES_H

#include "actor/internal.h"
#include "bus/protocol/address.h"
#include "bus/protocol/append_options.h"
#include "busker/v1/store.pb-c.h"
#include "store/writer.h"

#define BSK_IDS_TABLE "ids"
#define BSK_DELAYED_TABLE "delayed"
#define BSK_LATEST_TABLE "latest"

enum { BSK_ROW_DELAYED = 'd', BSK_ROW_SCHEDULE = 'n' };
enum { BSK_DEFAULT_ID_WINDOW_MS = 24 * 60 * 60 * 1000 };
enum { BSK_SWEEP_AT_ONCE = 1 }; /* as `sweep_ms` */

/* What the stream's own row says of them: see StreamRow. */
typedef struct {
    uint64_t generation;
    int64_t id_window_ms, sweep_ms;
    uint64_t delayed, delayed_serial;
    uint64_t latest_generation, latest_end;
} bsk_side_state;

bsk_side_state bsk_side_state_read(const Busker__V1__StreamRow *row);
void bsk_side_state_write(const bsk_side_state *state, Busker__V1__StreamRow *row);

static inline int64_t bsk_id_window_ms(const bsk_side_state *state) {
    return BSK_OR(state->id_window_ms, BSK_DEFAULT_ID_WINDOW_MS);
}

/* A key, or the beginning of one. */
typedef struct {
    size_t size;
    char bytes[BSK_ADDRESS_MAX + 1 + sizeof(uint64_t) + 2 + BSK_SENDER_MAX + BSK_NAME_MAX];
} bsk_side_key;

static inline bsk_bytes bsk_side_bytes(const bsk_side_key *key) {
    return (bsk_bytes){key->bytes, key->size};
}

/* Each of these begins the key anew. The first is what all keys of a generation begin with. */
void bsk_side_prefix(bsk_side_key *out, bsk_bytes address, uint64_t generation);
void bsk_id_row_key(bsk_side_key *out, bsk_bytes address, uint64_t generation, char letter,
                    uint64_t run, uint64_t index);
void bsk_latest_key(bsk_side_key *out, bsk_bytes address, uint64_t generation, bsk_bytes key);
void bsk_delayed_prefix(bsk_side_key *out, bsk_bytes address, uint64_t generation);
void bsk_delayed_key(bsk_side_key *out, bsk_bytes address, uint64_t generation, int64_t due_ms,
                     uint64_t serial);
/* With an empty sender, it is also what the keys of every sender's rows for that name begin with.
 */
void bsk_schedule_key(bsk_side_key *out, bsk_bytes address, uint64_t generation, bsk_bytes name,
                      bsk_bytes sender);

typedef struct {
    const char *table;
    bsk_bytes prefix; /* of the keys */
    bsk_bytes from;   /* by default, the prefix */
    /* `rest` is what follows the prefix in `key`. It must not call the store. */
    bsk_err (*visit)(void *user, bsk_bytes key, bsk_bytes rest, bsk_bytes value);
    void *user;
    const bool *stop; /* `visit` sets it to end the scan */
} bsk_side_scan;

/* Blocks. */
bsk_err bsk_scan_side_table(bsk_store *store, bsk_side_scan scan);

/* Keeps a key that a scan has shown. */
bsk_err bsk_side_key_copy(bsk_side_key *out, bsk_bytes key);

#endif
