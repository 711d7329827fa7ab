/* A budget of file descriptors, which are claimed before they are opened: libzmq aborts if it has
 * none left when the gateway connects to one of its own sockets. */
#ifndef GATEWAY_DESCRIPTORS_H
#define GATEWAY_DESCRIPTORS_H

#include <busker/error.h>

enum {
    DESCRIPTORS_PER_ROUTE = 6,
    DESCRIPTORS_PER_SERVICE = 1,
    DESCRIPTORS_PER_CONNECTION = 8, /* six at most, and two that libzmq is late to close */
};

/* Raises the limit as far as it goes. */
void descriptors_count(void);

bsk_err descriptors_claim(int count);
void descriptors_release(int count);

#endif
