#include "ranking.h"

#include "program/units.h"

#include <math.h>
#include <stdlib.h>

enum { DEFAULT_ROWS = 50, MOST_ROWS = 500 };

typedef struct {
    sort_key key;
    const void *row;
    uint32_t place;
    int32_t direction; /* 1 or -1; qsort passes nothing else to its comparison */
} entry;

bsk_err ranking_init(ranking *self, const http_request *request, const sort_column *columns) {
    *self = (ranking){.column = columns, .limit = DEFAULT_ROWS};
    while (request->sort && strcmp(self->column->name, request->sort) != 0)
        if (!(++self->column)->name)
            return bsk_fail(BSK_EINVAL, "this list cannot be sorted by '%s'", request->sort);
    self->descending = request->order && strcmp(request->order, "down") == 0;
    if (request->order && !self->descending && strcmp(request->order, "up") != 0)
        return bsk_fail(BSK_EINVAL, "order is up or down");
    if (request->skip && parse_count(request->skip, &self->skip))
        return bsk_fail(BSK_EINVAL, "skip is a number of rows");
    if (request->limit &&
        (parse_count(request->limit, &self->limit) || !self->limit || self->limit > MOST_ROWS))
        return bsk_fail(BSK_EINVAL, "limit is from 1 to %d", MOST_ROWS);
    return BSK_OK;
}

void ranking_free(ranking *self) {
    bsk_buffer_free(&self->entries, NULL);
}

void ranking_add(ranking *self, const void *row) {
    entry added = {self->column->key_of(row), row, (uint32_t)(self->entries.size / sizeof added),
                   self->descending ? -1 : 1};
    if (isnan(added.key.number)) added.key.number = 0; /* another node may send one as a rate */
    if (bsk_buffer_append(&self->entries, NULL, (bsk_bytes){&added, sizeof added}))
        self->incomplete = true;
}

static int compare(const void *left, const void *right) {
    const entry *a = left, *b = right;
    int order = (a->key.number > b->key.number) - (a->key.number < b->key.number);
    if (!order && a->key.text) order = strcmp(a->key.text, b->key.text);
    if (order) return order > 0 ? a->direction : -a->direction;
    return (a->place > b->place) - (a->place < b->place);
}

void ranking_finish(ranking *self, document *doc, json_t *object,
                    void (*visit)(void *user, const void *row), void *user) {
    entry *entries = (void *)self->entries.data;
    size_t count = self->entries.size / sizeof *entries;
    if (count) qsort(entries, count, sizeof *entries, compare);
    if (self->skip >= count) self->skip = count ? (count - 1) / self->limit * self->limit : 0;
    for (size_t i = self->skip; i < count && i < self->skip + self->limit; i++)
        visit(user, entries[i].row);
    doc->incomplete |= self->incomplete;
    put_count(doc, object, "matched", count);
    put_count(doc, object, "skip", self->skip);
    put_count(doc, object, "limit", self->limit);
}
