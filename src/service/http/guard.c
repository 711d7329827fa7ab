#include "guard.h"

#include <strings.h>

static bool names_host(const char *setting, const char *host) {
    authority named;
    return setting && authority_parse(setting, &named) && strcasecmp(named.host, host) == 0;
}

/* Anyone can point a name of theirs at our address. The port may be a tunnel's, so any will do. */
static bool is_our_host(const console_settings *given, const request_source *who) {
    authority request;
    if (!who->host || !authority_parse(who->host, &request)) return false;
    if (names_host("localhost", request.host) || names_host(given->address, request.host))
        return true;
    for (size_t i = 0; i < given->hosts.count; i++)
        if (names_host(given->hosts.items[i], request.host)) return true;
    ip_address digits;
    return ip_parse(request.host, &digits) &&
           (ip_is_loopback(&digits) || ip_same_host(&digits, &who->reached));
}

static bool is_origin(const request_source *who, const char *scheme) {
    size_t length = strlen(scheme);
    return strncmp(who->origin, scheme, length) == 0 &&
           strcasecmp(who->origin + length, who->host) == 0;
}

/* An image or a script is fetched with no Origin. Another site may only link to the front page. */
static bool is_from_elsewhere(const request_source *who) {
    if (who->origin && !is_origin(who, "http://") && !is_origin(who, "https://")) return true;
    return who->fetch_site && strcmp(who->fetch_site, "same-origin") != 0 &&
           strcmp(who->fetch_site, "none") != 0 && strcmp(who->path, "/") != 0;
}

bsk_err guard_admit(const console_settings *given, const request_source *who) {
    if (!is_our_host(given, who))
        return bsk_fail(BSK_EDENIED, "that Host is not this broker's; --http-host adds a name");
    if (is_from_elsewhere(who))
        return bsk_fail(BSK_EDENIED, "requests from another origin are refused");
    return BSK_OK;
}
