/* busker pub: turns an argument, a file or lines into messages. */
#include "cli/command.h"
#include "cli/input.h"
#include "cli/publisher.h"
#include "program/message_maker.h"
#include "program/report.h"

#include <inttypes.h>

static struct {
    const char *file;
    message_defaults each;
    bool print_offsets;
    int64_t timeout_ms;
    uint64_t deliveries;
} settings = {.each.prefix = "--", .timeout_ms = BSK_FOREVER};

static const option options[] = {
    {"file", "FILE", "publish the whole file as one message; - is\nstandard input",
     .text = &settings.file},
    {"key", "KEY", "the messages' key (your own key file is --identity)",
     .text = &settings.each.key},
    {"type", "NAME", "the messages' type name", .text = &settings.each.type},
    {"header", "NAME=VALUE", "add a header; may be repeated", .list = &settings.each.headers},
    {"json", NULL, "read objects as `sub --json` prints them", .flag = &settings.each.json},
    {"print-offsets", NULL,
     "stream: print a line for each message: OFFSET or\ndelayed, either perhaps followed by "
     "duplicate;\n"
     "conflict OFFSET|none; expired; failed; unknown; or\n"
     "acked, if a resent message's offset is forgotten",
     .flag = &settings.print_offsets},
    {"id", "ID",
     "stream: store nothing if you have used this id\nwithin a day; line N of the input has the id "
     "ID/N",
     .text = &settings.each.id},
    {"delay", "DURATION", "stream: append it only after this long",
     .ms = &settings.each.terms.delay_ms, .zero = true},
    {"at", "TIME", "stream: append it only at this RFC 3339 time", .text = &settings.each.at},
    {"schedule", "NAME",
     "name one delayed message, for `busker cancel`; it\nreplaces yours of that name that still "
     "waits",
     .text = &settings.each.terms.schedule},
    {"expires", "DURATION",
     "stream: groups skip it this long after it is due;\nqueue: it fails unless it is taken by "
     "then",
     .ms = &settings.each.terms.expires_ms},
    {"expect", "OFFSET|none",
     "stream: store it only if its key's latest value\nhas this offset, or if there is none",
     .text = &settings.each.expect},
    {"delete", NULL, "stream: remove the key; takes no message",
     .flag = &settings.each.terms.deletes},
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
    message_maker maker;
    bool refused; /* a message was not sent */
} pub;

static bsk_err send_message(pub *self, bsk_bytes text) {
    made_message made;
    uint64_t line = self->in.whole ? 0 : self->in.records;
    bsk_err err = message_make(&self->maker, text, line, &made);
    if (!err && made.expired) publisher_skip_expired(&self->out);
    else if (!err) err = publisher_send(&self->out, made.payload, &made.options);
    else if (settings.each.json && !line) bsk_wrap(err, "MESSAGE");
    else if (settings.each.json) bsk_wrap(err, "line %" PRIu64 " of %s", line, self->in.name);
    self->refused = err != BSK_OK;
    return err == BSK_EINVAL && settings.each.json ? BSK_EBADMSG
                                                   : err; /* that is not wrong usage */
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
    self->in.limit = settings.each.json ? message_json_limit(max_payload) : max_payload;
    for (;;) {
        bsk_bytes record;
        bsk_err err = input_next(&self->in, &record);
        if (err == BSK_ECLOSED) return BSK_OK;
        if (err == BSK_ETIMEOUT) err = read_more(self);
        else if (err) self->refused = true;
        else if (!settings.each.json || !is_blank_line(record, self->in.records))
            err = send_message(self, record);
        if (err) return err;
    }
}

static bool is_bare_deletion(void) {
    return settings.each.terms.deletes && !settings.each.json;
}

static bsk_err prepare(pub *self, const char *message) {
    if (message && is_bare_deletion() && (*message || settings.file))
        return bsk_fail(BSK_EINVAL, "--delete takes no MESSAGE or --file");
    bsk_err err = bsk_address_check(self->out.address, false, &self->out.kind);
    if (!err && message && settings.file)
        err = bsk_fail(BSK_EINVAL, "give MESSAGE or --file, not both");
    if (!err && settings.print_offsets && self->out.kind != BSK_STREAM)
        err = bsk_fail(BSK_EINVAL, "--print-offsets is for streams, and %s is not one",
                       self->out.address);
    settings.each.address = self->out.address;
    if (!err) err = message_maker_begin(&self->maker, &settings.each);
    if (!err && !message) {
        bool whole = settings.file && !settings.each.json;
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
    message_maker_free(&self.maker);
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
