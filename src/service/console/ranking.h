/* Sorting all the rows of a list, and choosing the page of them that a request asks for with
 * `sort`, `order`, `skip` and `limit`. */
#ifndef SERVICE_CONSOLE_RANKING_H
#define SERVICE_CONSOLE_RANKING_H

#include "handlers.h"
#include "program/document.h"

/* What a row sorts by: the number, and then the text if there is one. */
typedef struct {
    double number;
    const char *text;
} sort_key;

typedef struct {
    const char *name;
    sort_key (*key_of)(const void *row);
} sort_column;

/* Defines a `key_of` for rows of that type. The arguments that follow initialise the sort_key, and
 * may use `row`. */
#define SORT_KEY(function, type, ...)           \
    static sort_key function(const void *any) { \
        const type *row = any;                  \
        return (sort_key){__VA_ARGS__};         \
    }

typedef struct {
    const sort_column *column;
    bool descending;
    uint64_t skip, limit;
    bsk_buffer entries;
    bool incomplete;
} ranking;

/* `columns` ends with an empty one, and its first is the default. Call ranking_free even after a
 * failure. */
bsk_err ranking_init(ranking *self, const http_request *request, const sort_column *columns);
void ranking_free(ranking *self);

/* Borrows the row. Rows with equal keys stay in the order in which they were added. */
void ranking_add(ranking *self, const void *row);

/* Sorts, and visits the rows of the page; or of the last page, if `skip` lies beyond it. Sets
 * `matched` and `skip` in the object. */
void ranking_finish(ranking *self, document *doc, json_t *object,
                    void (*visit)(void *user, const void *row), void *user);

#endif
