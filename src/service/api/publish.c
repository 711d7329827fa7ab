/* POST /v1/publish and /v1/call. */
#include "base/options.h"
#include "producers.h"
#include "program/message_maker.h"
#include "results.h"
#include "service/http/guard.h"

#include <inttypes.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <strings.h>

enum { DEFAULT_TIMEOUT_MS = 30000, MOST_LINES = 100000 };
/* A queue's job waits in its producer, and so in this process. */
enum { MOST_UNSETTLED_BYTES = 128 << 20 };
/* A request waits this much past its timeout, so that a queue can say that nobody took the job. */
enum { QUEUE_MARGIN_MS = 250 };

/* A place in the body. */
typedef struct {
    size_t at;
    uint64_t line;
} body_cursor;

typedef struct {
    producer_user user;
    message_defaults defaults;
    message_maker maker;
    int64_t timeout_ms, deadline_ms;
    request_results results;
    uint32_t *result_of; /* each published message's index in the results */
    body_cursor next;
    size_t made; /* messages before `next` */
    bool sent_all;
} publishing;

static bool is_call(const api_request *request) {
    return request->route == &call_route;
}

static bool declares_json_lines(const api_request *request) {
    static const char *const types[] = {"application/jsonl", "application/x-ndjson",
                                        "application/ndjson", "application/jsonlines",
                                        "application/x-jsonlines"};
    const char *type = http_header(request->connection, "Content-Type");
    size_t length = type ? strcspn(type, "; \t") : 0;
    for (size_t i = 0; i < BSK_COUNT_OF(types); i++)
        if (length == strlen(types[i]) && strncasecmp(type, types[i], length) == 0) return true;
    return false;
}

static bsk_err read_query(api_request *request, publishing *self) {
    message_defaults *given = &self->defaults;
    const option common[] = {
        {"address", .text = &given->address},
        {"key", .text = &given->key},
        {"type", .text = &given->type},
        {"header", .list = &given->headers},
        {"timeout", .ms = &self->timeout_ms, .max = LONGEST_WAIT_MS},
        {0},
    };
    const option terms[] = {
        {"delay", .ms = &given->terms.delay_ms, .zero = true},
        {"at", .text = &given->at},
        {"schedule", .text = &given->terms.schedule},
        {"expires", .ms = &given->terms.expires_ms},
        {"expect", .text = &given->expect},
        {"delete", .flag = &given->terms.deletes},
        {0},
    };
    return api_read_query(
        request, (option_group[]){{NULL, common}, {NULL, is_call(request) ? NULL : terms}, {0}});
}

static bsk_err begin(api_request *request) {
    publishing *self = api_state(request);
    message_defaults *given = &self->defaults;
    self->timeout_ms = DEFAULT_TIMEOUT_MS;
    *given = (message_defaults){.prefix = "",
                                .id = http_header(request->connection, "Idempotency-Key"),
                                .json = !is_call(request) && declares_json_lines(request)};
    bsk_channel_kind kind;
    bsk_err err = read_query(request, self);
    if (!err) err = bsk_address_check(given->address, false, &kind);
    if (err) return err;
    if (is_call(request) && kind != BSK_QUEUE)
        return bsk_fail(BSK_EINVAL, "only a queue takes calls, and %s is not one", given->address);
    if (given->id && kind != BSK_STREAM)
        return bsk_fail(BSK_EINVAL, "only a stream can honour Idempotency-Key, and %s is not one",
                        given->address);
    err = api_check_publish(request->server, &request->caller, given->address, (bsk_bytes){0});
    return err ? err : message_maker_begin(&self->maker, given);
}

/* BSK_ECLOSED at the end of the body. */
static bsk_err make_next(publishing *self, body_cursor *cursor, made_message *out) {
    const bsk_buffer *body = &api_request_of(self)->body;
    if (!self->defaults.json)
        return cursor->line++ ? BSK_ECLOSED
                              : message_make(&self->maker, bsk_buffer_bytes(body), 0, out);
    while (cursor->at < body->size) {
        const uint8_t *start = body->data + cursor->at;
        const uint8_t *end = memchr(start, '\n', body->size - cursor->at);
        bsk_bytes text = {start, end ? (size_t)(end - start) : body->size - cursor->at};
        cursor->at += text.size + 1;
        if (is_blank_line(text, ++cursor->line)) continue;
        bsk_err err = message_make(&self->maker, text, cursor->line, out);
        return err ? bsk_wrap(err, "line %" PRIu64, cursor->line) : BSK_OK;
    }
    return BSK_ECLOSED;
}

/* Every line is checked first, so that a mistake in one publishes none. */
static bsk_err count_messages(api_request *request, publishing *self, size_t *count) {
    body_cursor cursor = {0};
    made_message made;
    bsk_err err;
    for (*count = 0; !(err = make_next(self, &cursor, &made)); ++*count) {
        if (*count == MOST_LINES)
            return bsk_fail(BSK_ETOOBIG, "a request has at most %d messages", MOST_LINES);
        err = api_check_publish(request->server, &request->caller, self->defaults.address,
                                made.options.key);
        if (err) return err;
    }
    self->maker.has_used_schedule = false;
    return err == BSK_ECLOSED ? BSK_OK : err;
}

