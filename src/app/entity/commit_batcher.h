/* Gathers a partition's proposals while its processor is busy. The processor runs on the blocking
 * pool, where each message that came singly would wake a thread. */
#ifndef BSK_APP_ENTITY_COMMIT_BATCHER_H
#define BSK_APP_ENTITY_COMMIT_BATCHER_H

#include "app/entity/proposal.h"

/* To its parent, which may empty the list. */
typedef struct {
    bsk_list *proposals; /* shared */
} bsk_proposal_batch;
BSK_EXTERN_MESSAGE(bsk_proposal_batch);

/* As a child of the calling processor, which fails if it does. It takes bsk_proposal_mail. */
bsk_err bsk_commit_batcher_spawn(bsk_ctx *ctx, bsk_pid *out);

/* Lets it send once more. */
bsk_err bsk_commit_batcher_request(bsk_ctx *ctx, bsk_pid pid);

#endif
