/* A proxy is a core under one lock, which the application reads, and a follower: the actor that
 * keeps the core current and makes the application's edits. The host keeps nothing for it, so every
 * request may go to a different owner. */
#ifndef BSK_SPACE_PROXY_H
#define BSK_SPACE_PROXY_H

#include "actor/internal.h"
#include "base/text.h"
#include "space/edit.h"

struct bsk_proxy {
    bsk_refs refs;
    bsk_runtime *rt;
    bsk_pid follower;
    int64_t silence_ms;
    char space[BSK_NAME_MAX + 1];

    bsk_cond_lock lock; /* guards the rest */
    bsk_spaces *spaces; /* NULL once the proxy is closed */
    const bsk_snapshot *snapshot;
    bsk_error status;
    bool was_read, ended, has_event;
    int fd;
    bsk_actor_event *owner_wakeup;
};

void bsk_proxy_unref(bsk_proxy *proxy);

/* For the follower. Takes over the reference to a snapshot that is current, or nearly. */
void bsk_proxy_publish(bsk_proxy *proxy, const bsk_snapshot *snapshot);

/* For the follower. Makes that the proxy's status; `final` means that the follower has ended. */
void bsk_proxy_set_error(bsk_proxy *proxy, bsk_err code, const char *why, bool final);

/* An ask of the follower, which answers with a bsk_receipt. */
typedef struct {
    bsk_edit_space edit;
    bsk_command_options options; /* `options.id` only says whether `id` is set */
    char id[BSK_NAME_MAX + 1];
    int64_t timeout_ms;
} bsk_proxy_edit_request;
BSK_EXTERN_MESSAGE(bsk_proxy_edit_request);

/* In follower.c. */
bsk_err bsk_follower_spawn(bsk_proxy *proxy);

#endif
