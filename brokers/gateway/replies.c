#include "replies.h"

#include "settings.h"

#include <errno.h>
#include <stdlib.h>

enum { WEIGHT_MAX = 32 << 20, RETRY_MS = 10, CLIENT_PATIENCE_MS = 30000 };

typedef struct backlog {
    LIST_ENTRY(backlog) link;
    letters waiting; /* never empty */
    int64_t give_up_ms;
} backlog;

letter *letter_new(bsk_bytes envelope, bsk_bytes payload) {
    letter *self = malloc(sizeof *self + envelope.size + payload.size);
    if (!self) return NULL;
    *self = (letter){.written_ms = loop_now_ms(),
                     .envelope = {self->data, envelope.size},
                     .payload = {self->data + envelope.size, payload.size}};
    memcpy(self->data, envelope.data, envelope.size);
    if (payload.size) memcpy(self->data + envelope.size, payload.data, payload.size);
    return self;
}

size_t letter_weight(const letter *self) {
    return sizeof *self + self->envelope.size + self->payload.size;
}

static bsk_bytes client_of(bsk_bytes envelope) {
    bsk_bytes id = {0};
    list_take(&envelope, &id);
    return id;
}

/* False if the client has no room for it. */
static bool try_to_send(replies *self, bsk_bytes envelope, bsk_bytes payload) {
    route *base = self->route;
    task_wake(&base->task);
    if (send_list(base->socket.zmq, envelope, true) && send_payload(base->socket.zmq, payload))
        base->tally.out++;
    else if (errno == EAGAIN) return false;
    else tally_note(&base->tally, LOST, 1, "a client left before its reply");
    return true;
}

static void work_off(replies *self, backlog *of, bool give_up) {
    for (letter *first = TAILQ_FIRST(&of->waiting), *next; first; first = next) {
        next = TAILQ_NEXT(first, link);
        if (!try_to_send(self, first->envelope, first->payload)) {
            if (!give_up) return;
            tally_note(&self->route->tally, LOST, 1, "a client does not read its replies");
        }
        of->give_up_ms = loop_now_ms() + CLIENT_PATIENCE_MS;
        self->weight -= letter_weight(first);
        TAILQ_REMOVE(&of->waiting, first, link);
        free(first);
    }
    LIST_REMOVE(of, link);
    free(of);
}

static void run_replies(void *owner) {
    replies *self = owner;
    for (backlog *each = LIST_FIRST(&self->backlogs), *next; each; each = next) {
        next = LIST_NEXT(each, link);
        work_off(self, each, self->route->closed || loop_now_ms() >= each->give_up_ms);
    }
    if (self->weight) task_wake_by(&self->task, loop_now_ms() + RETRY_MS);
}

void replies_open(replies *self, route *owner) {
    *self = (replies){.route = owner, .task = {.run = run_replies, .owner = self}};
}

void replies_close(replies *self) {
    run_replies(self);
    task_cancel(&self->task);
}

static backlog *backlog_of(replies *self, bsk_bytes client_id) {
    for (backlog *each = LIST_FIRST(&self->backlogs); each; each = LIST_NEXT(each, link))
        if (bsk_bytes_equal(client_id, client_of(TAILQ_FIRST(&each->waiting)->envelope)))
            return each;
    return NULL;
}

void replies_send(replies *self, bsk_bytes envelope, bsk_bytes payload) {
    backlog *behind = backlog_of(self, client_of(envelope));
    if (!behind && try_to_send(self, envelope, payload)) return;
    letter *kept = self->weight < WEIGHT_MAX ? letter_new(envelope, payload) : NULL;
    if (kept && !behind && (behind = malloc(sizeof *behind))) {
        TAILQ_INIT(&behind->waiting);
        behind->give_up_ms = loop_now_ms() + CLIENT_PATIENCE_MS;
        LIST_INSERT_HEAD(&self->backlogs, behind, link);
    }
    if (!kept || !behind) {
        free(kept);
        tally_note(&self->route->tally, LOST, 1,
                   "no room for the replies that clients leave unread");
        return;
    }
    TAILQ_INSERT_TAIL(&behind->waiting, kept, link);
    self->weight += letter_weight(kept);
    task_wake_by(&self->task, loop_now_ms() + RETRY_MS);
}

void replies_refuse(replies *self, bsk_bytes envelope, const char *cause) {
    buffer reply = {0};
    bool answers = settings.error_reply && !payload_begin(&reply) &&
                   !list_append(&reply, bsk_text(settings.error_reply)) &&
                   !list_append(&reply, bsk_text(cause));
    tally_note(&self->route->tally, LOST, 1, "a request failed: %s", cause);
    if (answers) replies_send(self, envelope, buffer_bytes(&reply));
    buffer_free(&reply);
}
