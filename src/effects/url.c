#include "effects/url.h"

#include "base/error.h"
#include "effects/syntax.h"
#include <busker/effects.h>
#include <stdio.h>

#define UNRESERVED "-._~"
#define RESERVED ":/?#[]@!$&'()*+,;="

bsk_err bsk_url_escape(bsk_bytes text, char *out, size_t capacity) {
    const uint8_t *bytes = text.data;
    size_t size = 0;
    for (size_t i = 0; i < text.size && size < capacity; i++) {
        bool plain = bsk_is_plain(bytes[i], UNRESERVED);
        size += (size_t)snprintf(out + size, capacity - size, plain ? "%c" : "%%%02X", bytes[i]);
    }
    if (capacity) out[size < capacity ? size : 0] = '\0';
    if (size < capacity) return BSK_OK;
    return bsk_fail(BSK_ETOOBIG, "escaped for a URL, the text does not fit in %zu bytes", capacity);
}

static bsk_err join(const char *base, bsk_bytes url, char out[static BSK_URL_MAX + 1]) {
    if (url.size && !bsk_is_word(url, UNRESERVED RESERVED "%"))
        return bsk_fail(BSK_EINVAL, "a URL has a character that needs bsk_url_escape");
    const char *rest = url.size ? url.data : "", *joint = "";
    if (base && url.size && *rest != '?') {
        const char *colon = memmem(rest, url.size, "://", 3);
        if (colon && bsk_is_word((bsk_bytes){rest, (size_t)(colon - rest)}, ""))
            return bsk_fail(BSK_EINVAL, "with a base URL, a URL must be a path below it");
        if (*rest == '/') rest++, url.size--;
        if (base[strlen(base) - 1] != '/') joint = "/";
    }
    if (url.size > BSK_URL_MAX || snprintf(out, BSK_URL_MAX + 1, "%s%s%.*s", base ? base : "",
                                           joint, (int)url.size, rest) > BSK_URL_MAX)
        return bsk_fail(BSK_ETOOBIG, "a URL is at most %d bytes", BSK_URL_MAX);
    return BSK_OK;
}

/* Some servers decode a path before they resolve it, take \ for /, or end a segment at `;`. */
static bool has_dot_segment(const char *path) {
    for (const char *at = path; *at; at += strcspn(at, "/\\")) {
        at += strspn(at, "/\\");
        size_t dots = strspn(at, ".");
        if ((dots == 1 || dots == 2) && dots == strcspn(at, "/\\;")) return true;
    }
    return false;
}

/* Not CURLU_URLDECODE, which refuses an escaped control character. */
static bsk_err check_path(const char *path) {
    int size;
    char *decoded = curl_easy_unescape(NULL, path, 0, &size);
    if (!decoded) return bsk_no_memory();
    bool climbs = false;
    for (const char *at = decoded; at < decoded + size; at += strlen(at) + 1) /* past each %00 */
        climbs |= has_dot_segment(at);
    curl_free(decoded);
    return climbs ? bsk_fail(BSK_EINVAL, "a URL's path has . or .. in it") : BSK_OK;
}

static bool is_listed(const char *list, const char *word) {
    for (size_t size; *list; list += size + (list[size] == ',')) {
        size = strcspn(list, ",");
        if (bsk_bytes_equal((bsk_bytes){list, size}, bsk_text(word))) return true;
    }
    return false;
}

static bsk_err malformed(CURLUcode code) {
#if CURL_AT_LEAST_VERSION(7, 80, 0)
    return bsk_fail(BSK_EINVAL, "a URL is malformed: %s", curl_url_strerror(code));
#else
    return bsk_fail(BSK_EINVAL, "a URL is malformed: libcurl's URL error %d", (int)code);
#endif
}

static bsk_err inspect(CURLU *parsed, const char *schemes, bsk_target *target) {
    char *scheme = NULL, *host = NULL, *port = NULL, *path = NULL;
    CURLUcode code = curl_url_set(parsed, CURLUPART_URL, target->text,
                                  CURLU_PATH_AS_IS | CURLU_NON_SUPPORT_SCHEME);
    if (!code) code = curl_url_get(parsed, CURLUPART_SCHEME, &scheme, 0);
    bool listed = !code && is_listed(schemes, scheme);
    if (listed) code = curl_url_get(parsed, CURLUPART_HOST, &host, 0);
    if (listed && !code) code = curl_url_get(parsed, CURLUPART_PATH, &path, 0);
    if (listed && !code) curl_url_get(parsed, CURLUPART_PORT, &port, 0); /* it may have none */

    bsk_err err = BSK_OK;
    if (code) err = malformed(code);
    else if (!listed) err = bsk_fail(BSK_EINVAL, "a URL's scheme must be one of %s", schemes);
    else err = check_path(path);
    if (!err)
        snprintf(target->server, sizeof target->server, "%s%s%s", host, port ? ":" : "",
                 port ? port : "");
    curl_free(scheme);
    curl_free(host);
    curl_free(port);
    curl_free(path);
    return err;
}

bsk_err bsk_target_of(const char *base, bsk_bytes url, const char *schemes, bsk_target *out) {
    bsk_err err = join(base, url, out->text);
    if (err) return err;
    CURLU *parsed = curl_url();
    err = parsed ? inspect(parsed, schemes, out) : bsk_no_memory();
    curl_url_cleanup(parsed);
    return err;
}