static void finish(publishing *self) {
    producer_leave(&self->user);
    results_answer(&self->results, api_request_of(self));
}

/* A queue's job would otherwise wait for a worker long after its request had been answered. */
static bsk_err send_one(publishing *self, made_message *made) {
    const api_request *request = api_request_of(self);
    bsk_publish_options *options = &made->options;
    int64_t left_ms = BSK_MAX(self->deadline_ms - request->server->now_ms, 1);
    if (self->maker.kind == BSK_QUEUE && !options->expires_ms) options->expires_ms = left_ms;
    options->call = is_call(request);
    options->call_timeout_ms = options->call ? left_ms : 0;
    bsk_err err = producer_publish(&self->user, made->payload, options);
    if (!err) self->result_of[self->user.count - 1] = (uint32_t)self->made;
    return err;
}

static bool send_rest(producer_user *user) {
    publishing *self = BSK_CONTAINER(user, publishing, user);
    bsk_err err = BSK_OK;
    while (!err && self->made < self->results.count) {
        body_cursor after = self->next;
        bool had_used_schedule = self->maker.has_used_schedule;
        made_message made;
        err = make_next(self, &after, &made);
        if (!err && !made.expired) err = send_one(self, &made);
        if (err == BSK_EFULL) {
            self->maker.has_used_schedule = had_used_schedule;
            return false;
        }
        if (err && after.line && self->defaults.json) bsk_wrap(err, "line %" PRIu64, after.line);
        if (err) results_cut_short(&self->results, err);
        else self->results.each[self->made++].kind = made.expired ? RESULT_EXPIRED : RESULT_UNKNOWN;
        self->next = after;
    }
    self->sent_all = true;
    api_free_body(api_request_of(self));
    if (!user->unsettled) finish(self);
    return true;
}

static void on_settled(producer_user *user, const bsk_outcome *outcome, uint64_t index,
                       uint64_t count) {
    publishing *self = BSK_CONTAINER(user, publishing, user);
    api_request *request = api_request_of(self);
    if (is_call(request) && outcome->kind == BSK_ACKED) {
        producer_leave(user);
        api_answer(request, MHD_HTTP_OK, "application/octet-stream", outcome->reply);
        return;
    }
    for (uint64_t i = index; i < index + count; i++)
        results_note(&self->results, self->result_of[i], outcome, user->first + i);
    if (self->sent_all && !user->unsettled) finish(self);
}

static void on_refused(producer_user *user, bsk_err why) {
    publishing *self = BSK_CONTAINER(user, publishing, user);
    results_cut_short(&self->results, why);
    finish(self);
}

static bsk_err run(api_request *request) {
    publishing *self = api_state(request);
    if (self->maker.kind == BSK_QUEUE && request->server->unsettled_bytes > MOST_UNSETTLED_BYTES)
        return bsk_fail(BSK_EFULL, "the jobs that wait for workers are too large in all");
    size_t count;
    bsk_err err = count_messages(request, self, &count);
    if (err) return err;
    self->results = (request_results){.each = calloc(count + 1, sizeof(message_result)),
                                      .count = count,
                                      .are_many = self->defaults.json,
                                      .from_stream = self->maker.kind == BSK_STREAM};
    self->result_of = malloc((count + 1) * sizeof *self->result_of);
    if (!self->results.each || !self->result_of) return bsk_no_memory();
    self->deadline_ms = request->server->now_ms + self->timeout_ms;
    api_timer_set(request->server, &request->deadline,
                  self->timeout_ms + (self->maker.kind == BSK_QUEUE ? QUEUE_MARGIN_MS : 0));
    self->user = (producer_user){.send = send_rest, .settled = on_settled, .refused = on_refused};
    return producer_join(request->server, request->caller.name, self->defaults.address,
                         &self->user);
}

static void give_up(api_request *request, bsk_err why) {
    publishing *self = api_state(request);
    if (why == BSK_ETIMEOUT)
        bsk_fail(why, "%s: %s within the timeout", self->defaults.address,
                 self->user.unsettled ? "no outcome" : "the channel did not take it");
    on_refused(&self->user, why);
}

static void end(api_request *request, bool delivered) {
    (void)delivered;
    publishing *self = api_state(request);
    producer_leave(&self->user);
    results_free(&self->results);
    free(self->result_of);
    message_maker_free(&self->maker);
    free(self->defaults.headers.items);
}

const api_route publish_route = {
    "POST", "/v1/publish", sizeof(publishing), true, false, begin, run, give_up, end};
const api_route call_route = {"POST",  "/v1/call", sizeof(publishing), true, false, begin, run,
                              give_up, end};
