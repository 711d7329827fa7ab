#include "guard.h"

#include "address.h"

#include <microhttpd.h>
#include <string.h>
#include <strings.h>

const char *http_header(struct MHD_Connection *from, const char *name) {
    return MHD_lookup_connection_value(from, MHD_HEADER_KIND, name);
}

static bool names_host(const char *setting, const char *host) {
    authority named;
    return setting && authority_parse(setting, &named) && strcasecmp(named.host, host) == 0;
}

static bool is_our_address(struct MHD_Connection *from, const char *host) {
    ip_address digits, reached;
    if (!ip_parse(host, &digits)) return false;
    if (ip_is_loopback(&digits)) return true;
    const union MHD_ConnectionInfo *info =
        MHD_get_connection_info(from, MHD_CONNECTION_INFO_CONNECTION_FD);
    return info && ip_of_socket(info->connect_fd, &reached) && ip_same_host(&digits, &reached);
}

/* Anyone can point a name of theirs at our address. The port may be a tunnel's, so any will do. */
bsk_err guard_check_host(struct MHD_Connection *from, const char *listening,
                         const text_list *names) {
    const char *header = http_header(from, "Host");
    authority asked;
    if (header && authority_parse(header, &asked)) {
        bool ours = is_our_address(from, asked.host) || names_host("localhost", asked.host) ||
                    names_host(listening, asked.host);
        for (size_t i = 0; !ours && i < names->count; i++)
            ours = names_host(names->items[i], asked.host);
        if (ours) return BSK_OK;
    }
    return bsk_fail(BSK_EDENIED, "that Host is not this broker's; --http-host adds a name");
}

static bool is_origin(const char *origin, const char *scheme, const char *host) {
    size_t length = strlen(scheme);
    return host && strncmp(origin, scheme, length) == 0 && strcasecmp(origin + length, host) == 0;
}

/* An image or a script is fetched with no Origin, so Sec-Fetch-Site is checked too. */
bsk_err guard_check_origin(struct MHD_Connection *from, bool may_be_linked) {
    const char *origin = http_header(from, "Origin"), *host = http_header(from, "Host");
    const char *site = may_be_linked ? NULL : http_header(from, "Sec-Fetch-Site");
    bool elsewhere =
        (origin && !is_origin(origin, "http://", host) && !is_origin(origin, "https://", host)) ||
        (site && strcmp(site, "same-origin") != 0 && strcmp(site, "none") != 0);
    return elsewhere ? bsk_fail(BSK_EDENIED, "requests from another origin are refused") : BSK_OK;
}
