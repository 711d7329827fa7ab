/* The app server: the one actor that takes applications' requests from other nodes, checking their
 * rights, and that sends requests on to the node of their partition. A runtime has one, from its
 * first application on a served bus until it shuts down. */
#ifndef BSK_APP_SERVER_H
#define BSK_APP_SERVER_H

#include "app/request.h"
#include "bus/server/rights.h"

#define BSK_APP_SERVER_NAME "busker.apps"

#define BSK_SPACE_TYPE "space"

bsk_err bsk_app_server_of(const bsk_bus *served, bsk_pid *out);

/* Has the app server `to` pass the request in hand on to that node. */
void bsk_app_server_forward(bsk_ctx *ctx, bsk_pid to, bsk_node node,
                            const bsk_request_mail *request);

#endif
