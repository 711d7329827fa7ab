/* Each partition of each async projector, as JSON. */
#include "answers.h"
#include "program/document.h"

#include <busker/app.h>

typedef struct {
    document doc;
    bool withholds; /* a projector's error may quote its event */
} projection_list;

static void note_projection(void *user, const bsk_projection_info *projection) {
    projection_list *list = user;
    document *doc = &list->doc;
    const bsk_projection_status *status = projection->status;
    json_t *row = push(doc, json_object_get(doc->root, "projections"), json_object());
    put_text(doc, row, "app", projection->app);
    put_text(doc, row, "name", projection->name);
    put_count(doc, row, "partition", projection->partition);
    put_flag(doc, row, "answered", projection->answered);
    put_count(doc, row, "offset", status->offset);
    put_count(doc, row, "lag", status->lag);
    put_count(doc, row, "skipped", status->skipped);
    put_flag(doc, row, "rebuilding", status->rebuilding);
    put_flag(doc, row, "stuck", projection->answered && status->error);
    bool hidden = list->withholds && projection->answered && status->error;
    put_text(doc, row, "error", hidden ? "`busker projections` shows why" : status->error_text);
    put_count(doc, row, "error_offset", status->error_offset);
    put_count(doc, row, "attempts", status->attempts);
}

bsk_err answer_projections(const question *asked, buffer *out) {
    projection_list list = {{.root = json_object()}, asked->withheld != NULL};
    put(&list.doc, list.doc.root, "projections", json_array());
    bsk_err err = bsk_list_projections(asked->broker.bus, NULL, ANSWER_MS, note_projection, &list);
    return document_finish(&list.doc, err, out);
}
