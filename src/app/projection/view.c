#include "app/projection/view.h"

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

static bool take_row(void *user, const bsk_app_table_row *row) {
    reading *read = user;
    const bsk_request_mail *request = read->request;
    if (request->to.len && bsk_bytes_compare(row->key, bsk_from_proto(request->to)) >= 0)
        return false;
    if (request->has_only && row->partition != request->only) return true;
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

bsk_err bsk_view_read(const bsk_compiled_schema *schema, const bsk_compiled_view *view,
                      const bsk_request_mail *request, bsk_arena *arena, bsk_reply_mail *reply) {
    if (request->from.len > BSK_ROW_KEY_MAX)
        return bsk_fail(BSK_ETOOBIG, "a row's key is at most 1 KiB");
    reading read = {.view = &view->view, .request = request, .arena = arena};
    bsk_err err =
        bsk_app_table_scan(schema, &view->table, 0, bsk_from_proto(request->from), take_row, &read);
    reply->rows = (view_row **)read.page.items;
    reply->n_rows = read.page.count;
    reply->next = bsk_to_proto(read.next);
    return err ? err : read.err;
}
