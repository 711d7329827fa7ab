#include "bus/source/checked_reader.h"

#include "bus/client/consumer.h"
#include <busker/stream.h>

enum { ASK_MS = 1000 };

bsk_err bsk_checked_reader_open(bsk_checked_reader *self, const bsk_stream_id *stream,
                                const bsk_consumer_options *options, int64_t timeout_ms) {
    self->stream = stream;
    /* A forwarder had the right when it began. Its reader reports a denial, for its group too. */
    bsk_bus bus = *stream->bus;
    bus.awaits_rights = !options->group;
    bus.hides_denials = options->group;
    return bsk_consumer_open(&bus, stream->address, options, timeout_ms, &self->consumer);
}

void bsk_checked_reader_close(bsk_checked_reader *self) {
    bsk_consumer_close(self->consumer);
    self->consumer = NULL;
    self->next = self->count = self->session = 0;
    self->reconnected = false;
}

static bsk_err replaced(const bsk_checked_reader *self) {
    return bsk_fail(BSK_ENOTFOUND, "%s has been replaced, or restored from a copy",
                    self->stream->address);
}

/* Losses show in the offsets, and published errors are not stored. */
static bsk_err hear_errors(bsk_checked_reader *self) {
    const bsk_channel_error *error;
    bsk_err err;
    while (!(err = bsk_next_error(self->consumer, 0, &error)))
        if (error->kind == BSK_GAP) return replaced(self);
    return err == BSK_ETIMEOUT ? BSK_OK : err;
}

/* A consumer hears of a new identity only if it knew the old one, so ask after each batch. */
static bsk_err verify(bsk_checked_reader *self) {
    if (!bsk_consumer_is_connected(self->consumer)) return BSK_OK;
    bsk_stream_info info = {.size = sizeof info};
    bsk_err err = bsk_stream_get_info(self->stream->bus, self->stream->address, ASK_MS, &info);
    if (err) return err == BSK_EDAMAGED ? err : BSK_OK; /* else ask again; a right may return */
    self->verified = info.identity == self->stream->identity;
    return self->verified ? BSK_OK : replaced(self);
}

bsk_err bsk_checked_reader_peek(bsk_checked_reader *self, int64_t timeout_ms,
                                const bsk_delivery **out) {
    *out = NULL;
    if (self->next == self->count) {
        self->next = self->count = 0;
        self->verified = false;
        bsk_err err = bsk_next_batch(self->consumer, timeout_ms, self->batch,
                                     BSK_CHECKED_READER_BATCH, &self->count);
        if (err) return err == BSK_ETIMEOUT ? hear_errors(self) : err;
        self->reconnected |= self->batch[0]->received->session != self->session;
        self->session = self->batch[0]->received->session;
    }
    if (!self->verified) {
        bsk_err err = verify(self);
        if (!err) err = hear_errors(self);
        if (err || !self->verified) return err;
    }
    *out = self->batch[self->next];
    return BSK_OK;
}

void bsk_checked_reader_advance(bsk_checked_reader *self) {
    bsk_ack(self->batch[self->next++],
            NULL); /* one from an ended link settles nothing, harmlessly */
}
