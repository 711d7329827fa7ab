/* Looks up a host's name on a thread of its own, so that a slow resolver holds up no other route.
 */
#ifndef GATEWAY_LOOKUP_H
#define GATEWAY_LOOKUP_H

#include "endpoint.h"

/* *fd becomes readable when the answer is there.
 * Owner: the caller closes *fd, which it may do at any time. */
bsk_err lookup_start(const endpoint *where, int *fd);

/* BSK_ETIMEOUT if there is no answer yet. After any failure `where` keeps its old addresses. */
bsk_err lookup_finish(int fd, endpoint *where);

#endif
