/* What keeps a page from another site, open in somebody's browser, from using the console or the
 * API. Each check gives BSK_EDENIED, saying why. */
#ifndef SERVICE_HTTP_GUARD_H
#define SERVICE_HTTP_GUARD_H

#include "program/options.h"

struct MHD_Connection;

/* NULL if the request lacks it. */
const char *http_header(struct MHD_Connection *from, const char *name);

/* The request's Host must be loopback, the address that it reached, the host of `listening`
 * (HOST:PORT, or NULL) or one of `names`. */
bsk_err guard_check_host(struct MHD_Connection *from, const char *listening,
                         const text_list *names);

/* The request must come from no other site, unless it only follows a link to a page that
 * `may_be_linked`. */
bsk_err guard_check_origin(struct MHD_Connection *from, bool may_be_linked);

#endif
