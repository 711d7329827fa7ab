/* bsk_store_mark_restored: gives every stream of a restored store a new identity. */
#include "base/clock.h"
#include "base/options.h"
#include "bus/server/stream/group.h"
#include "bus/server/stream/identity_history.h"
#include "store/copy.h"
#include "store/walk.h"
#include "store/writer.h"
#include <busker/recovery.h>

enum { ROWS_PER_WRITE = 1024 };

typedef struct renewal {
    bsk_store *store;
    bsk_restored_options options;
    bsk_change *change;
    size_t rows;
    const ProtobufCMessageDescriptor *type; /* of the table in hand */
    bsk_err (*renew)(struct renewal *self, bsk_bytes key, const void *row);
} renewal;

static bsk_err flush(renewal *self) {
    bsk_err err = self->change ? bsk_change_commit_directly(self->store, self->change) : BSK_OK;
    bsk_change_unref(self->change);
    self->change = NULL;
    return err;
}

static bsk_err put(renewal *self, const char *table, bsk_bytes key, const ProtobufCMessage *row) {
    if (!self->change)
        self->change = bsk_change_new(&self->options.allocator, bsk_text("busker.restore"), 0);
    if (!self->change) return bsk_no_memory();
    bsk_change_put(self->change, table, key, row);
    return ++self->rows % ROWS_PER_WRITE ? BSK_OK : flush(self);
}

static bsk_err renew_stream(renewal *self, bsk_bytes address, const void *stored) {
    Busker__V1__StreamRow row = *(const Busker__V1__StreamRow *)stored;
    bsk_identity_history history;
    bsk_log_extent log;
    bsk_err err = bsk_identity_history_read(&history, &row);
    if (!err) err = self->store->extent(self->store, address, &log);
    if (err) return err;
    bsk_identity_history_add(&history, row.identity, log.end);
    bsk_identity_history_lend(&history, &row);
    row.identity = self->options.random.next(self->options.random.user) | 1;
    row.forward_id = 0; /* the new identity names its forwarders */
    return put(self, "streams", address, &row.base);
}

/* `user` is an identity, which becomes the stream's present one if it is among its former ones. */
static bsk_err update_identity(void *user, bsk_bytes name, const void *stored) {
    (void)name;
    const Busker__V1__StreamRow *row = stored;
    uint64_t *identity = user;
    bsk_identity_history history;
    bsk_err err = bsk_identity_history_read(&history, row);
    if (!err && bsk_identity_history_find(&history, *identity, &(uint64_t){0}))
        *identity = row->identity;
    return err;
}

/* A group's record of its redrives names its dead-letter stream by identity. */
static bsk_err renew_group(renewal *self, bsk_bytes key, const void *stored) {
    Busker__V1__GroupRow row = *(const Busker__V1__GroupRow *)stored;
    if (!row.dead_identity) return BSK_OK;
    size_t length = key.size ? strnlen(key.data, key.size) : 0;
    if (length == key.size) return BSK_EBADMSG;
    char dead[BSK_DEAD_ADDRESS_SIZE];
    bsk_dead_letter_address((bsk_bytes){key.data, length},
                            (bsk_bytes){(const char *)key.data + length + 1, key.size - length - 1},
                            dead);
    bsk_err err = bsk_scan_table(self->store, &self->options.allocator,
                                 (bsk_table_scan){"streams", &busker__v1__stream_row__descriptor,
                                                  bsk_text(dead), true, .read = update_identity,
                                                  .user = &row.dead_identity});
    return err ? err : put(self, "groups", key, &row.base);
}

static bsk_err renew_stored(void *user, bsk_bytes key, bsk_bytes value) {
    renewal *self = user;
    bsk_arena arena;
    void *row;
    bsk_arena_init(&arena, &self->options.allocator);
    bsk_err err = bsk_proto_unpack(self->type, value, &arena, &row);
    if (!err) err = self->renew(self, key, row);
    bsk_arena_free(&arena);
    return err == BSK_EBADMSG ? bsk_wrap(BSK_EDAMAGED, "a %s is damaged", self->type->short_name)
                              : err;
}

static bsk_err renew_table(renewal *self, const char *table, const ProtobufCMessageDescriptor *type,
                           bsk_err (*renew)(renewal *self, bsk_bytes key, const void *row)) {
    self->type = type;
    self->renew = renew;
    bsk_err err = bsk_store_each_row(self->store, bsk_text(table), &self->options.allocator,
                                     renew_stored, self);
    return err ? err : flush(self);
}

bsk_err bsk_store_mark_restored(bsk_store *store, const bsk_restored_options *options) {
    renewal self = {.store = store};
    bsk_err err = BSK_READ_OPTIONS(&self.options, options);
    if (err) return err;
    if (!store) return bsk_fail(BSK_EINVAL, "there is no store to mark");
    bsk_default_random(&self.options.random);
    err = bsk_store_check_unused(store);
    if (!err)
        err = renew_table(&self, "streams", &busker__v1__stream_row__descriptor, renew_stream);
    if (!err) err = renew_table(&self, "groups", &busker__v1__group_row__descriptor, renew_group);
    bsk_change_unref(self.change);
    return err;
}
