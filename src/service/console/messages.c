/* A stream's messages: a page of its log, a key's latest value, and those that are delayed. A page
 * comes through a reader with no group, which stores nothing. */
#include "handlers.h"
#include "program/document.h"
#include "program/times.h"
#include "program/units.h"

#include <busker/admin.h>
#include <busker/stream.h>
#include <nettle/base16.h>
#include <time.h>
#include <unistr.h>

enum { PAGE = 20, SHOWN_BYTES = 4096, SHOWN_HEADERS = 32, WINDOW_BYTES = 256 * 1024 };

typedef struct {
    uint64_t start, end;
} extent;

/* {"size": N, "text" or "hex": the beginning, "shown": how many bytes that is} */
static json_t *excerpt(document *doc, bsk_bytes bytes) {
    const uint8_t *data = bytes.size ? bytes.data : "";
    size_t shown = bytes.size < SHOWN_BYTES ? bytes.size : SHOWN_BYTES;
    json_t *object = json_object();
    if (u8_check(data, bytes.size)) {
        char hex[BASE16_ENCODE_LENGTH(SHOWN_BYTES)];
        base16_encode_update(hex, shown, data);
        put(doc, object, "hex", json_stringn(hex, BASE16_ENCODE_LENGTH(shown)));
    } else {
        while (shown < bytes.size && (data[shown] & 0xc0) == 0x80) shown--; /* whole characters */
        put(doc, object, "text", json_stringn((const char *)data, shown));
    }
    put_count(doc, object, "size", bytes.size);
    put_count(doc, object, "shown", shown);
    return object;
}

/* Shows the last headers, as a dead letter's reason is added after its own. */
static void describe_headers(document *doc, json_t *row, const bsk_delivery *message) {
    bsk_header header;
    size_t count = 0;
    for (size_t cursor = 0; bsk_next_header(message, &cursor, &header);) count++;
    put_count(doc, row, "header_count", count);
    json_t *headers = put(doc, row, "headers", json_array());
    for (size_t cursor = 0; bsk_next_header(message, &cursor, &header);) {
        if (count-- > SHOWN_HEADERS) continue;
        json_t *pair = push(doc, headers, json_object());
        put(doc, pair, "name", excerpt(doc, header.name));
        put(doc, pair, "value", excerpt(doc, header.value));
    }
}

/* As a time of day, since the browser keeps a page for as long as it does not change. */
static void describe_expiry(document *doc, json_t *row, int64_t left_ms) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    uint64_t now_ms = (uint64_t)now.tv_sec * 1000 + (uint64_t)now.tv_nsec / 1000000;
    if (left_ms == 0) put_flag(doc, row, "expired", true);
    else if (left_ms != BSK_FOREVER) put_count(doc, row, "expires", now_ms + (uint64_t)left_ms);
}

static void describe(document *doc, json_t *row, const bsk_delivery *message) {
    put_count(doc, row, "offset", bsk_offset(message));
    put_time_ms(doc, row, "time", bsk_time_ns(message));
    put_text(doc, row, "sender", bsk_sender_name(message));
    put(doc, row, "key", excerpt(doc, bsk_key(message)));
    put(doc, row, "type", excerpt(doc, bsk_type_name(message)));
    put(doc, row, "payload", excerpt(doc, bsk_payload(message)));
    put(doc, row, "id", excerpt(doc, bsk_id(message)));
    put_flag(doc, row, "deletes", bsk_is_deletion(message));
    describe_expiry(doc, row, bsk_expires_in_ms(message));
    describe_headers(doc, row, message);
}

static void note_extent(void *user, const bsk_channel_info *channel) {
    *(extent *)user = (extent){channel->start, channel->end};
}

/* `command` shows the same to someone with the right to see it. */
static bsk_err check_request(const http_request *request, const char *command) {
    if (request->withheld && !*request->caller.name)
        return bsk_fail(BSK_EDENIED, "%s; use `busker %s`", request->withheld, command);
    if (!request->address) return bsk_fail(BSK_EINVAL, "the query needs an address");
    bsk_channel_kind kind;
    bsk_err err = bsk_address_check(request->address, true, &kind);
    if (!err)
        err = tokens_check_consume(request->broker.tokens, &request->caller, request->address);
    if (err || kind == BSK_STREAM) return err;
    return bsk_fail(BSK_EINVAL, "only a stream can be read without taking its messages");
}

static bsk_err find_stream(const http_request *request, extent *out) {
    return bsk_survey(request->broker.bus,
                      BSK_OPTIONS(bsk_survey_options, .address = request->address, .user = out,
                                  .channel = note_extent),
                      HANDLER_MS);
}

