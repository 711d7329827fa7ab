/* Finding an event on which a projector crashes its process, at no cost while nothing does.
 *
 * Each start that finds events waiting stores a higher caution. At the first level any flush takes
 * it back. At the second the actualizer flushes every 256 events, so that a crash leaves the event
 * near the stored offset. At the third it stores which event it is about to try, and the next start
 * counts a death against that one. Of the events that have a death, an application tries one at a
 * time, so that no projector is blamed again for another's crash. */
#include "app/projection/actualizer.h"

enum { CAUTIOUS_EVENTS = 256 };
enum { MOST_CAUTIOUS = 3, MOST_DEATHS = 3, CAUTIOUS_SPAN = 1 << 20, SUSPECT_WAIT_MS = 10 };

bsk_err bsk_actualizer_store_caution(bsk_ctx *ctx, bsk_actualizer *self) {
    self->storing = self->stored;
    self->storing.caution = self->progress.caution;
    self->storing.trying = self->progress.trying;
    self->storing.suspect = self->progress.suspect;
    self->storing.deaths = self->progress.deaths;
    return bsk_actualizer_store(ctx, self, BSK_WRITES_CAUTION, NULL);
}

bsk_err bsk_actualizer_count_start(bsk_ctx *ctx, bsk_actualizer *self) {
    bsk_progress *progress = &self->progress;
    bsk_store *store = self->schema->bus.store;
    bsk_log_extent log;
    bsk_err err = store->extent(store, bsk_actualizer_log(self), &log);
    if (err) return err;
    uint64_t next = BSK_MAX(progress->offset, log.start);
    bool may_have_died = !self->restarted && next < log.end && !progress->clearing;
    if (may_have_died && progress->trying) {
        progress->deaths = progress->trying == progress->suspect ? progress->deaths + 1 : 1;
        progress->suspect = progress->trying;
    }
    progress->trying = 0;
    progress->caution = BSK_MIN(progress->caution + may_have_died, MOST_CAUTIOUS);
    uint64_t span = progress->caution == MOST_CAUTIOUS ? CAUTIOUS_EVENTS : CAUTIOUS_SPAN;
    self->careful_below = progress->caution < BSK_CAUTIOUS ? 0 : BSK_MIN(next + span, log.end);
    return may_have_died ? bsk_actualizer_store_caution(ctx, self) : BSK_OK;
}

bsk_err bsk_actualizer_check_event(const bsk_actualizer *self, uint64_t offset) {
    if (self->progress.suspect != offset + 1 || self->progress.deaths < MOST_DEATHS) return BSK_OK;
    return bsk_fail(BSK_EFAILED,
                    "the process died %u times in this event, so it is no longer tried: skip it, "
                    "or mend the projector and change its version",
                    self->progress.deaths);
}

static atomic_bool *flag_of(const bsk_actualizer *self) {
    return (atomic_bool *)&self->schema->tries_suspect;
}

bsk_err bsk_actualizer_announce_event(bsk_ctx *ctx, bsk_actualizer *self, uint64_t offset,
                                      bool *ready) {
    bsk_progress *progress = &self->progress;
    *ready = progress->caution < MOST_CAUTIOUS || offset >= self->careful_below ||
             progress->trying == offset + 1 || bsk_actualizer_check_event(self, offset);
    if (*ready) return BSK_OK;
    if (progress->suspect == offset + 1 && !self->tries_suspect) {
        self->tries_suspect = !atomic_exchange(flag_of(self), true);
        if (!self->tries_suspect)
            return bsk_alarm_set(ctx, &self->alarm, bsk_now_ms(ctx) + SUSPECT_WAIT_MS);
    }
    progress->trying = offset + 1;
    return bsk_actualizer_store_caution(ctx, self);
}

void bsk_actualizer_survived(bsk_actualizer *self) {
    if (self->progress.trying == self->progress.suspect)
        self->progress.suspect = self->progress.deaths = 0;
    self->progress.trying = 0;
    if (self->tries_suspect) BSK_POKE(flag_of(self), false);
    self->tries_suspect = false;
}

/* At the highest level each event is flushed, so that a process which keeps dying for another
 * reason does not keep dying in the same event. */
bool bsk_actualizer_has_risked_enough(const bsk_actualizer *self) {
    return self->progress.caution == MOST_CAUTIOUS ||
           self->progress.offset - self->stored.offset >= CAUTIOUS_EVENTS;
}

void bsk_actualizer_relax(bsk_actualizer *self) {
    bsk_progress *progress = &self->progress;
    if (progress->offset > self->stored.offset && progress->offset >= self->careful_below)
        progress->caution = 0;
}
