/* An application, to its callers, is the way to find its supervisor. */
#ifndef BSK_APP_APP_H
#define BSK_APP_APP_H

#include "app/request.h"
#include "store/lifetime.h"
#include <busker/app.h>

struct bsk_app {
    bsk_runtime *rt;
    bsk_pid supervisor,
        resolver; /* the first if it is hosted by this handle, and otherwise the second */
    bsk_cluster *cluster;
    char name[BSK_PART_MAX + 1];
    bsk_store_use *store_use;
};

/* In calls.c. Owner: the caller, until bsk_release. Blocks. */
bsk_err bsk_app_ask_projectors(bsk_app *app, int64_t timeout_ms, bsk_reply_mail **out);

#endif
