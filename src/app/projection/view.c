#include "app/projection/view.h"

#include "app/projection/editions.h"
#include "base/options.h"
#include "base/text.h"

bsk_err bsk_project_view(void *user, const bsk_event *event, bsk_storages *state,
                         bsk_intents *intents) {
    (void)state;
    const bsk_view *view = &((const bsk_compiled_view *)user)->view;
    char key_scratch[BSK_ROW_KEY_MAX], value_scratch[BSK_ROW_KEY_MAX];
    if (event->is_deletion && view->fold != BSK_LATEST) return BSK_OK;
    bsk_bytes key = view->key ? view->key(event, key_scratch) : event->key;
    if (event->is_deletion) return bsk_intend(intents, BSK_DELETE, view->name, key, (bsk_bytes){0});
    if (view->fold != BSK_LATEST)
        return bsk_intend_add(intents, view->name, key,
                              view->fold == BSK_SUM ? view->amount(event) : 1);
    bsk_bytes value = view->value ? view->value(event, value_scratch) : event->payload;
    return bsk_intend(intents, BSK_PUT, view->name, key, value);
}

typedef Busker__V1__ViewRow view_row;

typedef struct {
    const bsk_view *view;
    const bsk_request_mail *request;
    bsk_arena *arena;
    const bsk_cached_row *own; /* optional: what to take in place of its partition's row */
    bsk_editions editions;
    bsk_page page;
    view_row *last;
    bsk_bytes next;
    bsk_err err;
} reading;

static ProtobufCBinaryData keep(reading *read, bsk_bytes bytes) {
    const char *copy = bsk_arena_text(read->arena, bytes);
    if (!copy) read->err = bsk_no_memory();
    return bsk_to_proto((bsk_bytes){copy, copy ? bytes.size : 0});
}

static void merge(reading *read, view_row *into, const bsk_app_table_row *row) {
    int64_t number;
    if (read->view->fold == BSK_LATEST) {
        if (row->time_ns >= into->time_ns) into->value = keep(read, row->value);
    } else if (!bsk_read_integer(row->value, &number) ||
               __builtin_add_overflow(into->number, number, &into->number)) {
        read->err = bsk_fail(BSK_EFAILED, "row '%.*s' of %s is not a number, or overflows",
                             BSK_SHOW(row->key), read->view->name);
    } else {
        into->value = keep(read, bsk_write_integer(into->number, &(bsk_digits){""}));
    }
    into->time_ns = BSK_MAX(into->time_ns, row->time_ns);
}

static uint32_t partition_of(const bsk_app_table_row *row) {
    return row->partition % BSK_SECOND_SIDE;
}

static bool is_served(const reading *read, const bsk_app_table_row *row) {
    return partition_of(row) < BSK_MOST_PARTITIONS &&
           read->editions.sides[partition_of(row)] == (row->partition >= BSK_SECOND_SIDE);
}

static bool add_row(reading *read, const bsk_app_table_row *row) {
    const bsk_request_mail *request = read->request;
    if (!read->last || !bsk_bytes_equal(bsk_from_proto(read->last->key), row->key)) {
        if (!bsk_page_has_room(&read->page, request, row->key.size + row->value.size)) {
            read->next = bsk_from_proto(keep(read, row->key));
            return false;
        }
        read->last = bsk_page_add(&read->page, read->arena, &busker__v1__view_row__descriptor);
        if (read->last) read->last->key = keep(read, row->key);
        else read->err = bsk_no_memory();
    }
    if (read->last && !read->err) merge(read, read->last, row);
    return !read->err;
}

static bool take_row(void *user, const bsk_app_table_row *row) {
    reading *read = user;
    const bsk_request_mail *request = read->request;
    if (request->to.len && bsk_bytes_compare(row->key, bsk_from_proto(request->to)) >= 0)
        return false;
    bool left_out = !is_served(read, row) ||
                    (request->has_only && partition_of(row) != request->only) ||
                    (read->own && partition_of(row) == partition_of(&read->own->row));
    return left_out || add_row(read, row);
}

/* The rows of a side that readers have left are deleted, so a scan counts only if the same sides
 * are in use after it as before. */
static bsk_err scan_served(const bsk_compiled_schema *schema, const bsk_compiled_view *view,
                           reading *read) {
    bsk_editions now;
    bsk_err err = bsk_editions_read(schema, view->table.owner, &now);
    for (bool same = false; !err && !same;) {
        *read = (reading){read->view, read->request, read->arena, read->own, .editions = now};
        if (!now.whole && !read->own) break;
        err = bsk_app_table_scan(schema, &view->table, 0, bsk_from_proto(read->request->from),
                                 take_row, read);
        if (!err) err = BSK_OR(read->err, bsk_editions_read(schema, view->table.owner, &now));
        same = now.whole == read->editions.whole && now.served == read->editions.served &&
               memcmp(now.sides, read->editions.sides, sizeof now.sides) == 0;
    }
    return err;
}

static bool find_served_row(void *user, const bsk_app_table_row *row) {
    reading *read = user;
    read->editions.whole = is_served(read, row);
    return !read->editions.whole;
}

/* A view of which the older version has no row at all may be one that the new version has added. */
static bsk_err check_whole(const bsk_compiled_schema *schema, const bsk_compiled_view *view,
                           reading *read) {
    const bsk_projector *owner = &view->table.owner->projector;
    bool older = bsk_edition_version(read->editions.served) != owner->version;
    bsk_err err = BSK_OK;
    if (read->editions.whole && older && !read->page.count) {
        read->editions.whole = false;
        err = bsk_app_table_scan(schema, &view->table, 0, bsk_text(""), find_served_row, read);
    }
    if (err || read->editions.whole) return err;
    return bsk_fail(BSK_EUNREACHABLE, "view %s has yet to catch up: projector %s is building it",
                    view->view.name, owner->name);
}

bsk_err bsk_view_read(const bsk_compiled_schema *schema, const bsk_compiled_view *view,
                      const bsk_request_mail *request, bsk_arena *arena, bsk_reply_mail *reply) {
    if (request->from.len > BSK_ROW_KEY_MAX)
        return bsk_fail(BSK_ETOOBIG, "a row's key is at most 1 KiB");
    reading read = {.view = &view->view, .request = request, .arena = arena};
    bsk_err err = scan_served(schema, view, &read);
    if (!err) err = check_whole(schema, view, &read);
    reply->rows = (view_row **)read.page.items;
    reply->n_rows = read.page.count;
    reply->next = bsk_to_proto(read.next);
    return err;
}

bsk_err bsk_view_merge_with(const bsk_compiled_schema *schema, const bsk_compiled_view *view,
                            const bsk_cached_row *own, bsk_arena *arena, bsk_bytes *value) {
    bsk_bytes key = own->row.key;
    bsk_request_mail request = BUSKER__V1__REQUEST__INIT;
    request.from = bsk_to_proto(key);
    request.to = bsk_to_proto((bsk_bytes){bsk_arena_text(arena, key), key.size + 1});
    if (!request.to.data) return bsk_no_memory();
    reading read = {.view = &view->view, .request = &request, .arena = arena, .own = own};
    bsk_err err = scan_served(schema, view, &read);
    if (!err && own->present && !add_row(&read, &own->row)) err = read.err;
    if (err) return err;
    if (!read.last) return bsk_fail(BSK_ENOTFOUND, "there is no row '%.*s'", BSK_SHOW(key));
    *value = bsk_from_proto(read.last->value);
    return BSK_OK;
}
