/* Which requests are answered. There is no login, so this is what keeps a page from another site,
 * open in the operator's browser, from reading the bus. */
#ifndef SERVICE_HTTP_GUARD_H
#define SERVICE_HTTP_GUARD_H

#include "address.h"
#include "service/console/console.h"

/* Absent headers are NULL. */
typedef struct {
    const char *path;
    const char *host, *origin, *fetch_site;
    ip_address reached; /* our end of the connection */
} request_source;

/* BSK_EDENIED, saying why, unless the request names one of our hosts and comes from no other site.
 */
bsk_err guard_admit(const console_settings *given, const request_source *who);

#endif
