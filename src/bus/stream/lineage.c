#include "bus/stream/lineage.h"

#include "base/clock.h"
#include "base/options.h"
#include "store/copy.h"
#include "store/walk.h"
#include "store/writer.h"
#include <busker/recovery.h>

enum { ROWS_PER_WRITE = 1024 };

static void add(bsk_lineage *lineage, uint64_t identity, uint64_t end) {
    if (lineage->count == BSK_LINEAGE_MAX) {
        size_t kept = --lineage->count * sizeof(uint64_t);
        memmove(lineage->identities, lineage->identities + 1, kept);
        memmove(lineage->ends, lineage->ends + 1, kept);
    }
    lineage->identities[lineage->count] = identity;
    lineage->ends[lineage->count++] = end;
}

bsk_err bsk_lineage_read(bsk_lineage *out, const Busker__V1__StreamRow *row) {
    out->count = 0;
    if (row->n_former_identities != row->n_former_ends)
        return bsk_fail(BSK_EBADMSG, "its former identities and ends are out of step");
    for (size_t i = 0; i < row->n_former_ends; i++)
        add(out, row->former_identities[i], row->former_ends[i]);
    return BSK_OK;
}

void bsk_lineage_lend(bsk_lineage *lineage, Busker__V1__StreamRow *row) {
    row->n_former_identities = row->n_former_ends = lineage->count;
    row->former_identities = lineage->identities;
    row->former_ends = lineage->ends;
}

bool bsk_lineage_find(const bsk_lineage *lineage, uint64_t identity, uint64_t *end) {
    for (size_t i = 0; i < lineage->count; i++) {
        if (lineage->identities[i] != identity) continue;
        *end = lineage->ends[i];
        return true;
    }
    return false;
}

typedef struct {
    bsk_store *store;
    bsk_restored_options options;
    bsk_change *change;
    size_t rows;
} renewal;

static bsk_err flush(renewal *self) {
    bsk_err err = self->change ? bsk_change_commit_directly(self->store, self->change) : BSK_OK;
    bsk_change_unref(self->change);
    self->change = NULL;
    return err;
}

static bsk_err renew(renewal *self, bsk_bytes address, Busker__V1__StreamRow row) {
    bsk_lineage lineage;
    bsk_log_extent log;
    bsk_err err = bsk_lineage_read(&lineage, &row);
    if (!err) err = self->store->extent(self->store, address, &log);
    if (err) return err;
    if (!self->change)
        self->change = bsk_change_new(&self->options.allocator, bsk_text("busker.restore"), 0);
    if (!self->change) return bsk_no_memory();
    add(&lineage, row.identity, log.end);
    bsk_lineage_lend(&lineage, &row);
    row.identity = self->options.random.next(self->options.random.user) | 1;
    row.forward_id = 0; /* the new identity names its forwarders */
    bsk_change_put(self->change, "streams", address, &row.base);
    return ++self->rows % ROWS_PER_WRITE ? BSK_OK : flush(self);
}

static bsk_err renew_stored(void *user, bsk_bytes address, bsk_bytes value) {
    renewal *self = user;
    bsk_arena arena;
    void *row;
    bsk_arena_init(&arena, &self->options.allocator);
    bsk_err err = bsk_proto_unpack(&busker__v1__stream_row__descriptor, value, &arena, &row);
    if (!err) err = renew(self, address, *(Busker__V1__StreamRow *)row);
    bsk_arena_free(&arena);
    return err == BSK_EBADMSG ? bsk_wrap(BSK_EDAMAGED, "a StreamRow is damaged") : err;
}

bsk_err bsk_store_mark_restored(bsk_store *store, const bsk_restored_options *options) {
    renewal self = {.store = store};
    bsk_err err = BSK_READ_OPTIONS(&self.options, options);
    if (err) return err;
    if (!store) return bsk_fail(BSK_EINVAL, "there is no store to mark");
    bsk_default_random(&self.options.random);
    err = bsk_store_check_unused(store);
    if (!err)
        err = bsk_store_each_row(store, bsk_text("streams"), &self.options.allocator, renew_stored,
                                 &self);
    if (!err) err = flush(&self);
    bsk_change_unref(self.change);
    return err;
}
