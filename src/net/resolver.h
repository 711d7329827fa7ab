/* A resolver is an actor that turns an actor's name into its PID, and caches the PID until that
 * actor or its link ends. When asked it tries each of its URLs once, which is a round. It does not
 * retry: its askers do, as in rpc/request.h. */
#ifndef BSK_NET_RESOLVER_H
#define BSK_NET_RESOLVER_H

#include <busker/net.h>
#include <busker/node.h>

/* An ask, answered with bsk_found. */
typedef struct {
    bsk_node avoid;       /* this node has refused the asker, so try the next URL */
    bool reports_refusal; /* the asker tells the program of a refused key, so do not log it */
} bsk_where;
BSK_EXTERN_MESSAGE(bsk_where);

/* Set one of `urls` (with `net`), `node` and `beside`. */
typedef struct {
    const char *name;
    bsk_net *net;
    const char *urls; /* separated by commas */
    bsk_node node;
    bsk_pid beside; /* another resolver: look on the node where that one finds its actor */
} bsk_resolver_options;

bsk_err bsk_resolver_spawn(bsk_runtime *rt, const bsk_resolver_options *options, bsk_pid *out);

/* The pause before trying to reach something again, after `failures` in a row. */
int64_t bsk_redial_pause_ms(uint32_t failures);

/* The same after being refused, which lasts until an operator acts: longer, and with jitter, since
 * all the holders of a key are refused at the same moment. */
int64_t bsk_refusal_pause_ms(bsk_runtime *rt, uint32_t refusals);

#endif
