/* busker pub: turns an argument, a file or lines into messages. */
#include "cli/command.h"
#include "cli/input.h"
#include "cli/publisher.h"
#include "program/message_json.h"
#include "program/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistr.h>

static struct {
    const char *file;
    const char *key;
    const char *type;
    text_list headers;
    const char *id, *at, *expect;
    append_terms terms;
    bool json;
    bool print_offsets;
    int64_t timeout_ms;
    uint64_t deliveries;
} settings = {.timeout_ms = BSK_FOREVER};

static const option options[] = {
    {"file", "FILE", "publish the whole file as one message; - is\nstandard input",
     .text = &settings.file},
    {"key", "KEY", "the messages' key (your own key file is --identity)", .text = &settings.key},
    {"type", "NAME", "the messages' type name", .text = &settings.type},
    {"header", "NAME=VALUE", "add a header; may be repeated", .list = &settings.headers},
    {"json", NULL, "read objects as `sub --json` prints them", .flag = &settings.json},
    {"print-offsets", NULL,
     "stream: print a line for each message: OFFSET or\ndelayed, either perhaps followed by "
     "duplicate;\n"
     "conflict OFFSET|none; expired; failed; or unknown",
     .flag = &settings.print_offsets},
    {"id", "ID",
     "stream: store nothing if you have used this id\nwithin a day; line N of the input has the id "
     "ID/N",
     .text = &settings.id},
    {"delay", "DURATION", "stream: append it only after this long", .ms = &settings.terms.delay_ms,
     .zero = true},
    {"at", "TIME", "stream: append it only at this RFC 3339 time", .text = &settings.at},
    {"schedule", "NAME",
     "name one delayed message, for `busker cancel`; it\nreplaces yours of that name that still "
     "waits",
     .text = &settings.terms.schedule},
    {"expires", "DURATION",
     "stream: groups skip it this long after it is due;\nqueue: it fails unless it is taken by "
     "then",
     .ms = &settings.terms.expires_ms},
    {"expect", "OFFSET|none",
     "stream: store it only if its key's latest value\nhas this offset, or if there is none",
     .text = &settings.expect},
    {"delete", NULL, "stream: remove the key; takes no message", .flag = &settings.terms.deletes},
    {"timeout", "DURATION",
     "give up when nothing has been settled for this\nlong (default forever)",
     .ms = &settings.timeout_ms, .forever = true},
    {"deliveries", "N",
     "queue: fail a message once this many consumers\nhave died on it (default 10)",
     .count = &settings.deliveries, .max = INT32_MAX},
    {0},
};

typedef struct {
    publisher out;
    input in;
    bsk_header *headers;
    bsk_publish_options labels; /* from the command line */
    json_message parsed;
    bsk_buffer id; /* the present message's, if it is made of parts */
    bool has_used_schedule;
    bool refused; /* a message was not sent */
} pub;

static bsk_err check_utf8(const char *name, const char *text) {
    if (!text || !u8_check((const uint8_t *)text, strlen(text))) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "%s: the value is not UTF-8", name);
}

static bsk_err parse_header(const char *text, bsk_header *out) {
    const char *equals = strchr(text, '=');
    if (!equals || equals == text)
        return bsk_fail(BSK_EINVAL, "--header: '%s' is not NAME=VALUE", text);
    *out = (bsk_header){{text, (size_t)(equals - text)}, bsk_text(equals + 1)};
    return check_utf8("--header", text);
}

static bsk_err read_labels(pub *self) {
    self->headers = calloc(settings.headers.count + 1, sizeof *self->headers);
    if (!self->headers) return bsk_fail(BSK_ENOMEM, "out of memory");
    self->labels =
        *BSK_OPTIONS(bsk_publish_options, .key = bsk_text(settings.key), .type = settings.type,
                     .headers = self->headers, .header_count = settings.headers.count);
    bsk_err err = check_utf8("--type", settings.type);
    for (size_t i = 0; !err && i < settings.headers.count; i++)
        err = parse_header(settings.headers.items[i], &self->headers[i]);
    return err;
}

