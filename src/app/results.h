/* Turning a Reply into what the application's calls give. */
#ifndef BSK_APP_RESULTS_H
#define BSK_APP_RESULTS_H

#include "app/request.h"
#include <busker/app.h>

BSK_EXTERN_MESSAGE(bsk_encoded_state);

/* What the caller can decode. */
typedef struct {
    const bsk_type *state;      /* bsk_encoded_state takes any, and leaves it encoded */
    const bsk_type *events[25]; /* then NULL */
} bsk_expected;

/* If this fails, as it does for a Reply that is a refusal, the caller has not been answered.
 * An admin command or a status request is answered with the Reply itself. */
bsk_err bsk_answer_with_result(bsk_ctx *ctx, bsk_caller caller, const bsk_request_mail *request,
                               const bsk_reply_mail *reply, const bsk_expected *expected);

/* The same for a state from a host in this process, which is not encoded. */
bsk_err bsk_answer_with_state(bsk_ctx *ctx, bsk_caller caller, const bsk_entity_state *state,
                              const bsk_expected *expected);

#endif
