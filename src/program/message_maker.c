#include "program/message_maker.h"

#include "base/text.h"

#include <stdlib.h>

static bsk_err check_utf8(const message_maker *self, const char *name, const char *text) {
    if (bsk_is_utf8(bsk_text(text))) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "%s%s: the value is not UTF-8", self->given->prefix, name);
}

static bsk_err parse_header(const message_maker *self, const char *text, bsk_header *out) {
    const char *equals = strchr(text, '=');
    if (!equals || equals == text)
        return bsk_fail(BSK_EINVAL, "%sheader: '%s' is not NAME=VALUE", self->given->prefix, text);
    *out = (bsk_header){{text, (size_t)(equals - text)}, bsk_text(equals + 1)};
    return check_utf8(self, "header", text);
}

static bsk_err read_headers(message_maker *self) {
    const text_list *given = &self->given->headers;
    if (!given->count) return BSK_OK;
    self->headers = calloc(given->count, sizeof *self->headers);
    bsk_err err = self->headers ? BSK_OK : bsk_no_memory();
    for (size_t i = 0; !err && i < given->count; i++)
        err = parse_header(self, given->items[i], &self->headers[i]);
    return err;
}

static bsk_err read_terms(const message_maker *self) {
    message_defaults *given = self->given;
    const char *prefix = given->prefix;
    append_terms *terms = &given->terms;
    terms->id = bsk_text(given->id);
    if (given->id && !*given->id) return bsk_fail(BSK_EINVAL, "%sid: the id is empty", prefix);
    if (given->at && parse_term_time(given->at, &terms->at_ns))
        return bsk_wrap(BSK_EINVAL, "%sat", prefix);
    if (given->expect && append_terms_parse_expect(terms, given->expect))
        return bsk_wrap(BSK_EINVAL, "%sexpect", prefix);
    bsk_err err = append_terms_check(terms, given->address, self->kind, prefix);
    if (err || given->json || bsk_text(given->key).size || !(terms->deletes || terms->has_expect))
        return err;
    return bsk_fail(BSK_EINVAL, "%s%s needs %skey", prefix, terms->deletes ? "delete" : "expect",
                    prefix);
}

bsk_err message_maker_begin(message_maker *self, message_defaults *given) {
    *self = (message_maker){.given = given};
    bsk_err err = bsk_address_check(given->address, false, &self->kind);
    if (!err) err = check_utf8(self, "type", given->type);
    if (!err) err = read_headers(self);
    return err ? err : read_terms(self);
}

void message_maker_free(message_maker *self) {
    message_json_free(&self->parsed);
    bsk_buffer_free(&self->id, NULL);
    free(self->headers);
    self->headers = NULL;
}

static bsk_err join_id(message_maker *self, bsk_bytes first, bsk_bytes second, bsk_bytes *out) {
    const bsk_bytes parts[] = {first, {"/", 1}, second};
    self->id.size = 0;
    bsk_err err = bsk_buffer_append_all(&self->id, NULL, parts, 3);
    *out = bsk_buffer_bytes(&self->id);
    return err;
}

/* Adds the default terms to a message's own. If lines shared an id, only the first would be stored,
 * and if they shared a schedule's name, only the last. */
static bsk_err inherit_terms(message_maker *self, append_terms *terms, uint64_t line) {
    const append_terms *defaults = &self->given->terms;
    bool numbers_id = defaults->id.size && !terms->id.size && line;
    if (defaults->schedule && !terms->schedule) {
        if (self->has_used_schedule)
            return bsk_fail(BSK_EINVAL,
                            "%sschedule names one message, so only the first can have it; in JSON "
                            "each can have a name of its own",
                            self->given->prefix);
        self->has_used_schedule = true;
    }
    append_terms_inherit(terms, defaults);
    if (!numbers_id) return BSK_OK;
    return join_id(self, defaults->id, bsk_write_integer((int64_t)line, &(bsk_digits){0}),
                   &terms->id);
}

/* Adapts the terms of a message that was read from a stream. Two of its senders may have used the
 * same id, while all the copies have one sender. Other channels have no use for the id, and a topic
 * delivers at once. */
static bsk_err adapt_copy(message_maker *self, append_terms *terms) {
    if (self->kind != BSK_STREAM) terms->id.size = 0;
    if (self->kind == BSK_TOPIC && terms->expires_at_ns) {
        self->parsed.expired |= terms->expires_at_ns <= time_now_ns();
        terms->expires_at_ns = 0;
    }
    if (!terms->id.size || !self->parsed.sender.size) return BSK_OK;
    return join_id(self, self->parsed.sender, terms->id, &terms->id);
}

/* Editors on Windows begin a file with one. */
static bsk_bytes without_byte_order_mark(bsk_bytes text, uint64_t line) {
    if (line > 1 || text.size < 3 || memcmp(text.data, "\xef\xbb\xbf", 3) != 0) return text;
    return (bsk_bytes){(const char *)text.data + 3, text.size - 3};
}

static bsk_err parse_object(message_maker *self, bsk_bytes text, uint64_t line) {
    json_message *parsed = &self->parsed;
    bsk_err err = message_json_parse(without_byte_order_mark(text, line), parsed);
    if (!err && parsed->is_copy) err = adapt_copy(self, &parsed->terms);
    if (!err) err = inherit_terms(self, &parsed->terms, line);
    if (!err) err = append_terms_check(&parsed->terms, self->given->address, self->kind, "");
    if (!err && !parsed->payload.data && !parsed->terms.deletes)
        err = bsk_fail(BSK_EBADMSG, "it has no \"payload\"");
    for (size_t i = 0; !err && i < self->given->headers.count; i++)
        err = message_json_add_header(parsed, self->headers[i]);
    return err;
}

/* An object's own fields win over the defaults, whose headers are added to its own. */
bsk_err message_make(message_maker *self, bsk_bytes text, uint64_t line, made_message *out) {
    const message_defaults *given = self->given;
    json_message *parsed = &self->parsed;
    bsk_publish_options *options = &out->options;
    *out = (made_message){.payload = text,
                          .options = {sizeof *options, bsk_text(given->key), given->type,
                                      self->headers, .header_count = given->headers.count}};
    if (!given->json) parsed->terms = (append_terms){0};
    bsk_err err =
        given->json ? parse_object(self, text, line) : inherit_terms(self, &parsed->terms, line);
    if (err) return err;
    out->expired = !append_terms_apply(&parsed->terms, options) || parsed->expired;
    if (!given->json) return BSK_OK;
    out->payload = parsed->payload;
    if (parsed->key.data) options->key = parsed->key;
    if (parsed->type) options->type = parsed->type;
    options->headers = parsed->headers;
    options->header_count = parsed->header_count;
    return BSK_OK;
}

bool is_blank_line(bsk_bytes text, uint64_t line) {
    text = without_byte_order_mark(text, line);
    const char *chars = text.data;
    for (size_t i = 0; i < text.size; i++)
        if (chars[i] != ' ' && chars[i] != '\t' && chars[i] != '\r') return false;
    return true;
}
