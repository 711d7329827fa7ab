/* An entity's state: the fold of its events, from a snapshot if there is one. */
#ifndef BSK_APP_ENTITY_STATE_H
#define BSK_APP_ENTITY_STATE_H

#include "app/hosted_app.h"
#include <busker/ask.h>

typedef struct {
    void *state; /* shared; first, for BSK_HOLDS_SHARED_VALUE */
    const bsk_entity_type *type;
    bsk_place head;
    uint64_t snapshot_version;
    size_t snapshot_size;
    bool erased;
} bsk_loaded_state;

/* A load applies the events up to this version or this time, whichever comes first. */
typedef struct {
    uint64_t version;
    int64_t time_ns;
    /* Optional: called on the way with each state of which a snapshot should be kept for ever. */
    void (*keep)(void *user, bsk_loaded_state *passed);
    void *user;
} bsk_load_limit;

#define BSK_LOAD_ALL ((bsk_load_limit){.version = UINT64_MAX, .time_ns = INT64_MAX})

/* As bsk_entity_log_head; and whether it has no events because it was erased. Blocks. */
bsk_err bsk_entity_find(const bsk_entity_log *log, bsk_place *head, bool *erased);
bsk_err bsk_was_erased(bsk_bytes entity);

/* Owner: the caller releases out->state, after a failure too. Blocks. */
bsk_err bsk_loaded_state_load(const bsk_hosted_app *host, bsk_bytes entity, bsk_load_limit limit,
                              bsk_loaded_state *out);

/* After a failure the state is of no use. */
bsk_err bsk_loaded_state_apply(bsk_loaded_state *loaded, const bsk_compiled_schema *schema,
                               uint32_t partition, const bsk_stored_event *stored);

bool bsk_snapshot_is_due(const bsk_loaded_state *loaded, const bsk_hosted_app *host);

/* Appends a SnapshotRow. */
bsk_err bsk_snapshot_take(bsk_loaded_state *loaded, const bsk_hosted_app *host, bsk_buffer *out);

/* Whether the snapshot just taken, after the one at that version, is kept for reads of the past. */
bool bsk_snapshot_is_historic(const bsk_loaded_state *loaded, uint64_t previous_version);

/* Whether it took far more events to load than snapshots would have made necessary: they were
 * stored in format 1, under another snapshot_format, or by one command. */
bool bsk_loaded_state_lacked_snapshots(const bsk_loaded_state *loaded, const bsk_hosted_app *host);

/* Its key in the table `history`, where an entity's snapshots lie newest first. */
bsk_bytes bsk_history_key(bsk_entity_row_key *space, bsk_bytes entity, uint64_t version);

/* Answers a READ. A caller on this node gets the state by its clone, and any other encoded. */
void bsk_loaded_state_answer(bsk_ctx *ctx, bsk_caller caller, const bsk_loaded_state *loaded);

#endif
