/* An actor that carries one request: it finds the application, tries until the request's timeout
 * while that is safe, answers with the result, and ends. */
#ifndef BSK_APP_CLIENT_H
#define BSK_APP_CLIENT_H

#include "app/results.h"

typedef struct {
    bsk_pid supervisor, resolver; /* one of the two */
    bsk_expected expected;
} bsk_route;

/* It must then be asked one bsk_request_mail, or stopped. */
bsk_err bsk_app_client_spawn(bsk_runtime *rt, const bsk_route *route, bsk_pid *out);

#endif
