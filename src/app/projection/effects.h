/* External intents on their way out. */
#ifndef BSK_APP_PROJECTION_EFFECTS_H
#define BSK_APP_PROJECTION_EFFECTS_H

#include "app/schema.h"
#include "bus/protocol/batch.h"

typedef struct {
    char text[32 + 1 + 20 + 1 + 10 + 1];
} bsk_stable_key;

/* For the event's nth external intent. */
bsk_stable_key bsk_stable_key_of(const bsk_compiled_schema *schema,
                                 const bsk_compiled_projector *projector, const bsk_event *event,
                                 uint32_t n);

typedef struct {
    bsk_item item;
    const bsk_storage *storage; /* NULL for the bus, and then the key is an address */
    bsk_intent intent;
    bsk_bytes meta;   /* for the bus, encoded */
    uint64_t offset;  /* of its event */
    bsk_bytes entity; /* of its event, as TYPE/ID; empty in a plain stream */
    char *refusal;    /* why its storage has refused it for good, or NULL */
    size_t weight;
    char data[];
} bsk_effect;

typedef struct {
    const bsk_allocator *mem;
    bsk_list list;
    size_t count, weight;
} bsk_effects;

/* `meta` is NULL unless it is for the bus. */
bsk_err bsk_effects_add(bsk_effects *effects, const bsk_storage *storage, const bsk_intent *intent,
                        const bsk_meta *meta, const bsk_event *event);
void bsk_effects_move(bsk_effects *from, bsk_effects *to);

/* Moves the effect to `refused`, with a copy of the reason. */
bsk_err bsk_effects_set_aside(bsk_effects *from, bsk_effect *effect, const char *reason,
                              bsk_effects *refused);
void bsk_effects_remove(bsk_effects *effects, bsk_effect *effect);
void bsk_effects_clear(bsk_effects *effects);

#endif
