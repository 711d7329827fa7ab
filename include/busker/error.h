/* Results: a code to act on, and a text that names the cause. */
#ifndef BUSKER_ERROR_H
#define BUSKER_ERROR_H

#include <busker/common.h>

/* The numbers cross the wire, so they never change. */
typedef enum {
    BSK_OK = 0,
    BSK_EINVAL = 1,       /* a bad argument or option */
    BSK_ENOMEM = 2,       /* out of memory */
    BSK_ETIMEOUT = 3,     /* the wait ended first */
    BSK_EFULL = 4,        /* no room in a mailbox, a window or a store */
    BSK_ENOACTOR = 5,     /* ActorNotFound: no such actor, or it is finishing */
    BSK_EBADMSG = 6,      /* UnknownMessage: the type is not declared, or cannot be decoded */
    BSK_EUNREACHABLE = 7, /* NodeUnreachable: the node is unknown, or its link ended */
    BSK_EEXISTS = 8,      /* the name or place is taken */
    BSK_ENOTFOUND = 9,    /* nothing has that name */
    BSK_ECLOSED = 10,     /* the handle, bus or runtime is closing */
    BSK_EBLOCKING = 11,   /* a handler made a call that would block */
    BSK_ETOOBIG = 12,     /* past a size limit */
    BSK_ENET = 13,        /* a socket or a name look-up failed */
    BSK_EDENIED = 14,     /* a key or a request was refused */
    BSK_EPROTOCOL = 15,   /* the peer broke the protocol, or speaks another */
    BSK_ESYSTEM = 16,     /* the operating system refused */
    BSK_EFAILED = 17,     /* the work itself failed; for applications too */
    BSK_EUNKNOWN = 18,    /* it may have happened, or may still happen */
    BSK_EDAMAGED = 19,    /* stored data is damaged */
    BSK_EVERSION = 20,    /* stored data has a newer format */
    BSK_EFENCED = 21,     /* a later owner has taken over */
    BSK_ECONFLICT = 22,   /* it has changed since the version that the command was made against */
    BSK_EELSEWHERE = 23,  /* between nodes: this one cannot serve it now, but another may */
} bsk_err;

/* The code's name, such as "timeout". The text is static. */
BSK_API const char *bsk_err_name(bsk_err err);

/* One line on this thread's latest failure.
 * Owner: the library; valid until this thread's next call into it. */
BSK_API const char *bsk_detail(void);

/* Sets the detail text and returns err: `return bsk_fail(BSK_EFAILED, "no stock of %s", sku);` */
BSK_API bsk_err bsk_fail(bsk_err err, const char *format, ...) BSK_PRINTF(2, 3);

/* Puts "CONTEXT: " before the detail text and returns err. */
BSK_API bsk_err bsk_wrap(bsk_err err, const char *format, ...) BSK_PRINTF(2, 3);

#endif
