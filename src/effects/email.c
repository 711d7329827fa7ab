#include "effects/email.h"

#include "base/text.h"
#include "effects/syntax.h"
#include <stdio.h>

enum { ADDRESS_MAX = 254, PHRASE_MAX = 4096, PLAIN_MAX = 69, ENCODED_MAX = 52, TEXT_LINE_MAX = 76 };

/* Words that single dots join. */
static bool is_dotted(const char *at, const char *end, const char *marks) {
    for (const char *dot; (dot = memchr(at, '.', (size_t)(end - at))); at = dot + 1)
        if (!bsk_is_word((bsk_bytes){at, (size_t)(dot - at)}, marks)) return false;
    return bsk_is_word((bsk_bytes){at, (size_t)(end - at)}, marks);
}

/* Whether a reader might take some of it for an encoded word. */
static bool looks_encoded(bsk_bytes text) {
    return text.size && memmem(text.data, text.size, "=?", 2);
}

/* Refuses `%` and `!`, by which old servers route mail on to another host. */
bsk_err bsk_email_address_check(bsk_bytes address) {
    const char *text = address.data;
    const char *at = address.size ? memchr(text, '@', address.size) : NULL;
    if (at && address.size <= ADDRESS_MAX && is_dotted(text, at, "#$&'*+-/=?^_`{|}~") &&
        is_dotted(at + 1, text + address.size, "-") && !looks_encoded(address))
        return BSK_OK;
    return bsk_fail(BSK_EINVAL, "'%s' is not one plain mail address", bsk_excerpt_of(address).text);
}

static bsk_err check_phrase(const char *what, bsk_bytes text) {
    if (text.size > PHRASE_MAX)
        return bsk_fail(BSK_ETOOBIG, "%s is over %d bytes", what, PHRASE_MAX);
    if (bsk_has_controls(text)) return bsk_fail(BSK_EINVAL, "%s has a control character", what);
    return bsk_is_utf8(text) ? BSK_OK : bsk_fail(BSK_EINVAL, "%s is not UTF-8", what);
}

bsk_err bsk_email_sender_check(const bsk_email_sender *sender) {
    bsk_err err = bsk_email_address_check(bsk_text(sender->address));
    return err ? bsk_wrap(err, "the sender")
               : check_phrase("the sender's name", bsk_text(sender->name));
}

static size_t count_recipients(const Busker__V1__Email *email) {
    return email->n_to + email->n_cc + email->n_bcc;
}

static bsk_bytes recipient(const Busker__V1__Email *email, size_t i) {
    if (i < email->n_to) return bsk_from_proto(email->to[i]);
    i -= email->n_to;
    return bsk_from_proto(i < email->n_cc ? email->cc[i] : email->bcc[i - email->n_cc]);
}

bsk_err bsk_email_check(const Busker__V1__Email *email) {
    if (!count_recipients(email)) return bsk_fail(BSK_EINVAL, "a mail needs a recipient");
    if (!bsk_is_utf8(bsk_from_proto(email->text)))
        return bsk_fail(BSK_EINVAL, "the text is not UTF-8");
    bsk_err err = check_phrase("the subject", bsk_from_proto(email->subject));
    for (size_t i = 0; i < count_recipients(email) && !err; i++)
        err = bsk_email_address_check(recipient(email, i));
    return err;
}

static bsk_err put(bsk_buffer *out, const char *text) {
    return bsk_buffer_append(out, NULL, bsk_text(text));
}

static size_t character_size(uint8_t first) {
    return first < 0x80 ? 1 : first < 0xe0 ? 2 : first < 0xf0 ? 3 : 4;
}

/* Encoded words, a line each, that part only between characters. libcurl has no call for this. */
static bsk_err put_encoded(bsk_buffer *out, bsk_bytes text) {
    const uint8_t *at = text.data, *end = at + text.size;
    bsk_err err = BSK_OK;
    while (at < end && !err) {
        char word[ENCODED_MAX + 1];
        size_t size = 0;
        while (at < end && size + 3 * character_size(*at) <= ENCODED_MAX)
            for (const uint8_t *next = at + character_size(*at); at < next; at++)
                size +=
                    (size_t)snprintf(word + size, 4, bsk_is_plain(*at, "") ? "%c" : "=%02X", *at);
        char line[sizeof word + 16];
        snprintf(line, sizeof line, "=?UTF-8?Q?%s?=%s", word, at < end ? "\r\n " : "");
        err = put(out, line);
    }
    return err;
}

/* Writes the text unencoded if it is short, has only these marks, and would be read back unchanged.
 */
static bsk_err put_phrase(bsk_buffer *out, bsk_bytes text, const char *marks) {
    const char *bytes = text.data;
    bool plain = text.size <= PLAIN_MAX && bsk_is_word(text, marks) && !looks_encoded(text) &&
                 bytes[0] != ' ' && bytes[text.size - 1] != ' ';
    return plain ? bsk_buffer_append(out, NULL, text) : put_encoded(out, text);
}