/* A time is looked up here: a reader that began after the last message would wait for another. */
static bsk_err find_offset(const http_request *request, const char *place, uint64_t *out) {
    if (parse_count(place, out) == BSK_OK) return BSK_OK;
    int64_t time_ns;
    if (parse_time_ns(place, &time_ns))
        return bsk_fail(BSK_EINVAL, "give an offset, or a time such as 2024-06-01T12:00:00Z");
    return bsk_stream_find_time(request->broker.bus, request->address, time_ns, HANDLER_MS, out);
}

static uint64_t clamp(uint64_t offset, extent held) {
    return offset < held.start ? held.start : offset < held.end ? offset : held.end;
}

/* Sets `sought` to the offset of the place `at`, or to the nearer end of the stream. */
static bsk_err choose_page(const http_request *request, extent held, extent *out,
                           uint64_t *sought) {
    *sought = held.end;
    bsk_err err = request->at ? find_offset(request, request->at, sought) : BSK_OK;
    *sought = clamp(*sought, held);
    uint64_t end = clamp(*sought + PAGE / 2, held), first = end > PAGE ? end - PAGE : 0;
    if (!err && request->from) err = find_offset(request, request->from, &first);
    out->start = clamp(first, held);
    out->end = clamp(out->start + PAGE, held);
    return err;
}

static bsk_err read_page(const http_request *request, extent page, document *doc) {
    json_t *rows = put(doc, doc->root, "messages", json_array());
    if (page.start == page.end) return BSK_OK;
    const bsk_consumer_options options = {.size = sizeof options,
                                          .window_bytes = WINDOW_BYTES,
                                          .limit = page.end - page.start,
                                          .from = BSK_FROM_OFFSET,
                                          .from_offset = page.start};
    bsk_consumer *reader;
    bsk_err err =
        bsk_consumer_open(request->broker.bus, request->address, &options, HANDLER_MS, &reader);
    for (uint64_t next = page.start; !err && next < page.end;) {
        bsk_delivery *message;
        if ((err = bsk_next(reader, HANDLER_MS, &message))) break;
        next = bsk_offset(message) + 1; /* retention may have made it skip */
        describe(doc, push(doc, rows, json_object()), message);
        err = bsk_ack(message, NULL);
    }
    bsk_consumer_close(reader);
    return err;
}

bsk_err handle_messages(const http_request *request, bsk_buffer *out) {
    extent held = {0}, page;
    uint64_t sought;
    bsk_err err = check_request(request, "sub");
    if (!err) err = find_stream(request, &held);
    if (!err) err = choose_page(request, held, &page, &sought);
    if (err) return err;
    document doc = {.root = json_object()};
    put_count(&doc, doc.root, "first", page.start);
    put_count(&doc, doc.root, "page_size", PAGE);
    if (request->at) put_count(&doc, doc.root, "sought", sought);
    return document_finish(&doc, read_page(request, page, &doc), out);
}

bsk_err handle_latest(const http_request *request, bsk_buffer *out) {
    bsk_delivery *latest;
    bsk_err err = check_request(request, "get");
    if (!err)
        err = bsk_get_latest(request->broker.bus, request->address, bsk_text(request->key),
                             HANDLER_MS, &latest);
    if (err) return err;
    document doc = {.root = json_object()};
    describe(&doc, doc.root, latest);
    bsk_latest_free(latest);
    return document_finish(&doc, BSK_OK, out);
}

static bool list_scheduled(void *user, const bsk_scheduled_info *message) {
    document *doc = user;
    json_t *row = push(doc, doc->root, json_object());
    put_time_ms(doc, row, "due", message->due_ns);
    put(doc, row, "name", excerpt(doc, message->name));
    put(doc, row, "sender", excerpt(doc, message->sender));
    put(doc, row, "id", excerpt(doc, message->id));
    put(doc, row, "key", excerpt(doc, message->key));
    put_count(doc, row, "size", message->size);
    return !doc->incomplete && json_array_size(doc->root) < PAGE;
}

bsk_err handle_scheduled(const http_request *request, bsk_buffer *out) {
    bsk_err err = check_request(request, "scheduled");
    if (err) return err;
    document doc = {.root = json_array()};
    err =
        bsk_list_scheduled(request->broker.bus, request->address, HANDLER_MS, list_scheduled, &doc);
    return document_finish(&doc, err, out);
}

bsk_err handle_caller(const http_request *request, bsk_buffer *out) {
    document doc = {.root = json_object()};
    put_flag(&doc, doc.root, "tokens", tokens_in_use(request->broker.tokens));
    if (*request->caller.name) put_text(&doc, doc.root, "name", request->caller.name);
    return document_finish(&doc, BSK_OK, out);
}
