/* Where the gateway and the effects connect to, and what a mail server says. The input's first line
 * is a gateway's endpoint, a Host header and a base URL. The second is a URL below that base, and
 * the rest is a dialogue in SMTP. Nothing is dialled, and no name is looked up. */
#include "base/text.h"
#include "effects/smtp_dialogue.h"
#include "effects/url.h"
#include "fuzz/driver/fuzz.h"
#include "gateway/endpoint.h"
#include "service/http/address.h"

#include <busker/effects.h>
#include <curl/curl.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/un.h>

static bool saw_refusal;

/* The linker puts this in place of getaddrinfo, so that only numbers resolve. */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
__typeof__(getaddrinfo) __real_getaddrinfo, __wrap_getaddrinfo;
int __wrap_getaddrinfo(const char *host, const char *port, const struct addrinfo *hints,
                       struct addrinfo **found) {
    struct addrinfo numeric = *hints;
    numeric.ai_flags |= AI_NUMERICHOST | AI_NUMERICSERV;
    return __real_getaddrinfo(host, port, &numeric, found);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

/* An endpoint means the path or the port that it says. */
static void check_endpoint(const char *text) {
    endpoint parsed;
    if (endpoint_parse(text, &parsed)) return;
    assert_string_equal(parsed.text, text);
    assert_int_equal(parsed.binds, *text == '@');
    assert_int_equal(parsed.count == 0, parsed.is_named);
    const void *raw = &parsed.addresses[0].raw;
    if (strncmp(text + 1, "ipc://", strlen("ipc://")) == 0) {
        assert_string_equal(((const struct sockaddr_un *)raw)->sun_path, text + strlen("@ipc://"));
        assert_true(endpoint_is_local(&parsed));
        return;
    }
    unsigned long port = strtoul(strrchr(text, ':') + 1, NULL, 10);
    assert_in_range(port, !parsed.binds, UINT16_MAX);
    assert_int_equal(strtoul(parsed.port, NULL, 10), port);
    if (parsed.count) assert_int_equal(ntohs(((const struct sockaddr_in *)raw)->sin_port), port);
}

static void check_authority(const char *text) {
    authority parsed, again;
    if (!authority_parse(text, &parsed)) return;
    char printed[HOST_MAX + 16];
    int size = snprintf(printed, sizeof printed, *text == '[' ? "[%s]" : "%s", parsed.host);
    assert_memory_equal(printed, text, (size_t)size);
    if (parsed.port != NO_PORT)
        snprintf(printed + size, sizeof printed - (size_t)size, ":%d", parsed.port);
    assert_true(authority_parse(printed, &again));
    assert_int_equal(again.port, parsed.port);
}

/* As libcurl would request it, with any dot segments resolved. Empty if there is no such part. */
static char *part_of(const char *url, CURLUPart which) {
    CURLU *parsed = curl_url();
    char *part = NULL;
    assert_int_equal(curl_url_set(parsed, CURLUPART_URL, url, 0), CURLUE_OK);
    curl_url_get(parsed, which, &part, 0);
    char *copy = scratch_text(bsk_text(part));
    curl_free(part);
    curl_url_cleanup(parsed);
    return copy;
}

/* Whatever the URL, the request goes to the base's server, and below the base's path. */
static void check_effect_url(const char *base, bsk_bytes url) {
    static bsk_target alone, joined;
    if (strpbrk(base, "?#") || bsk_target_of(NULL, bsk_text(base), "http,https", &alone)) return;
    if (bsk_target_of(base, url, "http,https", &joined)) return;
    assert_null(strpbrk(joined.text, " \t\r\n"));
    assert_string_equal(joined.server, alone.server);
    static const CURLUPart kept[] = {CURLUPART_SCHEME, CURLUPART_USER, CURLUPART_PASSWORD};
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        assert_string_equal(part_of(joined.text, kept[i]), part_of(base, kept[i]));
    const char *below = part_of(base, CURLUPART_PATH);
    assert_int_equal(strncmp(part_of(joined.text, CURLUPART_PATH), below, strlen(below)), 0);
}

static void check_escaping(bsk_bytes text) {
    size_t capacity = 3 * text.size + 1;
    char *escaped = scratch(capacity);
    assert_ok(bsk_url_escape(text, escaped, capacity));
    assert_null(strpbrk(escaped, "/?#@:&= "));
    int size;
    char *decoded = curl_easy_unescape(NULL, escaped, 0, &size);
    assert_same_bytes((bsk_bytes){decoded, (size_t)size}, text);
    curl_free(decoded);
}

/* A line that begins with a capital is the client's. Only a 5xx since its last command, and not in
 * answer to QUIT, may refuse a mail for good. What goes into an error is one line of UTF-8. */
static void check_dialogue(char *rest) {
    bsk_smtp_dialogue dialogue = bsk_smtp_dialogue_begin(100);
    bool heard_5xx = false;
    for (int64_t now_ms = 0; rest; now_ms++) {
        char *line = scratch_text(bsk_text(strsep(&rest, "\n")));
        if (*line >= 'A' && *line <= 'Z') {
            bsk_smtp_sent_command(&dialogue, bsk_text(line), now_ms);
            heard_5xx &= dialogue.step == BSK_SMTP_QUIT;
        } else if (*line == '.') {
            bsk_smtp_sent_data(&dialogue, strlen(line), now_ms);
        } else {
            bsk_smtp_heard(&dialogue, bsk_text(line));
            heard_5xx |= *line == '5' && dialogue.step != BSK_SMTP_QUIT;
        }
        saw_refusal |= bsk_smtp_is_refused(&dialogue);
        assert_true(heard_5xx || !bsk_smtp_is_refused(&dialogue));
        assert_ok(bsk_smtp_check_deadline(&dialogue, now_ms));
        if (*dialogue.words) assert_ok(bsk_check_name("reply", bsk_text(dialogue.words)));
    }
}

static void run(bsk_bytes input) {
    check_escaping(input);
    char *rest = scratch_text(input), *first = scratch_text(bsk_text(strsep(&rest, "\n")));
    check_endpoint(first);
    check_authority(first);
    check_effect_url(first, bsk_text(strsep(&rest, "\n")));
    check_dialogue(rest);
}

static void seed(void (*offer)(bsk_bytes)) {
    offer(bsk_text("@tcp://*:*"));
    offer(bsk_text("@tcp://[::1]:05555"));
    offer(bsk_text(">tcp://localhost:5555"));
    offer(bsk_text(">ipc://a/b"));
    offer(bsk_text("[::1]:7461"));
    offer(bsk_text("https://u:p@localhost:8/a/b\n/c/%2e%2e;/d?e=http://f#g"));
    offer(bsk_text("http://localhost\n@other/x\n220 hello\r\nMAIL FROM:<a@b>\r\n250 ok\r\n"
                   "RCPT TO:<c@d>\r\n550-no\r\n550 such user\r\nDATA\r\n354\r\n...\nQUIT\r\n"));
}

const fuzz_target the_target = {run, seed, .reached = &saw_refusal};