static bsk_err put_subject(bsk_buffer *out, bsk_bytes subject) {
    if (!subject.size) return BSK_OK;
    bsk_err err = put(out, "Subject: ");
    if (!err) err = put_phrase(out, subject, " !\"#$%&'()*+,-./:;<=>?@[\\]^_`{|}~");
    return err ? err : put(out, "\r\n");
}

static bsk_err put_sender(bsk_buffer *out, const bsk_email_sender *sender) {
    bool named = sender->name && *sender->name;
    char rest[ADDRESS_MAX + 16];
    snprintf(rest, sizeof rest, named ? "\r\n <%s>\r\n" : "%s\r\n", sender->address);
    bsk_err err = put(out, "From: ");
    if (!err && named) err = put_phrase(out, bsk_text(sender->name), " -'");
    return err ? err : put(out, rest);
}

static bsk_err put_addresses(bsk_buffer *out, const char *header, const ProtobufCBinaryData *list,
                             size_t count) {
    bsk_err err = count ? put(out, header) : BSK_OK;
    for (size_t i = 0; i < count && !err; i++) {
        err = bsk_buffer_append(out, NULL, bsk_from_proto(list[i]));
        if (!err) err = put(out, i + 1 < count ? ",\r\n " : "\r\n");
    }
    return err;
}

/* Not by strftime, whose names follow the program's locale. */
static bsk_err put_date(bsk_buffer *out, time_t now) {
    static const char months[][4] = {"Jan", "Feb", "Mar", "Apr", "May", "Jun",
                                     "Jul", "Aug", "Sep", "Oct", "Nov", "Dec"};
    struct tm utc = {0};
    gmtime_r(&now, &utc);
    char line[96];
    snprintf(line, sizeof line, "Date: %d %s %d %02d:%02d:%02d +0000\r\n", utc.tm_mday,
             months[utc.tm_mon], utc.tm_year + 1900, utc.tm_hour, utc.tm_min, utc.tm_sec);
    return put(out, line);
}

static bsk_err put_id(bsk_buffer *out, const char *stable_key, const bsk_email_sender *sender) {
    bsk_err err = put(out, "Message-ID: <");
    if (!err) err = put(out, stable_key);
    if (!err) err = put(out, strchr(sender->address, '@'));
    return err ? err : put(out, ">\r\n");
}

static bool is_line_end(uint8_t byte) {
    return byte == '\r' || byte == '\n';
}

/* One line in quoted-printable, without its end. A dot that would begin a line is encoded, so that
 * no server can take it for the end of the message. */
static bsk_err put_text_line(bsk_buffer *out, const uint8_t *at, const uint8_t *end) {
    bsk_err err = BSK_OK;
    while (at < end && !err) {
        char line[TEXT_LINE_MAX + 3];
        size_t size = 0;
        for (; at < end && size + 3 < TEXT_LINE_MAX; at++) {
            bool plain = *at == ' ' ? at + 1 < end
                                    : *at > ' ' && *at <= '~' && *at != '=' && (size || *at != '.');
            if (plain) line[size++] = (char)*at;
            else size += (size_t)snprintf(line + size, 4, "=%02X", *at);
        }
        err = bsk_buffer_append(out, NULL, (bsk_bytes){line, size});
        if (!err && at < end) err = put(out, "=\r\n");
    }
    return err;
}

/* libcurl's own encoder makes only multipart messages. A last line with no end gets a soft one. */
static bsk_err put_text(bsk_buffer *out, bsk_bytes text) {
    bsk_err err = put(out, "MIME-Version: 1.0\r\n"
                           "Content-Type: text/plain; charset=UTF-8\r\n"
                           "Content-Transfer-Encoding: quoted-printable\r\n\r\n");
    const uint8_t *bytes = text.data;
    for (size_t start = 0, end; start < text.size && !err; start = end + 1) {
        for (end = start; end < text.size && !is_line_end(bytes[end]);) end++;
        err = put_text_line(out, bytes + start, bytes + end);
        if (!err) err = put(out, end < text.size ? "\r\n" : "=\r\n");
        if (end + 1 < text.size && bytes[end] == '\r' && bytes[end + 1] == '\n') end++;
    }
    return err;
}

bsk_err bsk_email_write(bsk_written_email *written, const bsk_email_sender *sender,
                        const Busker__V1__Email *email, const char *stable_key, time_t now) {
    bsk_buffer *out = &written->message;
    bsk_err err = put_date(out, now);
    if (!err) err = put_id(out, stable_key, sender);
    if (!err) err = put_sender(out, sender);
    if (!err) err = put_addresses(out, "To: ", email->to, email->n_to);
    if (!err) err = put_addresses(out, "Cc: ", email->cc, email->n_cc);
    if (!err) err = put_subject(out, bsk_from_proto(email->subject));
    if (!err) err = put_text(out, bsk_from_proto(email->text));
    for (size_t i = 0; i < count_recipients(email) && !err; i++) {
        bsk_bytes address = recipient(email, i);
        err = bsk_add_line(&written->recipients, "%.*s", BSK_SHOW(address));
    }
    return err;
}

void bsk_written_email_free(bsk_written_email *written) {
    curl_slist_free_all(written->recipients);
    bsk_buffer_free(&written->message, NULL);
}
