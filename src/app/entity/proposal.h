/* What an entity asks its processor to make durable. With no events it only checks that the entity
 * is still the one that may commit, so that no answer rests on a stale state. */
#ifndef BSK_APP_ENTITY_PROPOSAL_H
#define BSK_APP_ENTITY_PROPOSAL_H

#include "app/entity/state.h"
#include "app/request.h"
#include "base/sync.h"

typedef enum {
    BSK_PROPOSED,  /* nothing has been done, and the entity may yet withdraw it */
    BSK_TAKEN,     /* it may be stored */
    BSK_WITHDRAWN, /* it never will be */
    BSK_SETTLED,   /* its receipt is final, and on its way back */
} bsk_proposal_stage;

/* Shared. The entity touches only `stage` while the processor has it. */
typedef struct {
    const bsk_allocator *mem;
    _Atomic bsk_proposal_stage stage;
    bsk_item item;
    bsk_pid entity_pid; /* BSK_NO_PID for a snapshot, which gets no answer */
    bsk_buffer data;    /* the events' bytes, or the snapshot */
    bsk_buffer events;  /* of bsk_stored_event; the processor fills in their offsets and times */
    bsk_place head;     /* the entity's, before; and after, once it is back */
    bsk_receipt receipt;
    bool decided;          /* the processor has checked whether its command id is a duplicate */
    bool depends_on_write; /* the receipt holds only if the write is stored */
    char entity[BSK_ENTITY_NAME_MAX + 1];
    char command_id[BSK_NAME_MAX + 1];
} bsk_proposal;

typedef struct {
    bsk_proposal *proposal;
} bsk_proposal_mail;
BSK_EXTERN_MESSAGE(bsk_proposal_mail);

bsk_err bsk_proposal_new(const bsk_allocator *mem, bsk_bytes entity, bsk_place head,
                         bsk_proposal **out);

static inline bsk_stored_event *bsk_proposal_events(const bsk_proposal *proposal, size_t *count) {
    *count = proposal->events.size / sizeof(bsk_stored_event);
    return (void *)proposal->events.data;
}

/* Drops the proposal's events, and gives `err` and bsk_detail() as the reason. */
void bsk_proposal_refuse(bsk_proposal *proposal, bsk_err err);

/* Runs the entity's rule for the command, and puts the events or the refusal in the proposal. */
void bsk_proposal_decide(bsk_proposal *proposal, const bsk_hosted_app *host,
                         const bsk_loaded_state *loaded, const bsk_request_mail *command);

#endif
