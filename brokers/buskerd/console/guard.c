#include "guard.h"

#include <strings.h>

static bool names_host(const char *setting, const char *host) {
    authority named;
    return setting && authority_parse(setting, &named) && strcasecmp(named.host, host) == 0;
}

/* Anyone can point a name of theirs at our address. The port may be a tunnel's, so any will do. */
static bool is_our_host(const console_settings *given, const visitor *who) {
    authority asked;
    if (!who->host || !authority_parse(who->host, &asked)) return false;
    if (names_host("localhost", asked.host) || names_host(given->address, asked.host)) return true;
    for (size_t i = 0; i < given->hosts.count; i++)
        if (names_host(given->hosts.items[i], asked.host)) return true;
    ip_address digits;
    return ip_parse(asked.host, &digits) &&
           (ip_is_loopback(&digits) || ip_same_host(&digits, &who->reached));
}

static bool is_origin(const visitor *who, const char *scheme) {
    size_t length = strlen(scheme);
    return strncmp(who->origin, scheme, length) == 0 &&
           strcasecmp(who->origin + length, who->host) == 0;
}

/* An image or a script is fetched with no Origin. Another site may only link to the front page. */
static bool is_from_elsewhere(const visitor *who) {
    if (who->origin && !is_origin(who, "http://") && !is_origin(who, "https://")) return true;
    return who->fetch_site && strcmp(who->fetch_site, "same-origin") != 0 &&
           strcmp(who->fetch_site, "none") != 0 && strcmp(who->path, "/") != 0;
}

bsk_err guard_admit(const console_settings *given, const visitor *who) {
    if (!is_our_host(given, who))
        return bsk_fail(BSK_EDENIED, "that Host is not this broker's; --http-host adds a name");
    if (is_from_elsewhere(who))
        return bsk_fail(BSK_EDENIED, "requests from another origin are refused");
    return BSK_OK;
}
