#include "unacked.h"

#include "frames.h"

enum { KEPT_BYTES = 8 << 20 };

bsk_err unacked_add(unacked *self, bsk_bytes payload) {
    size_t size = self->list.size;
    bsk_err err = list_append(&self->list, payload);
    if (err) self->list.size = size;
    else self->count++;
    return err;
}

static bool take(const unacked *self, size_t *at, bsk_bytes *out) {
    if (*at == self->list.size) return false;
    bsk_bytes rest = {self->list.data + *at, self->list.size - *at};
    bool taken = list_take(&rest, out);
    *at = self->list.size - rest.size;
    return taken;
}

bool unacked_peek(const unacked *self, bsk_bytes *out) {
    return take(self, &(size_t){self->unsent}, out);
}

void unacked_mark_sent(unacked *self) {
    self->in_flight += take(self, &self->unsent, &(bsk_bytes){0});
}

/* The remaining bytes move to the front only once they are the smaller part, so each byte moves
 * once on average. */
void unacked_forget(unacked *self, uint64_t count) {
    for (uint64_t i = 0; i < count; i++) take(self, &self->oldest, &(bsk_bytes){0});
    self->count -= count;
    self->in_flight -= count;
    size_t rest = self->list.size - self->oldest;
    if (rest >= self->oldest) return;
    memmove(self->list.data, self->list.data + self->oldest, rest);
    self->list.size = rest;
    self->unsent -= self->oldest;
    self->oldest = 0;
    if (!rest && self->list.capacity > KEPT_BYTES) bsk_buffer_free(&self->list, NULL);
}

void unacked_rewind(unacked *self) {
    self->unsent = self->oldest;
    self->in_flight = 0;
}

void unacked_free(unacked *self) {
    bsk_buffer_free(&self->list, NULL);
}
