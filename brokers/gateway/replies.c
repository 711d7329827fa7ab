#include "replies.h"

#include "settings.h"

#include <errno.h>
#include <stdlib.h>

enum { CLIENT_PATIENCE_MS = 30000, FULL_BACKLOGS_MAX = 8 };

/* A client has a backlog while replies wait for it here, or large ones wait in libzmq. */
typedef struct backlog {
    bsk_item link;
    client_messages waiting;
    size_t footprint;
    quota *quota;
    int64_t give_up_ms;
    bsk_bytes client_id;
    char id_bytes[];
} backlog;

client_message *client_message_new(bsk_bytes envelope, bsk_bytes payload) {
    client_message *self = malloc(sizeof *self + envelope.size + payload.size);
    if (!self) return NULL;
    *self = (client_message){.created_ms = loop_now_ms(),
                             .envelope = {self->data, envelope.size},
                             .payload = {self->data + envelope.size, payload.size}};
    memcpy(self->data, envelope.data, envelope.size);
    if (payload.size) memcpy(self->data + envelope.size, payload.data, payload.size);
    return self;
}

size_t client_message_footprint(const client_message *self) {
    return sizeof *self + self->envelope.size + self->payload.size;
}

static bsk_bytes client_of(bsk_bytes envelope) {
    bsk_bytes id = {0};
    list_take(&envelope, &id);
    return id;
}

/* False if the client has no room for it. */
static bool try_to_send(replies *self, quota *payer, bsk_bytes envelope, bsk_bytes payload) {
    route *base = self->route;
    task_wake(&base->task);
    if (payer && !quota_has_room(payer)) return false;
    if (send_list(base->socket.zmq, envelope, true) &&
        send_payload(base->socket.zmq, payload, payer))
        base->counters.out++;
    else if (errno == EAGAIN) return false;
    else counters_note(&base->counters, LOST, 1, "a client left before its reply");
    return true;
}

static void flush_backlog(replies *self, backlog *of, bool give_up) {
    BSK_FOR_EACH (client_message, first, &of->waiting, link) {
        if (!try_to_send(self, of->quota, first->envelope, first->payload)) {
            if (!give_up) return;
            counters_note(&self->route->counters, LOST, 1, "a client does not read its replies");
        }
        of->give_up_ms = loop_now_ms() + CLIENT_PATIENCE_MS;
        of->footprint -= client_message_footprint(first);
        self->footprint -= client_message_footprint(first);
        bsk_list_remove(&of->waiting, &first->link);
        free(first);
    }
}

static void flush_backlogs(replies *self, bool closing) {
    BSK_FOR_EACH (backlog, each, &self->backlogs, link) {
        flush_backlog(self, each, closing || loop_now_ms() >= each->give_up_ms);
        if (!closing && (each->footprint || !quota_is_unused(each->quota))) continue;
        bsk_list_remove(&self->backlogs, &each->link);
        quota_release(each->quota);
        free(each);
    }
}

static void run_replies(void *owner) {
    replies *self = owner;
    flush_backlogs(self, false);
    if (self->backlogs.first) task_wake_by(&self->task, loop_now_ms() + QUOTA_POLL_MS);
}

void replies_open(replies *self, route *owner) {
    *self = (replies){.route = owner, .task = {.run = run_replies, .owner = self}};
}

void replies_close(replies *self) {
    flush_backlogs(self, true);
    task_cancel(&self->task);
}

static backlog *backlog_of(replies *self, bsk_bytes client_id) {
    BSK_FOR_EACH (backlog, each, &self->backlogs, link)
        if (bsk_bytes_equal(client_id, each->client_id)) return each;
    return NULL;
}

static backlog *add_backlog(replies *self, bsk_bytes client_id) {
    backlog *added = calloc(1, sizeof *added + client_id.size);
    if (!added || !(added->quota = quota_new())) {
        free(added);
        return NULL;
    }
    added->client_id =
        (bsk_bytes){memcpy(added->id_bytes, client_id.data, client_id.size), client_id.size};
    bsk_list_insert(&self->backlogs, NULL, &added->link);
    task_wake_by(&self->task, loop_now_ms() + QUOTA_POLL_MS);
    return added;
}

static bool keep(replies *self, backlog *of, bsk_bytes envelope, bsk_bytes payload) {
    bool has_room = of->footprint < settings.hwm_bytes &&
                    self->footprint < FULL_BACKLOGS_MAX * settings.hwm_bytes;
    client_message *kept = has_room ? client_message_new(envelope, payload) : NULL;
    if (!kept) return false;
    if (!of->footprint) of->give_up_ms = loop_now_ms() + CLIENT_PATIENCE_MS;
    bsk_list_append(&of->waiting, &kept->link);
    of->footprint += client_message_footprint(kept);
    self->footprint += client_message_footprint(kept);
    return true;
}

void replies_send(replies *self, bsk_bytes envelope, bsk_bytes payload) {
    backlog *behind = backlog_of(self, client_of(envelope));
    if (!behind && !quota_applies(outgoing_of(payload).footprint) &&
        try_to_send(self, NULL, envelope, payload))
        return;
    if (!behind) behind = add_backlog(self, client_of(envelope));
    if (behind) flush_backlog(self, behind, false);
    if (behind && !behind->footprint && try_to_send(self, behind->quota, envelope, payload)) return;
    if (!behind || !keep(self, behind, envelope, payload))
        counters_note(&self->route->counters, LOST, 1,
                      "no room for the replies that clients leave unread");
}

void replies_send_error(replies *self, bsk_bytes envelope, const char *cause) {
    bsk_buffer reply = {0};
    if (settings.error_reply && !payload_begin(&reply) &&
        !list_append(&reply, bsk_text(settings.error_reply)) &&
        !list_append(&reply, bsk_text(cause)))
        replies_send(self, envelope, bsk_buffer_bytes(&reply));
    bsk_buffer_free(&reply, NULL);
}

void replies_refuse(replies *self, bsk_bytes envelope, const char *cause) {
    counters_note(&self->route->counters, LOST, 1, "a request failed: %s", cause);
    replies_send_error(self, envelope, cause);
}
