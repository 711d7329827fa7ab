#include "bus/server/stream/side_tables.h"

#include <endian.h>
#include <xxhash.h>

enum { WHOLE_KEY_BYTES = 200 };

bsk_side_state bsk_side_state_read(const Busker__V1__StreamRow *row) {
    return (bsk_side_state){.generation = row->side_generation,
                            .id_window_ms = row->id_window_ms,
                            .sweep_ms = row->sweep_ms,
                            .delayed = row->delayed,
                            .delayed_serial = row->delayed_serial,
                            .latest_generation = row->latest_generation,
                            .latest_end = row->latest_end};
}

void bsk_side_state_write(const bsk_side_state *state, Busker__V1__StreamRow *row) {
    row->side_generation = state->generation;
    row->id_window_ms = state->id_window_ms;
    row->sweep_ms = state->sweep_ms;
    row->delayed = state->delayed;
    row->delayed_serial = state->delayed_serial;
    row->latest_generation = state->latest_generation;
    row->latest_end = state->latest_end;
}

static void add(bsk_side_key *key, bsk_bytes part) {
    bsk_put(key->bytes + key->size, part);
    key->size += part.size;
}

static void add_number(bsk_side_key *key, uint64_t number) {
    number = htobe64(number);
    add(key, BSK_KEY(number));
}

static void add_pair(bsk_side_key *key, bsk_bytes first, bsk_bytes second) {
    add(key, first);
    key->bytes[key->size++] = '\0';
    add(key, second);
}

void bsk_side_prefix(bsk_side_key *out, bsk_bytes address, uint64_t generation) {
    out->size = 0;
    add_pair(out, address, (bsk_bytes){0});
    add_number(out, generation);
}

void bsk_id_row_key(bsk_side_key *out, bsk_bytes address, uint64_t generation, char letter,
                    uint64_t run, uint64_t index) {
    bsk_side_prefix(out, address, generation);
    out->bytes[out->size++] = letter;
    add_number(out, run);
    add_number(out, index);
}

/* A message's key may be far longer than a store's index takes. */
void bsk_latest_key(bsk_side_key *out, bsk_bytes address, uint64_t generation, bsk_bytes key) {
    bsk_side_prefix(out, address, generation);
    add(out, (bsk_bytes){key.data, BSK_MIN(key.size, WHOLE_KEY_BYTES)});
    if (key.size <= WHOLE_KEY_BYTES) return;
    XXH128_hash_t hash = XXH3_128bits(key.data, key.size);
    add_number(out, hash.high64);
    add_number(out, hash.low64);
}

void bsk_delayed_prefix(bsk_side_key *out, bsk_bytes address, uint64_t generation) {
    bsk_side_prefix(out, address, generation);
    out->bytes[out->size++] = BSK_ROW_DELAYED;
}

void bsk_delayed_key(bsk_side_key *out, bsk_bytes address, uint64_t generation, int64_t due_ms,
                     uint64_t serial) {
    bsk_delayed_prefix(out, address, generation);
    add_number(out, (uint64_t)due_ms);
    add_number(out, serial);
}

void bsk_schedule_key(bsk_side_key *out, bsk_bytes address, uint64_t generation, bsk_bytes name,
                      bsk_bytes sender) {
    bsk_side_prefix(out, address, generation);
    out->bytes[out->size++] = BSK_ROW_SCHEDULE;
    add_pair(out, name, sender);
}

typedef struct {
    bsk_side_scan scan;
    bsk_err err;
} scanning;

static bool visit_row(void *user, bsk_bytes key, bsk_bytes value) {
    scanning *rows = user;
    const bsk_side_scan *scan = &rows->scan;
    size_t length = scan->prefix.size;
    if (key.size < length || memcmp(key.data, scan->prefix.data, length) != 0) return false;
    bsk_bytes rest = {(const char *)key.data + length, key.size - length};
    rows->err = scan->visit(scan->user, key, rest, value);
    return !rows->err && !*scan->stop;
}

bsk_err bsk_scan_side_table(bsk_store *store, bsk_side_scan scan) {
    scanning rows = {.scan = scan};
    bsk_bytes from = scan.from.size ? scan.from : scan.prefix;
    bsk_err err = store->scan(store, bsk_text(scan.table), from, visit_row, &rows);
    return BSK_OR(err, rows.err);
}

bsk_err bsk_side_key_copy(bsk_side_key *out, bsk_bytes key) {
    if (key.size > sizeof out->bytes) return bsk_fail(BSK_EDAMAGED, "a row's key is too long");
    out->size = 0;
    add(out, key);
    return BSK_OK;
}
