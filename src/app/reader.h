/* Answers the requests that need only the store: a READ of the past, a HISTORY and a VIEW. All that
 * the store shows is synced, so reading needs no lease, and any node can do it. */
#ifndef BSK_APP_READER_H
#define BSK_APP_READER_H

#include "app/hosted_app.h"
#include "app/request.h"

/* Takes over the request in hand, whose subject has been checked, and answers it from the blocking
 * pool. The calling actor must declare bsk_work_done. */
void bsk_answer_from_store(bsk_ctx *ctx, const bsk_hosted_app *host,
                           const bsk_request_mail *request);

#endif
