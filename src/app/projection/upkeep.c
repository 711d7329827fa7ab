/* What an actualizer does besides following its log: see editions.h, erasures.h and lazy.h. */
#include "app/child.h"
#include "app/projection/actualizer.h"
#include "app/projection/erasures.h"
#include "app/projection/lazy.h"

static const bsk_backoff look_again = {.attempts = BSK_UNBOUNDED, .first_ms = 10, .max_ms = 1000};

bsk_err bsk_actualizer_rebuild(bsk_ctx *ctx, bsk_actualizer *self, const bsk_editions *editions,
                               uint64_t edition, bsk_actualizer_writes what) {
    const bsk_progress *stored = &self->stored;
    bool in_use = stored->other != BSK_OTHER_SIDE(IN_USE) ||
                  (editions->whole && editions->served == stored->edition);
    bsk_rows rows = {.schema = self->schema, .partition = self->rows.partition};
    self->storing = *stored;
    bsk_err err = bsk_edition_begin(&rows, self->projector, edition,
                                    in_use && bsk_progress_is_whole(stored), &self->storing);
    bsk_rows_clear(&rows);
    return err ? err : bsk_actualizer_store(ctx, self, what, NULL);
}

bsk_err bsk_actualizer_end_for_rebuild(bsk_ctx *ctx, bsk_actualizer *self) {
    bsk_log(ctx, BSK_LOG_INFO, "projector %s begins %.*s again, beside the rows in use",
            self->projector->projector.name, BSK_SHOW(bsk_actualizer_log(self)));
    self->ended = true;
    return bsk_stop(ctx, bsk_self(ctx));
}

bsk_err bsk_actualizer_rebuild_outdated(bsk_ctx *ctx, bsk_actualizer *self) {
    bsk_editions editions;
    bsk_err err = bsk_editions_read(self->schema, self->projector, &editions);
    if (err) return err;
    uint64_t edition = editions.newest + (editions.newest == self->stored.edition);
    return bsk_actualizer_rebuild(ctx, self, &editions, edition, BSK_WRITES_REBUILD);
}

static void look_later(bsk_actualizer *self, int64_t now_ms) {
    self->look_ms = now_ms + bsk_backoff_ms(&look_again, ++self->looks);
}

/* A plain stream may have lost all the messages that a build was to reach. */
static bsk_err notice_empty_stream(bsk_actualizer *self, int64_t now_ms) {
    if (!self->projector->intake.stream || self->progress.offset) return BSK_OK;
    bsk_store *store = self->schema->bus.store;
    bsk_log_extent log;
    bsk_err err = store->extent(store, bsk_actualizer_log(self), &log);
    look_later(self, now_ms);
    if (err || log.start < log.end) return err;
    self->progress.whole_at = self->progress.quiet_below = 0;
    self->flushing = true;
    return BSK_OK;
}

/* An order to rebuild may have reached only some partitions, so those pass it on. */
static void order_those_behind(bsk_ctx *ctx, const bsk_actualizer *self,
                               const bsk_editions *editions) {
    for (uint32_t i = 0; i < self->projector->partitions; i++) {
        if (!editions->behind[i]) continue;
        bsk_request_mail order =
            bsk_child_request(self->schema, BSK_REQUEST(REBUILD), self->projector, i);
        order.version = (uint32_t)editions->newest;
        bsk_child_tell(ctx, &order);
    }
}

static bsk_err await_readers(bsk_ctx *ctx, bsk_actualizer *self, int64_t now_ms) {
    bsk_editions editions;
    bsk_err err = bsk_editions_read(self->schema, self->projector, &editions);
    if (err) return err;
    if (editions.newest > self->stored.edition)
        return bsk_actualizer_rebuild(ctx, self, &editions, editions.newest, BSK_WRITES_REBUILD);
    order_those_behind(ctx, self, &editions);
    self->served = editions.whole && editions.served == self->stored.edition;
    if (!self->served) {
        look_later(self, now_ms);
    } else if (self->progress.other == BSK_OTHER_SIDE(IN_USE)) {
        self->progress.other = BSK_OTHER_SIDE(GARBAGE);
        self->flushing = true;
    }
    return BSK_OK;
}

static bsk_err follow_erasures(bsk_ctx *ctx, bsk_actualizer *self) {
    bool must_rebuild;
    bsk_err err = bsk_erasures_apply(&self->rows, self->projector, &self->progress, &must_rebuild);
    self->flushing |= self->progress.erasures_done != self->stored.erasures_done;
    if (err || !must_rebuild) return err;
    return bsk_actualizer_rebuild(ctx, self, &(bsk_editions){0}, self->stored.edition,
                                  BSK_WRITES_REBUILD);
}

static void build_lazy_rows(bsk_ctx *ctx, bsk_actualizer *self) {
    BSK_FOR_EACH (bsk_waiting_request, each, &self->lazy_reads.list, item) {
        bsk_err err = bsk_lazy_build(&self->projection, bsk_from_proto(each->request->from),
                                     self->progress.offset);
        if (err) {
            bsk_request_end(ctx, each->caller, err, NULL);
            bsk_waiting_requests_remove(ctx, &self->lazy_reads, each);
        } else {
            bsk_rows_merge(&self->projection.rows);
            self->lazy_reads_built++;
            self->flushing = true;
        }
        bsk_projection_discard(&self->projection);
    }
}

bsk_err bsk_actualizer_keep_up(bsk_ctx *ctx, bsk_actualizer *self, int64_t now_ms) {
    self->flushing |= bsk_has_rows_to_sweep(&self->stored);
    if (self->stored.clearing) return BSK_OK;
    build_lazy_rows(ctx, self);
    bsk_err err = BSK_OK;
    if (self->look_ms <= now_ms) {
        self->look_ms = BSK_NEVER;
        if (!bsk_progress_is_whole(&self->stored)) err = notice_empty_stream(self, now_ms);
        else if (!self->served) err = await_readers(ctx, self, now_ms);
        if (!err && self->served && !self->projector->intake.stream &&
            bsk_progress_is_settled(&self->stored))
            err = follow_erasures(ctx, self);
    }
    return err ? err : bsk_alarm_set(ctx, &self->alarm, self->look_ms);
}
