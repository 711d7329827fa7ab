/* GET /v1/read: a consumer's messages as JSON Lines or server-sent events. They are acked only once
 * their text has gone to the connection, so the consumer's window bounds what a slow client costs.
 */
#include "base/options.h"
#include "base/text.h"
#include "consumer_query.h"
#include "program/document.h"
#include "program/message_json.h"
#include "service/http/guard.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <stdio.h>
#include <stdlib.h>

enum { WINDOW_BYTES = 64 << 10, BLOCK_BYTES = 16 << 10, MOST_UNSENT_NOTICES = 1024 };
enum { KEEP_ALIVE_MS = 15000 }; /* proxies cut a response that is silent for long */

typedef struct {
    consumer_query query;
    api_watcher watcher;
    api_timer keep_alive;
    bool as_events;
    bsk_consumer *consumer; /* NULL once the last text has been added */
    uint64_t taken;
    bool has_waited, cut_short;
    bsk_place_in_stream told; /* the last event id */
    bsk_buffer text;
    size_t sent_bytes, unsent_notices;
    bsk_buffer unacked; /* of bsk_delivery pointers */
} reading;

static bsk_err parse_event_id(const char *id, bsk_consumer_options *out) {
    enum { IDENTITY_DIGITS = 16 };
    int64_t offset = -1;
    if (strspn(id, "0123456789abcdef") == IDENTITY_DIGITS && id[IDENTITY_DIGITS] == '-' &&
        bsk_read_integer(bsk_text(id + IDENTITY_DIGITS + 1), &offset))
        out->from_identity = strtoull(id, NULL, 16);
    out->from = BSK_FROM_OFFSET;
    out->from_offset = (uint64_t)offset;
    if (out->from_identity && offset >= 0) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "Last-Event-ID is not an id that this API gave");
}

static bsk_err begin(api_request *request) {
    reading *self = api_state(request);
    consumer_query *query = &self->query;
    const option own[] = {{"limit", .count = &query->options.limit}, {0}};
    bsk_err err = consumer_query_read(query, request, own);
    if (err) return err;
    if (query->kind == BSK_QUEUE)
        return bsk_fail(BSK_EINVAL, "a queue's jobs are taken, with POST /v1/take");
    const char *accepted = http_header(request->connection, "Accept");
    self->as_events = accepted && strcasestr(accepted, "text/event-stream");
    bool follows = self->as_events || query->kind == BSK_TOPIC;
    query->wait_ms = bsk_time_or(query->wait_ms, follows ? BSK_FOREVER : 0);
    query->options.window_bytes = WINDOW_BYTES;
    const char *id = http_header(request->connection, "Last-Event-ID");
    return id && *id && query->kind == BSK_STREAM ? parse_event_id(id, &query->options) : BSK_OK;
}

static bsk_err add(reading *self, const char *text) {
    return bsk_buffer_append(&self->text, NULL, bsk_text(text));
}

/* Adds an id line if the place has moved. An event id names the next message to read. */
static bsk_err add_place(reading *self, bsk_place_in_stream *place) {
    *place = (bsk_place_in_stream){.size = sizeof *place};
    if (self->query.kind != BSK_STREAM) return BSK_OK;
    bsk_err err = bsk_consumer_get_place(self->consumer, place);
    if (err || !self->as_events || !place->identity ||
        (place->identity == self->told.identity && place->offset == self->told.offset))
        return err;
    self->told = *place;
    char line[64];
    snprintf(line, sizeof line, "id: %016" PRIx64 "-%" PRIu64 "\n", place->identity, place->offset);
    return add(self, line);
}

/* Takes the object. */
static bsk_err add_notice(reading *self, json_t *notice) {
    bsk_err err = self->as_events ? add(self, "event: notice\ndata: ") : BSK_OK;
    if (!err) err = json_print(notice, &self->text);
    json_decref(notice);
    return err ? err : add(self, self->as_events ? "\n\n" : "\n");
}

static bsk_err add_errors(reading *self) {
    static const char *const names[] = {[BSK_PUBLISHED_ERROR] = "published",
                                        [BSK_MESSAGES_LOST] = "lost",
                                        [BSK_GAP] = "gap",
                                        [BSK_ERRORS_LOST] = "errors_lost"};
    bsk_err err = BSK_OK;
    for (const bsk_channel_error *error; !err && !bsk_next_error(self->consumer, 0, &error);) {
        if (error->kind >= BSK_COUNT_OF(names))
            return bsk_fail(BSK_ECLOSED, "%s: %s", error->address, error->text);
        if (++self->unsent_notices > MOST_UNSENT_NOTICES)
            return bsk_fail(BSK_EFULL, "the client reads too slowly");
        json_t *notice = json_pack("{ssss}", "error", names[error->kind], "message", error->text);
        if (error->kind == BSK_MESSAGES_LOST)
            json_object_set_new(notice, "count", json_integer((json_int_t)error->count));
        err = add_notice(self, notice);
    }
    return err;
}

static bsk_err add_message(reading *self, bsk_delivery *message) {
    bsk_err err = bsk_buffer_append(&self->unacked, NULL, BSK_KEY(message));
    if (!err && self->as_events) err = add_place(self, &(bsk_place_in_stream){0});
    if (!err && self->as_events) err = add(self, "data: ");
    if (!err) err = message_print(message, (message_format){.json = true}, &self->text);
    return !err && self->as_events ? add(self, "\n") : err;
}

static bool is_complete(const reading *self, bool caught_up) {
    uint64_t limit = self->query.options.limit;
    if (limit && self->taken >= limit) return true;
    if (self->query.kind == BSK_TOPIC) return self->has_waited;
    return caught_up && (self->has_waited || (self->taken && !self->as_events));
}

