/* Gathers a partition's proposals while its processor is busy. The processor runs on the blocking
 * pool, where each message that came one_by_one would wake a thread. */
#ifndef BSK_APP_ENTITY_COMMIT_BATCHER_H
#define BSK_APP_ENTITY_COMMIT_BATCHER_H

#include "app/entity/proposal.h"

/* From the batcher to the processor, which may take the proposals out of the list. */
typedef struct {
    bsk_list *proposals; /* shared */
} bsk_proposal_batch;
BSK_EXTERN_MESSAGE(bsk_proposal_batch);

/* Spawns a child that takes bsk_proposal_mail. If it fails, so does the calling processor. */
bsk_err bsk_commit_batcher_spawn(bsk_ctx *ctx, bsk_pid *out);

/* Asks for one batch, which comes as soon as there are proposals. */
bsk_err bsk_commit_batcher_request(bsk_ctx *ctx, bsk_pid pid);

#endif