static bsk_err read_terms(const pub *self) {
    append_terms *terms = &settings.terms;
    terms->id = bsk_text(settings.id);
    if (settings.id && !*settings.id) return bsk_fail(BSK_EINVAL, "--id: the id is empty");
    if (settings.at && parse_term_time(settings.at, &terms->at_ns))
        return bsk_wrap(BSK_EINVAL, "--at");
    if (settings.expect && append_terms_parse_expect(terms, settings.expect))
        return bsk_wrap(BSK_EINVAL, "--expect");
    if (settings.print_offsets && self->out.kind != BSK_STREAM)
        return bsk_fail(BSK_EINVAL, "--print-offsets is for streams, and %s is not one",
                        self->out.address);
    bsk_err err = append_terms_check(terms, self->out.address, self->out.kind, "--");
    if (err || settings.json || self->labels.key.size || !(terms->deletes || terms->has_expect))
        return err;
    return bsk_fail(BSK_EINVAL, "%s needs --key", terms->deletes ? "--delete" : "--expect");
}

static bsk_err join_id(pub *self, bsk_bytes first, bsk_bytes second, bsk_bytes *out) {
    const bsk_bytes parts[] = {first, {"/", 1}, second};
    self->id.size = 0;
    bsk_err err = bsk_buffer_append_all(&self->id, NULL, parts, 3);
    *out = bsk_buffer_bytes(&self->id);
    return err;
}

/* Adds the command line's terms to a message's own. If lines shared an id, only the first would be
 * stored, and if they shared a schedule's name, only the last. */
static bsk_err inherit_terms(pub *self, append_terms *terms) {
    bool numbers_id = settings.id && !terms->id.size && self->in.records && !self->in.whole;
    if (settings.terms.schedule && !terms->schedule) {
        if (self->has_used_schedule)
            return bsk_fail(BSK_EINVAL, "--schedule names one message, so only the first was sent; "
                                        "with --json each can have a name of its own");
        self->has_used_schedule = true;
    }
    append_terms_inherit(terms, &settings.terms);
    if (!numbers_id) return BSK_OK;
    char line[24];
    snprintf(line, sizeof line, "%" PRIu64, self->in.records);
    return join_id(self, settings.terms.id, bsk_text(line), &terms->id);
}

static bsk_err send_plain(pub *self, bsk_bytes payload) {
    append_terms terms = {0};
    bsk_err err = inherit_terms(self, &terms);
    append_terms_apply(&terms, &self->labels);
    return err ? err : publisher_send(&self->out, payload, &self->labels);
}

/* Adapts the terms of a message that was read from a stream. Two of its senders may have used the
 * same id, while all the copies have one sender. Other channels have no use for the id, and a topic
 * delivers at once. */
static bsk_err adapt_copy(pub *self, append_terms *terms) {
    if (self->out.kind != BSK_STREAM) terms->id.size = 0;
    if (self->out.kind == BSK_TOPIC && terms->expires_at_ns) {
        self->parsed.expired |= terms->expires_at_ns <= time_now_ns();
        terms->expires_at_ns = 0;
    }
    if (!terms->id.size || !self->parsed.sender.size) return BSK_OK;
    return join_id(self, self->parsed.sender, terms->id, &terms->id);
}

static bsk_err complete_parsed(pub *self) {
    json_message *parsed = &self->parsed;
    bsk_err err = parsed->is_copy ? adapt_copy(self, &parsed->terms) : BSK_OK;
    if (!err) err = inherit_terms(self, &parsed->terms);
    if (!err) err = append_terms_check(&parsed->terms, self->out.address, self->out.kind, "");
    if (!err && !parsed->payload.data && !parsed->terms.deletes)
        err = bsk_fail(BSK_EBADMSG, "it has no \"payload\"");
    for (size_t i = 0; !err && i < self->labels.header_count; i++)
        err = message_json_add_header(parsed, self->headers[i]);
    return err;
}

/* The object's own fields win over the command line's, whose headers are added. */
static bsk_err send_parsed(pub *self) {
    const json_message *parsed = &self->parsed;
    bsk_publish_options labels = self->labels;
    if (parsed->key.data) labels.key = parsed->key;
    if (parsed->type) labels.type = parsed->type;
    labels.headers = parsed->headers;
    labels.header_count = parsed->header_count;
    if (!parsed->expired && append_terms_apply(&parsed->terms, &labels))
        return publisher_send(&self->out, parsed->payload, &labels);
    publisher_skip_expired(&self->out);
    return BSK_OK;
}

static bsk_err send_object(pub *self, bsk_bytes text) {
    bsk_err err = message_json_parse(text, &self->parsed);
    if (!err) err = complete_parsed(self);
    if (!err) err = send_parsed(self);
    else if (!self->in.records) err = bsk_wrap(err, "MESSAGE");
    else err = bsk_wrap(err, "line %" PRIu64 " of %s", self->in.records, self->in.name);
    return err == BSK_EINVAL ? BSK_EBADMSG : err; /* bad data is not wrong usage */
}

