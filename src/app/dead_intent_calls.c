/* The calls that list, redrive and discard a projector's dead letters. */
#include "actor/internal.h"
#include "app/app.h"
#include "app/projection/entity_log.h"
#include <busker/dead_intents.h>

static bsk_err ask_about(bsk_app *app, Busker__V1__Request__Kind kind,
                         const bsk_dead_intent *letter, int64_t timeout_ms, bsk_out out) {
    bsk_request_mail request = BUSKER__V1__REQUEST__INIT;
    request.kind = kind;
    request.subject = bsk_to_proto(bsk_text(letter->projector));
    request.partition = letter->event.partition;
    request.offset = letter->event.offset;
    request.stable_key = bsk_to_proto(bsk_text(letter->stable_key));
    request.timeout_ms = timeout_ms;
    return bsk_app_ask(app, &request, out);
}

bsk_err bsk_projection_redrive(bsk_app *app, const bsk_dead_intent *letter, int64_t timeout_ms) {
    return ask_about(app, BSK_REQUEST(REDRIVE), letter, timeout_ms, BSK_NO_OUT);
}

bsk_err bsk_projection_discard_dead(bsk_app *app, const bsk_dead_intent *letter,
                                    int64_t timeout_ms) {
    return ask_about(app, BSK_REQUEST(DISCARD), letter, timeout_ms, BSK_NO_OUT);
}

typedef struct {
    bsk_app app; /* a copy, since it may be closed meanwhile */
    const char *projector;
    int64_t timeout_ms;
    bsk_err (*visit)(void *user, const bsk_dead_intent *letter);
    void *user;
    uint32_t partitions; /* as the latest reply has it */
} listing;

/* Each page begins after the last letter of the one before, and an empty page is the end. */
static bsk_err list_partition(listing *self, uint32_t partition) {
    char stable_key[BSK_TEXT_MAX] = "", entity[BSK_ENTITY_NAME_MAX + 1], storage[BSK_PART_MAX + 1],
         reason[BSK_TEXT_MAX];
    bsk_dead_intent letter = {self->projector, {partition, 0}, stable_key, entity,
                              storage,         reason,         0};
    bsk_err err = BSK_OK;
    for (size_t count = 1; !err && count;) {
        bsk_reply_mail *reply = NULL;
        err = ask_about(&self->app, BSK_REQUEST(DEAD_LETTERS), &letter, self->timeout_ms,
                        BSK_OUT_NEW(bsk_reply_mail, &reply));
        if (err) return err;
        self->partitions = BSK_MIN(reply->partitions, BSK_MOST_PARTITIONS);
        count = reply->n_dead_letters;
        for (size_t i = 0; !err && i < count; i++) {
            const Busker__V1__DeadIntent *sent = reply->dead_letters[i];
            letter.event.offset = sent->offset;
            letter.time_ns = sent->time_ns;
            bsk_copy_line(stable_key, sizeof stable_key, bsk_from_proto(sent->stable_key));
            bsk_copy_line(entity, sizeof entity, bsk_from_proto(sent->entity));
            bsk_copy_line(storage, sizeof storage, bsk_from_proto(sent->storage));
            bsk_copy_line(reason, sizeof reason, bsk_from_proto(sent->reason));
            err = self->visit(self->user, &letter);
        }
        bsk_release(reply);
    }
    return err;
}

bsk_err bsk_projection_list_dead(bsk_app *app, const char *projector, int64_t timeout_ms,
                                 bsk_err (*visit)(void *user, const bsk_dead_intent *letter),
                                 void *user) {
    listing self = {*app, projector, timeout_ms, visit, user, .partitions = 1};
    bsk_err err = BSK_OK;
    for (uint32_t i = 0; !err && i < self.partitions; i++) err = list_partition(&self, i);
    return err;
}
