#include "support/platter.h"

#include "base/options.h"
#include <stdlib.h>
#include <unistd.h>

enum { SECTOR_BYTES = 512 };

/* Followed by its data. With none, the offset is the file's new size. */
typedef struct {
    size_t offset, size;
} change;

/* This runs on the store's threads, where cmocka cannot fail a test. */
static void must(bool worked) {
    if (!worked) abort();
}

static void set_size(bsk_buffer *image, size_t size) {
    if (size > image->size) {
        uint8_t *end = bsk_buffer_reserve(image, NULL, size - image->size);
        must(end);
        memset(end, 0, size - image->size);
    }
    image->size = size;
}

platter platter_open(int fd) {
    platter p = {.fd = fd};
    off_t size = lseek(fd, 0, SEEK_END);
    must(size >= 0);
    set_size(&p.durable, (size_t)size);
    must(!size || pread(fd, p.durable.data, p.durable.size, 0) == size);
    return p;
}

void platter_close(platter *p) {
    close(p->fd);
    bsk_buffer_free(&p->durable, NULL);
    bsk_buffer_free(&p->changes, NULL);
}

void platter_resize(platter *p, size_t size) {
    must(!bsk_buffer_append(&p->changes, NULL, (bsk_bytes){&(change){size, 0}, sizeof(change)}));
}

void platter_write(platter *p, size_t offset, bsk_bytes data) {
    change head = {offset, data.size};
    must(!bsk_buffer_append(&p->changes, NULL, (bsk_bytes){&head, sizeof head}));
    must(!bsk_buffer_append(&p->changes, NULL, data));
}

/* Each sector of the change is stored, unless a roll of `sides` comes up 0. */
static void store_change(platter *p, change c, const uint8_t *data, dice *luck, uint32_t sides) {
    if (!c.size && (!sides || dice_roll(luck, sides))) set_size(&p->durable, c.offset);
    for (size_t at = c.offset, end = c.offset + c.size, next; at < end; at = next) {
        next = sides ? BSK_MIN(end, at - at % SECTOR_BYTES + SECTOR_BYTES) : end;
        if (sides && !dice_roll(luck, sides)) continue;
        set_size(&p->durable, BSK_MAX(next, p->durable.size));
        memcpy(p->durable.data + at, data + (at - c.offset), next - at);
    }
}

/* Of every four changes about `spoilt` are dropped or torn, in no order. */
static void store_changes(platter *p, dice *luck, uint32_t spoilt) {
    for (size_t at = 0; at < p->changes.size;) {
        change c;
        memcpy(&c, p->changes.data + at, sizeof c);
        const uint8_t *data = p->changes.data + at + sizeof c;
        at += sizeof c + c.size;
        if (!spoilt || dice_roll(luck, 4) >= spoilt) store_change(p, c, data, luck, 0);
        else if (dice_roll(luck, 2)) store_change(p, c, data, luck, 2);
    }
    p->changes.size = 0;
}

void platter_sync(platter *p) {
    store_changes(p, NULL, 0);
}

void platter_fail_sync(platter *p, dice *luck) {
    p->behind = true;
    store_changes(p, luck, dice_roll(luck, 5));
}

bool platter_is_current(const platter *p) {
    return !p->behind && !p->changes.size;
}

void platter_lose_power(platter *p, dice *luck) {
    store_changes(p, luck, dice_roll(luck, 5));
    ssize_t size = (ssize_t)p->durable.size;
    must(ftruncate(p->fd, size) == 0);
    must(!size || pwrite(p->fd, p->durable.data, p->durable.size, 0) == size);
    p->behind = false;
}
