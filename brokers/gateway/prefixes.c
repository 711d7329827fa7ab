#include "prefixes.h"

#include <stdlib.h>

typedef struct {
    void *subscriber;
    uint8_t *bytes;
    size_t size;
} entry;

typedef struct {
    entry *first, *end;
} range;

static range all_of(const prefixes *self) {
    entry *first = (entry *)(void *)self->entries.data;
    return (range){first, first ? first + self->entries.size / sizeof *first : NULL};
}

/* Among entries that agree before `place`, the first whose byte there is at least `byte`. */
static entry *lower_bound(range among, size_t place, int byte) {
    while (among.first != among.end) {
        entry *middle = among.first + (among.end - among.first) / 2;
        if (middle->size == place || middle->bytes[place] < byte) among.first = middle + 1;
        else among.end = middle;
    }
    return among.first;
}

static range narrow(range among, bsk_bytes text, size_t place) {
    int byte = ((const uint8_t *)text.data)[place];
    return (range){lower_bound(among, place, byte), lower_bound(among, place, byte + 1)};
}

/* The entries that begin with `prefix`; those equal to it come first. */
static range beginning_with(const prefixes *self, bsk_bytes prefix) {
    range found = all_of(self);
    for (size_t place = 0; place < prefix.size; place++) found = narrow(found, prefix, place);
    return found;
}

bsk_err prefixes_add(prefixes *self, bsk_bytes prefix, void *subscriber) {
    entry added = {subscriber, malloc(prefix.size + 1), prefix.size};
    if (!added.bytes || !bsk_buffer_reserve(&self->entries, NULL, sizeof added)) {
        free(added.bytes);
        return bsk_fail(BSK_ENOMEM, "out of memory");
    }
    memcpy(added.bytes, prefix.data, prefix.size);
    entry *place = beginning_with(self, prefix).first;
    memmove(place + 1, place, (size_t)(all_of(self).end - place) * sizeof added);
    *place = added;
    self->entries.size += sizeof added;
    return BSK_OK;
}

void prefixes_remove(prefixes *self, bsk_bytes prefix, const void *subscriber) {
    range found = beginning_with(self, prefix);
    for (entry *each = found.first; each != found.end && each->size == prefix.size; each++) {
        if (each->subscriber != subscriber) continue;
        free(each->bytes);
        memmove(each, each + 1, (size_t)(all_of(self).end - each - 1) * sizeof *each);
        self->entries.size -= sizeof *each;
        return;
    }
}

void prefixes_remove_all(prefixes *self, const void *subscriber) {
    range all = all_of(self);
    size_t kept = 0;
    for (entry *each = all.first; each != all.end; each++) {
        if (each->subscriber == subscriber) free(each->bytes);
        else all.first[kept++] = *each;
    }
    self->entries.size = kept * sizeof(entry);
    if (!kept) bsk_buffer_free(&self->entries, NULL);
}

void prefixes_match(const prefixes *self, bsk_bytes text, void (*visit)(void *subscriber)) {
    range left = all_of(self);
    for (size_t place = 0; left.first != left.end; left = narrow(left, text, place++)) {
        for (; left.first != left.end && left.first->size == place; left.first++)
            visit(left.first->subscriber);
        if (place == text.size) return;
    }
}
