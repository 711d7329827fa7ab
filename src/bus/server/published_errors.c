#include "bus/server/published_errors.h"

enum { BACKLOG_BYTES = 1 << 20, PATIENCE_MS = 1000 };

/* In a consumer's backlog, or held back with a publisher. */
typedef struct {
    bsk_item item;
    bsk_buf *address;
    bsk_slice texts;
    uint64_t first; /* the publisher's number */
} waiting_errors;

static bool add_waiting(bsk_channel *channel, bsk_list *list, waiting_errors errors) {
    waiting_errors *added = bsk_channel_alloc(channel, sizeof *added);
    if (!added) return false;
    *added = errors;
    bsk_buf_ref(added->address);
    bsk_batch_ref(added->texts.batch);
    bsk_list_append(list, &added->item);
    return true;
}

static void free_waiting(bsk_channel *channel, bsk_list *list, waiting_errors *errors) {
    bsk_list_remove(list, &errors->item);
    bsk_buf_unref(errors->address);
    bsk_batch_unref(errors->texts.batch);
    bsk_free(channel->mem, errors);
}

static void send_from_backlog(bsk_channel *channel, bsk_subscriber *to) {
    BSK_FOR_EACH (waiting_errors, next, &to->errors.backlog, item) {
        for (; next->texts.count;
             next->texts = bsk_subslice(next->texts, 1, next->texts.count - 1)) {
            if (to->errors.unread == BSK_UNREAD_ERRORS_MAX) return;
            bsk_bytes text = bsk_batch_payload(next->texts.batch, next->texts.first);
            text.size = BSK_MIN(text.size, BSK_REASON_MAX);
            bsk_subscriber_send_error(channel, to, BSK_PUBLISHED_ERROR, 1,
                                      bsk_buf_bytes(next->address), text);
            to->errors.unread++;
            to->errors.weight -= bsk_slice_weight(bsk_subslice(next->texts, 0, 1));
        }
        to->errors.weight -= BSK_SLICE_COST;
        free_waiting(channel, &to->errors.backlog, next);
    }
}

/* Whether it has a full backlog, and is working that off. */
static bool holds_back(bsk_channel *channel, const bsk_subscriber *subscriber) {
    int64_t until_ms = subscriber->errors.read_ms + subscriber->errors.patience_ms;
    if (subscriber->errors.weight < BACKLOG_BYTES || channel->now_ms >= until_ms) return false;
    bsk_channel_wake_by(channel, until_ms);
    return true;
}

/* The errors of a producer that has closed cannot be held back, so a consumer that is reading takes
 * up to one window of them beyond its backlog. */
static void give(bsk_channel *channel, bsk_subscriber *to, const waiting_errors *errors) {
    size_t most = BACKLOG_BYTES + (holds_back(channel, to) ? channel->config.max_window : 0);
    if (to->errors.weight >= most) {
        to->errors.lost += errors->texts.count;
    } else if (add_waiting(channel, &to->errors.backlog, *errors)) {
        if (!to->errors.unread) to->errors.read_ms = channel->now_ms;
        to->errors.weight += bsk_slice_weight(errors->texts) + BSK_SLICE_COST;
        send_from_backlog(channel, to);
    }
}

/* Steps through the consumers that get a publisher's errors. */
typedef struct {
    bsk_subscriber **listed;
    size_t count;
    bsk_item *session; /* the next of the channel's, if there is no such list */
} audience;

static audience audience_of(const bsk_channel *channel, const bsk_publisher *from) {
    audience all = {0};
    if (channel->ops->subscribers_of) all.listed = channel->ops->subscribers_of(from, &all.count);
    else all.session = channel->sessions.entries.first;
    return all;
}

static bsk_subscriber *next_in(audience *rest) {
    if (rest->count) return rest->listed[--rest->count];
    while (rest->session) {
        bsk_session *session = BSK_OWNER(rest->session, bsk_session, entry.order);
        rest->session = rest->session->next;
        if (session->consumes) return (bsk_subscriber *)session;
    }
    return NULL;
}

static bool anyone_holds_back(bsk_channel *channel, audience all) {
    for (const bsk_subscriber *each; (each = next_in(&all));)
        if (holds_back(channel, each)) return true;
    return false;
}

static void give_to_all(bsk_channel *channel, audience all, const waiting_errors *errors) {
    for (bsk_subscriber *each; (each = next_in(&all));) give(channel, each, errors);
}

bool bsk_errors_offer(bsk_channel *channel, bsk_slice texts) {
    audience all = audience_of(channel, NULL);
    if (anyone_holds_back(channel, all)) return false;
    give_to_all(channel, all, &(waiting_errors){.address = channel->address, .texts = texts});
    return true;
}

static void release(bsk_channel *channel, bsk_publisher *from, bool may_wait) {
    audience all = audience_of(channel, from);
    BSK_FOR_EACH (waiting_errors, held, &from->held_errors, item) {
        if (may_wait && anyone_holds_back(channel, all)) return;
        give_to_all(channel, all, held);
        bsk_publisher_complete(channel, from, held->first, held->texts, BSK_PLAIN_ACK);
        free_waiting(channel, &from->held_errors, held);
    }
    bsk_list_remove(&channel->holding_errors, &from->holding_errors);
}

void bsk_errors_publish(bsk_channel *channel, bsk_publisher *from, const bsk_publish_mail *mail) {
    waiting_errors errors = {.address = BSK_OR(from->topic, channel->address),
                             .texts = mail->slice,
                             .first = mail->first};
    bool listed = from->held_errors.first;
    if (!add_waiting(channel, &from->held_errors, errors)) return;
    if (!listed) bsk_list_append(&channel->holding_errors, &from->holding_errors);
    /* Only its window bounds what is held for a producer, so nothing is for one that ignores it. */
    release(channel, from, !bsk_publish_invalid_reason(channel, from, mail));
}

void bsk_errors_release(bsk_channel *channel) {
    BSK_FOR_EACH (bsk_publisher, each, &channel->holding_errors, holding_errors)
        release(channel, each, !channel->draining);
}

void bsk_subscriber_open_errors(bsk_subscriber *subscriber, const bsk_open_mail *open) {
    subscriber->errors.patience_ms = open->patience_ms == BSK_NONE ? 0 : PATIENCE_MS;
}

void bsk_subscriber_read_errors(bsk_channel *channel, bsk_subscriber *from, uint32_t count) {
    from->errors.unread -= BSK_MIN(count, from->errors.unread);
    from->errors.read_ms = channel->now_ms;
    send_from_backlog(channel, from);
    if (!from->errors.lost) return;
    bsk_subscriber_send_error(channel, from, BSK_ERRORS_LOST, from->errors.lost, (bsk_bytes){0},
                              (bsk_bytes){0});
    from->errors.lost = 0;
}

void bsk_session_close_errors(bsk_channel *channel, bsk_session *session) {
    if (session->consumes) {
        bsk_list *backlog = &((bsk_subscriber *)session)->errors.backlog;
        BSK_FOR_EACH (waiting_errors, each, backlog, item) free_waiting(channel, backlog, each);
    } else if (((bsk_publisher *)session)->held_errors.first) {
        release(channel, (bsk_publisher *)session, false);
    }
}
