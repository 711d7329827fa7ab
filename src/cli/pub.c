/* busker pub: turns an argument, a file or lines into messages. */
#include "cli/command.h"
#include "cli/input.h"
#include "cli/message_json.h"
#include "cli/publisher.h"
#include "program/report.h"

#include <inttypes.h>
#include <stdlib.h>
#include <unistr.h>

static struct {
    const char *file;
    const char *key;
    const char *type;
    text_list headers;
    bool json;
    int64_t timeout_ms;
    uint64_t deliveries;
} settings = {.timeout_ms = BSK_FOREVER};

static const option options[] = {
    {"file", "FILE", "publish the whole file as one message; - is\nstandard input",
     .text = &settings.file},
    {"key", "KEY", "the messages' key (your own key file goes before\nthe command)",
     .text = &settings.key},
    {"type", "NAME", "the messages' type name", .text = &settings.type},
    {"header", "NAME=VALUE", "add a header; may be repeated", .list = &settings.headers},
    {"json", NULL, "read objects as `sub --json` prints them", .flag = &settings.json},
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

/* The object's own key and type win over the command line's, whose headers are added. */
static bsk_err send_parsed(pub *self) {
    json_message *parsed = &self->parsed;
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < self->labels.header_count; i++)
        err = message_json_add_header(parsed, self->headers[i]);
    bsk_publish_options labels = self->labels;
    if (parsed->key.data) labels.key = parsed->key;
    if (parsed->type) labels.type = parsed->type;
    labels.headers = parsed->headers;
    labels.header_count = parsed->header_count;
    if (!err) err = publisher_send(&self->out, parsed->payload, &labels);
    return err == BSK_EINVAL ? BSK_EBADMSG : err; /* bad data is not wrong usage */
}

static bool is_blank(bsk_bytes line) {
    const char *text = line.data;
    for (size_t i = 0; i < line.size; i++)
        if (text[i] != ' ' && text[i] != '\t' && text[i] != '\r') return false;
    return true;
}

static bsk_err send_record(pub *self, bsk_bytes record) {
    if (!settings.json) return publisher_send(&self->out, record, &self->labels);
    if (is_blank(record)) return BSK_OK;
    bsk_err err = message_json_parse(record, &self->parsed);
    if (err) return bsk_wrap(err, "line %" PRIu64 " of %s", self->in.records, self->in.name);
    return send_parsed(self);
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
        else if (!err) err = send_record(self, record);
        if (err) return err;
    }
}

static bsk_err send_argument(pub *self, const char *message) {
    if (!settings.json) return publisher_send(&self->out, bsk_text(message), &self->labels);
    bsk_err err = message_json_parse(bsk_text(message), &self->parsed);
    return err ? bsk_wrap(err, "MESSAGE") : send_parsed(self);
}

static bsk_err prepare(pub *self, const char *message) {
    if (message && settings.file) return bsk_fail(BSK_EINVAL, "give MESSAGE or --file, not both");
    bsk_err err = bsk_address_check(self->out.address, false, &self->out.kind);
    if (!err) err = read_labels(self);
    if (!err && !message) {
        bool whole = settings.file && !settings.json;
        err = input_open(&self->in, settings.file ? settings.file : "-", whole);
        self->out.source_fd = self->in.fd;
    }
    return err ? err : publisher_open(&self->out);
}

static int run(char **operands) {
    const char *message = operands[1];
    pub self = {.out = {.address = operands[0],
                        .timeout_ms = settings.timeout_ms,
                        .max_deliveries = (uint32_t)settings.deliveries,
                        .source_fd = -1}};
    bsk_err err = prepare(&self, message);
    if (!err) err = message ? send_argument(&self, message) : send_input(&self);
    int status = exit_status(err);
    /* The messages before a bad line are still awaited. */
    int settled = publisher_finish(&self.out);
    publisher_close(&self.out);
    input_close(&self.in);
    message_json_free(&self.parsed);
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
             "acked means synced to disk, and it stops at the first failure.",
    .examples = "  busker pub topic:news 'hello, world'\n"
                "  busker pub topic:logs.dpkg < /var/log/dpkg.log\n"
                "  busker pub stream:orders '2 lamps' --key o-17\n"
                "  busker pub queue:resize --file cat.png --key cat --header width=200\n"
                "  busker sub topic:old --json | busker pub topic:new --json",
    .options = options,
    .needs = {"ADDRESS"},
    .max_operands = 2,
    .run = run,
};
