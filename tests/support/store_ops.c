#include "support/store_ops.h"

#include "support/check.h"
#include "support/seed.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <xxhash.h>

bsk_err commit_one(bsk_store *store, bsk_write *write) {
    store->commit(store, &write, 1);
    return write->result ? bsk_fail(write->result, "%s", write->reason) : BSK_OK;
}

bsk_bytes filler(size_t from, size_t size) {
    static uint64_t words[FILLER_BYTES / sizeof(uint64_t)];
    dice d = {0};
    if (!words[0])
        for (size_t i = 0; i < COUNT_OF(words); i++) words[i] = dice_next(&d);
    if (from + size > FILLER_BYTES) abort();
    return (bsk_bytes){(const uint8_t *)words + from, size};
}

bsk_log_extent extent_in(bsk_store *store, bsk_bytes log) {
    bsk_log_extent extent = {7, 7, 7, 7};
    assert_ok(store->extent(store, log, &extent));
    return extent;
}

uint64_t seek_in(bsk_store *store, bsk_bytes log, bsk_seek by, int64_t value) {
    uint64_t offset = UINT64_MAX;
    assert_ok(store->seek(store, log, by, value, &offset));
    return offset;
}

BSK_PRINTF(2, 3) static void add(listing *to, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    size_t room = sizeof to->text - to->length;
    size_t length = (size_t)vsnprintf(to->text + to->length, room, format, arguments);
    va_end(arguments);
    if (length >= room) abort();
    to->length += length;
}

static void add_bytes(listing *to, bsk_bytes bytes, char end) {
    const uint8_t *data = bytes.data;
    if (bytes.size > 8) add(to, "<%zu#%x>", bytes.size, (unsigned)XXH3_64bits(data, bytes.size));
    else
        for (size_t i = 0; i < bytes.size; i++)
            add(to, data[i] > ' ' && data[i] <= '~' ? "%c" : "<%02x>", data[i]);
    add(to, "%c", end);
}

bool list_record(void *to_listing, const bsk_record *record) {
    listing *to = to_listing;
    add(to, "%" PRIu64 "+%" PRIu32 "@%" PRId64 ":", record->first, record->count, record->time_ns);
    add_bytes(to, record->data, ' ');
    return --to->visits_left != 0;
}

bool list_row(void *to_listing, bsk_bytes key, bsk_bytes value) {
    listing *to = to_listing;
    add_bytes(to, key, '=');
    add_bytes(to, value, ' ');
    return --to->visits_left != 0;
}

static listing latest;

const char *log_text(bsk_store *store, bsk_bytes log, uint64_t offset) {
    latest = (listing){0};
    assert_ok(store->read(store, log, offset, list_record, &latest));
    return latest.text;
}

const char *table_text(bsk_store *store, bsk_bytes table, bsk_bytes from) {
    latest = (listing){0};
    assert_ok(store->scan(store, table, from, list_row, &latest));
    return latest.text;
}

static void ignore_value(void *user, size_t index, bsk_bytes value) {
    (void)user, (void)index, (void)value;
}

bsk_err try_get(bsk_store *store, bsk_bytes table, bsk_bytes key) {
    return store->get(store, table, &key, 1, ignore_value, NULL);
}
