/* From an admitted request's path to its body. */
#ifndef SERVICE_CONSOLE_ROUTES_H
#define SERVICE_CONSOLE_ROUTES_H

#include "handlers.h"

#define PLAIN_TEXT "text/plain; charset=utf-8"

/* Appends the body, and gives its media type. BSK_ENOTFOUND if there is no such path. */
bsk_err route(const char *path, const http_request *request, bsk_buffer *body, const char **type);

#endif