static void close_consumer(reading *self) {
    api_request *request = api_request_of(self);
    api_stop_waiting_for_messages(request);
    api_timer_set(request->server, &self->keep_alive, BSK_FOREVER);
    bsk_consumer_close(self->consumer);
    self->consumer = NULL;
    bsk_buffer_free(&self->unacked, NULL);
}

/* A response that has begun tells why it stops, and then ends in a way that clients take for an
 * error. So a part is never mistaken for the whole. */
static void fail(reading *self, bsk_err err) {
    api_request *request = api_request_of(self);
    if (request->status) add_notice(self, api_error_json(api_status_of(err), bsk_detail()));
    else api_fail(request, err);
    self->cut_short = true;
    close_consumer(self);
    api_resume(request);
}

/* Adds all that is at hand. */
static void advance(reading *self) {
    size_t whole = self->text.size;
    bsk_err err = add_errors(self);
    for (bsk_delivery *message; !err && !bsk_next(self->consumer, 0, &message); self->taken++) {
        err = add_errors(self); /* a gap may have come just before the message */
        whole = self->text.size;
        if (!err) err = add_message(self, message);
    }
    bsk_place_in_stream place;
    if (!err) whole = self->text.size;
    if (!err) err = add_place(self, &place);
    if (!err && self->text.size > whole) err = add(self, "\n");
    if (err) {
        self->text.size = whole;
        fail(self, err);
        return;
    }
    if (is_complete(self, place.caught_up)) close_consumer(self);
    if (self->text.size || !self->consumer) api_resume(api_request_of(self));
}

static void ack_what_was_sent(reading *self) {
    bsk_delivery **messages = (void *)self->unacked.data;
    for (size_t i = 0; i < self->unacked.size / sizeof *messages; i++) bsk_ack(messages[i], NULL);
    bsk_buffer_clear(&self->unacked, NULL, BLOCK_BYTES);
    bsk_buffer_clear(&self->text, NULL, BLOCK_BYTES);
    self->sent_bytes = self->unsent_notices = 0;
}

static ssize_t give_text(void *user, uint64_t position, char *out, size_t capacity) {
    (void)position;
    reading *self = user;
    api_request *request = api_request_of(self);
    if (request->client_left) return MHD_CONTENT_READER_END_WITH_ERROR;
    size_t size = BSK_MIN(self->text.size - self->sent_bytes, capacity);
    if (size) memcpy(out, self->text.data + self->sent_bytes, size);
    self->sent_bytes += size;
    if (self->sent_bytes == self->text.size) ack_what_was_sent(self);
    if (size) return (ssize_t)size;
    if (!self->consumer)
        return self->cut_short ? MHD_CONTENT_READER_END_WITH_ERROR
                               : MHD_CONTENT_READER_END_OF_STREAM;
    api_suspend(request);
    return 0;
}

static void on_keep_alive(api_timer *timer) {
    reading *self = BSK_CONTAINER(timer, reading, keep_alive);
    api_request *request = api_request_of(self);
    if (!self->text.size) add(self, ":\n\n");
    api_resume(request);
    api_timer_set(request->server, timer, KEEP_ALIVE_MS);
}

/* The headers wait for the subscription, so a client that has them misses nothing after. */
static void begin_response(reading *self) {
    api_request *request = api_request_of(self);
    struct MHD_Response *response =
        MHD_create_response_from_callback(MHD_SIZE_UNKNOWN, BLOCK_BYTES, give_text, self, NULL);
    if (response) MHD_add_response_header(response, "X-Accel-Buffering", "no"); /* for nginx */
    api_answer_with(request, MHD_HTTP_OK,
                    self->as_events ? "text/event-stream" : "application/jsonl", response);
    self->has_waited = !self->query.wait_ms;
    if (!self->has_waited) api_timer_set(request->server, &request->deadline, self->query.wait_ms);
    if (self->as_events) on_keep_alive(&self->keep_alive);
}

static void on_event(api_watcher *watcher, const bsk_bus_event *event) {
    reading *self = BSK_CONTAINER(watcher, reading, watcher);
    if (event->kind == BSK_BUS_REFUSED) {
        fail(self, bsk_fail(event->code, "%s: %s", event->address, event->reason));
        return;
    }
    if (!api_request_of(self)->status) begin_response(self);
    advance(self);
}

static bsk_err run(api_request *request) {
    reading *self = api_state(request);
    bsk_bus *bus = request->server->bus;
    self->watcher.on_event = on_event;
    self->keep_alive.fire = on_keep_alive;
    api_timer_set(request->server, &request->deadline, OPEN_MS);
    bsk_err err = api_wait_for_messages(request, self->query.address);
    if (!err)
        err = bsk_consumer_open(bus, self->query.address, &self->query.options, 0, &self->consumer);
    return err ? err : bsk_bus_watch_consumer(bus, self->consumer, &self->watcher);
}

static void give_up(api_request *request, bsk_err why) {
    reading *self = api_state(request);
    if (why != BSK_ETIMEOUT) {
        fail(self, why);
    } else if (!request->status) {
        fail(self, bsk_fail(why, "%s did not answer in time", self->query.address));
    } else {
        self->has_waited = true;
        advance(self);
    }
}

static void end(api_request *request, bool delivered) {
    (void)delivered;
    reading *self = api_state(request);
    close_consumer(self);
    bsk_buffer_free(&self->text, NULL);
    consumer_query_free(&self->query);
}

const api_route read_route = {"GET", "/v1/read", sizeof(reading), false, false,
                              begin, run,        give_up,         end};
