/* An actualizer: the actor that runs one async projector over one partition's log, or a stream.
 *
 * It reads as any consumer does, and buffers the projector's intents. To flush, it has an effect
 * runner carry out the external ones, and then commits the internal ones with its offset; events
 * wait meanwhile. If a write is in doubt, it restarts from the stored offset. */
#ifndef BSK_APP_PROJECTION_ACTUALIZER_H
#define BSK_APP_PROJECTION_ACTUALIZER_H

#include "actor/internal.h"
#include "app/projection/editions.h"
#include "app/projection/effect_runner.h"
#include "app/projection/projection.h"
#include "app/projection/view_notifier.h"
#include "app/request.h"
#include "store/fenced_writer.h"
#include <busker/consumer.h>

/* As a child of the calling actor. It takes the requests VIEW, STATUS, SKIP, REBUILD and WAKE. */
bsk_err bsk_actualizer_spawn(bsk_ctx *ctx, const bsk_compiled_schema *schema,
                             const bsk_compiled_projector *projector, uint32_t partition,
                             bsk_pid *out);

/* The rest is shared with admin_commands.c, crashes.c and upkeep.c. */

typedef enum {
    BSK_WRITES_FLUSH,   /* the buffered rows, and `progress` */
    BSK_WRITES_CAUTION, /* the rest are changes to `stored`, which leave the buffer alone */
    BSK_WRITES_ORDER,   /* an operator's */
    BSK_WRITES_REBUILD, /* one that it has decided on itself */
} bsk_actualizer_writes;

typedef struct {
    const bsk_compiled_schema *schema;
    const bsk_compiled_projector *projector;
    bsk_rows rows;
    bsk_projection projection;
    bsk_view_notifier notifier;
    bsk_fenced_writer writer;
    bsk_actualizer_writes writes;
    bool restarted; /* in this process, after a failure */
    bool awaits_effects, ended;
    bsk_effect_batch *effect_batch;

    bsk_progress progress; /* counting the events that are not flushed yet */
    bsk_progress stored;
    bsk_progress storing; /* what a write other than a flush makes of `stored` */
    bool flushing;
    int64_t flush_ms; /* when to flush; 0 while nothing is buffered */
    bsk_alarm alarm;

    bsk_consumer *consumer;
    bsk_buffer backlog; /* deliveries */
    size_t backlog_taken;

    struct {
        enum { BSK_NOT_STUCK, BSK_STUCK_ON_EVENT, BSK_STUCK_ON_EFFECT, BSK_STUCK_ON_STORE } on;
        bsk_error error;
        uint64_t offset;
        uint32_t attempts;
        int64_t retry_ms;
    } stuck;

    bool served;     /* readers are known to use the edition that it writes */
    int64_t look_ms; /* when next to look at the other partitions, or for erasures */
    uint32_t looks;
    bsk_sweep sweep;

    uint64_t careful_below; /* the offset at which progress.caution ends */
    bool tries_suspect;     /* it has set the schema's flag of that name */

    bsk_waiting_requests readers, admin_commands;
    bsk_waiting_requests lazy_reads;
    size_t lazy_reads_built; /* how many of the first of those wait only for the flush */
} bsk_actualizer;

bsk_bytes bsk_actualizer_log(const bsk_actualizer *self);

/* Writes `storing`, together with whatever `rows` has. It clears `rows`. */
bsk_err bsk_actualizer_store(bsk_ctx *ctx, bsk_actualizer *self, bsk_actualizer_writes what,
                             bsk_rows *rows);

/* Skips the event that the actualizer is stuck on. */
void bsk_actualizer_skip(bsk_actualizer *self);

/* In admin_commands.c. */
void bsk_actualizer_report(bsk_ctx *ctx, const bsk_actualizer *self);
bsk_err bsk_actualizer_store_admin_command(bsk_ctx *ctx, bsk_actualizer *self);
bsk_err bsk_actualizer_admin_command_stored(bsk_ctx *ctx, bsk_actualizer *self, bsk_err result);
bsk_err bsk_actualizer_is_skipped(bsk_actualizer *self, uint64_t offset, bool *out);

/* In upkeep.c. Each may begin a write, so none may be in progress. */

/* Stores the beginning of that edition. The actualizer then ends, and its successor builds it. */
bsk_err bsk_actualizer_rebuild(bsk_ctx *ctx, bsk_actualizer *self, const bsk_editions *editions,
                               uint64_t edition, bsk_actualizer_writes what);
bsk_err bsk_actualizer_end_for_rebuild(bsk_ctx *ctx, bsk_actualizer *self);
bsk_err bsk_actualizer_rebuild_outdated(bsk_ctx *ctx, bsk_actualizer *self);

/* Builds lazy rows, deletes a side that is no longer read, and follows erasures. */
bsk_err bsk_actualizer_keep_up(bsk_ctx *ctx, bsk_actualizer *self, int64_t now_ms);

/* In crashes.c. The first three may begin a write too. */

enum { BSK_CAUTIOUS = 2 };

bsk_err bsk_actualizer_count_start(bsk_ctx *ctx, bsk_actualizer *self);

/* For a cautious actualizer. Unless it sets *ready, it must be called again before the event. */
bsk_err bsk_actualizer_announce_event(bsk_ctx *ctx, bsk_actualizer *self, uint64_t offset,
                                      bool *ready);
bsk_err bsk_actualizer_store_caution(bsk_ctx *ctx, bsk_actualizer *self);

/* Fails if that event has crashed the process too often to be tried again. */
bsk_err bsk_actualizer_check_event(const bsk_actualizer *self, uint64_t offset);
void bsk_actualizer_survived(bsk_actualizer *self);

/* Whether a cautious actualizer must flush now. */
bool bsk_actualizer_has_risked_enough(const bsk_actualizer *self);

/* Before a flush: lowers the caution if its events are done. */
void bsk_actualizer_relax(bsk_actualizer *self);

#endif
