/* What a link's key may do here. Each inbound message carries its link's grant, and the first
 * handler checks it, so the check works even if the link has ended meanwhile. A grant never
 * changes. It lives in a bsk_buf, and equal grants have equal bytes. */
#ifndef BSK_ACTOR_REMOTE_PERMISSIONS_H
#define BSK_ACTOR_REMOTE_PERMISSIONS_H

#include <busker/pid.h>
#include <busker/runtime.h>

enum { BSK_SENDER_MAX = 63 };

/* The first seven come with patterns. OWN_KEYS narrows PUBLISH, and allows nothing. */
typedef enum {
    BSK_RIGHT_PUBLISH,
    BSK_RIGHT_OWN_KEYS,
    BSK_RIGHT_CONSUME,
    BSK_RIGHT_SPACES,
    BSK_RIGHT_APPS,
    BSK_RIGHT_READ_SPACES,
    BSK_RIGHT_READ_APPS,
    BSK_RIGHT_ACTORS,
    BSK_RIGHT_ADMIN,
    BSK_RIGHT_EVERYTHING,
} bsk_right;

typedef struct {
    char name[BSK_SENDER_MAX + 1];
    uint32_t plain_rights; /* a bit for each */
    char patterns[];       /* the lists in the order of bsk_right, each ending in a NUL */
} bsk_grant;

/* NULL, for a link or a message that has no grant, limits nothing. */
static inline const bsk_grant *bsk_grant_in(const bsk_buf *buf) {
    return buf ? bsk_buf_bytes(buf).data : NULL;
}

static inline bool bsk_grant_has(const bsk_grant *grant, bsk_right right) {
    return !grant || (grant->plain_rights & (1U << right | 1U << BSK_RIGHT_EVERYTHING));
}

const char *bsk_right_name(bsk_right right);

/* BSK_EDENIED, naming the right. `subject` may be empty. */
bsk_err bsk_grant_refuse(const bsk_grant *grant, bsk_right right, bsk_bytes subject);

static inline bsk_err bsk_grant_check(const bsk_grant *grant, bsk_right right) {
    return bsk_grant_has(grant, right) ? BSK_OK : bsk_grant_refuse(grant, right, (bsk_bytes){0});
}

/* For the dispatcher, before the first bytes of a link. */
bsk_err bsk_link_restrict(bsk_ctx *ctx, bsk_node node, bsk_buf *grant);

#endif