static bsk_err send_message(pub *self, bsk_bytes text) {
    bsk_err err = settings.json ? send_object(self, text) : send_plain(self, text);
    self->refused = err != BSK_OK;
    return err;
}

static bool is_blank(bsk_bytes line) {
    const char *text = line.data;
    for (size_t i = 0; i < line.size; i++)
        if (text[i] != ' ' && text[i] != '\t' && text[i] != '\r') return false;
    return true;
}

static bsk_err read_more(pub *self) {
    input *in = &self->in;
    if (in->total_bytes && in->taken_bytes <= in->total_bytes)
        self->out.progress.percent = (int)(in->taken_bytes * 100 / in->total_bytes);
    bsk_err err = publisher_await_source(&self->out);
    return err ? err : input_read(in);
}

static bsk_err send_input(pub *self) {
    size_t max_payload = self->out.max_payload;
    self->in.limit = settings.json ? message_json_limit(max_payload) : max_payload;
    for (;;) {
        bsk_bytes record;
        bsk_err err = input_next(&self->in, &record);
        if (err == BSK_ECLOSED) return BSK_OK;
        if (err == BSK_ETIMEOUT) err = read_more(self);
        else if (err) self->refused = true;
        else if (!settings.json || !is_blank(record)) err = send_message(self, record);
        if (err) return err;
    }
}

static bool is_bare_deletion(void) {
    return settings.terms.deletes && !settings.json;
}

static bsk_err prepare(pub *self, const char *message) {
    if (message && is_bare_deletion() && (*message || settings.file))
        return bsk_fail(BSK_EINVAL, "--delete takes no MESSAGE or --file");
    bsk_err err = bsk_address_check(self->out.address, false, &self->out.kind);
    if (!err && message && settings.file)
        err = bsk_fail(BSK_EINVAL, "give MESSAGE or --file, not both");
    if (!err) err = read_labels(self);
    if (!err) err = read_terms(self);
    if (!err && !message) {
        bool whole = settings.file && !settings.json;
        err = input_open(&self->in, settings.file ? settings.file : "-", whole);
        self->out.source_fd = self->in.fd;
    }
    return err ? err : publisher_open(&self->out);
}

static int run(char **operands) {
    const char *message = !operands[1] && is_bare_deletion() ? "" : operands[1];
    pub self = {.out = {.address = operands[0],
                        .timeout_ms = settings.timeout_ms,
                        .max_deliveries = (uint32_t)settings.deliveries,
                        .source_fd = -1,
                        .prints_offsets = settings.print_offsets}};
    bsk_err err = prepare(&self, message);
    if (!err) err = message ? send_message(&self, bsk_text(message)) : send_input(&self);
    int status = exit_status(err);
    /* The messages before a bad line are still awaited. */
    int settled = publisher_finish(&self.out, self.refused);
    publisher_close(&self.out);
    input_close(&self.in);
    message_json_free(&self.parsed);
    bsk_buffer_free(&self.id, NULL);
    free(self.headers);
    return status ? status : settled;
}

const command pub_command = {
    .name = "pub",
    .summary = "publish a message, a file, or each line of standard input",
    .usage = "ADDRESS [MESSAGE | --file FILE] [OPTION...]",
    .about = "Publishes MESSAGE, the whole file, or else each line of standard input, split\n"
             "at LF with every other byte kept. Exits 0 only when all are acked, and retries\n"
             "no failure. On a queue it waits for a consumer, until --timeout. On a stream\n"
             "acked means synced to disk, and it stops at the first failure, except that a\n"
             "conflict of --expect fails alone. With --json each object may have its own id,\n"
             "delay, at, schedule, expires, expect and delete.",
    .examples = "  busker pub topic:news 'hello, world'\n"
                "  busker pub topic:logs.dpkg < /var/log/dpkg.log\n"
                "  busker pub stream:orders '2 lamps' --key o-17\n"
                "  busker pub stream:orders --id import-7 --print-offsets < orders.txt\n"
                "  busker pub stream:mail 'pay up' --delay 3d --schedule remind-17\n"
                "  busker pub stream:prices 12 --key lamp --expect none\n"
                "  busker pub queue:resize --file cat.png --key cat --header width=200\n"
                "  busker sub topic:old --json | busker pub topic:new --json",
    .options = options,
    .needs = {"ADDRESS"},
    .max_operands = 2,
    .run = run,
};
