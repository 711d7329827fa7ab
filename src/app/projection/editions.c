#include "app/projection/editions.h"

#include "app/projection/erasures.h"

enum { SWEPT_AT_ONCE = 4096 };

static bool writes_whole(const bsk_progress *progress, const bsk_compiled_projector *projector) {
    return bsk_progress_is_whole(progress) && (bool)progress->sync == projector->intake.sync &&
           (bool)progress->lazy == projector->projector.lazy;
}

static bool choose_sides(const bsk_progress *all, const bsk_compiled_projector *projector,
                         uint64_t edition, bsk_editions *out) {
    for (uint32_t i = 0; i < projector->partitions; i++) {
        bool written = all[i].edition == edition && writes_whole(&all[i], projector);
        bool other = all[i].other_edition == edition && all[i].other == BSK_OTHER_SIDE(IN_USE);
        if (!written && !other) return false;
        out->sides[i] = (bool)all[i].side == written;
    }
    out->served = edition;
    return true;
}

static void find_newest(const bsk_progress *all, const bsk_compiled_projector *projector,
                        bsk_editions *out) {
    uint32_t version = projector->projector.version;
    out->newest = bsk_edition(version, 0);
    for (uint32_t i = 0; i < projector->partitions; i++)
        if (bsk_edition_version(all[i].edition) == version)
            out->newest = BSK_MAX(out->newest, all[i].edition);
    for (uint32_t i = 0; i < projector->partitions; i++)
        out->behind[i] =
            bsk_edition_version(all[i].edition) == version && all[i].edition < out->newest;
}

bsk_err bsk_editions_read(const bsk_compiled_schema *schema,
                          const bsk_compiled_projector *projector, bsk_editions *out) {
    *out = (bsk_editions){0};
    bsk_progress *all;
    bsk_err err = bsk_progress_get_all(schema, bsk_text(projector->projector.name),
                                       projector->partitions, &all, &(bool){false});
    if (!err) {
        find_newest(all, projector, out);
        out->whole = choose_sides(all, projector, all->edition, out) ||
                     choose_sides(all, projector, all->other_edition, out);
        for (uint32_t i = 0; !out->whole && i < projector->partitions; i++)
            out->sides[i] = bsk_progress_best_side(&all[i]);
    }
    bsk_free(schema->mem, all);
    return err;
}

bool bsk_is_outdated(const bsk_progress *progress, const bsk_compiled_projector *projector) {
    return bsk_edition_version(progress->edition) != projector->projector.version ||
           (bool)progress->lazy != projector->projector.lazy;
}

/* Old rows serve readers only if they hold every entity. A sync view may not lag, so its old rows
 * serve only in a partition that is built again alone, while its commands wait. */
static bool old_rows_can_serve(const bsk_progress *progress,
                               const bsk_compiled_projector *projector, uint64_t edition) {
    if (progress->lazy || projector->projector.lazy) return false;
    return !progress->sync || edition == progress->edition;
}

bsk_err bsk_edition_begin(bsk_rows *rows, const bsk_compiled_projector *projector, uint64_t edition,
                          bool keeps_side, bsk_progress *progress) {
    bsk_store *store = rows->schema->bus.store;
    bsk_erasure_counts erasures;
    bsk_log_extent log;
    bsk_err err = bsk_erasure_counts_get(rows, &erasures);
    if (!err)
        err = store->extent(store, bsk_schema_log(rows->schema, projector, rows->partition), &log);
    if (err) return err;
    if (!old_rows_can_serve(progress, projector, edition)) {
        if (progress->other == BSK_OTHER_SIDE(IN_USE)) progress->other = BSK_OTHER_SIDE(GARBAGE);
    } else if (keeps_side) {
        progress->other = BSK_OTHER_SIDE(IN_USE);
        progress->other_edition = progress->edition;
        progress->side = !progress->side;
    }
    /* An event that crashed the process is tried again by a new version, or by a rebuild that was
     * ordered in place of a skip. */
    bool passed = BSK_MAX(progress->offset, progress->quiet_below) >= progress->suspect;
    if (bsk_is_outdated(progress, projector) || (edition != progress->edition && !passed))
        progress->suspect = progress->deaths = 0;
    progress->trying = progress->caution = 0;
    progress->quiet_below =
        BSK_MAX(progress->quiet_below, progress->live ? log.end : progress->offset);
    progress->lazy = projector->projector.lazy;
    progress->offset = progress->lazy ? log.end : 0;
    progress->clearing = true;
    progress->live = false;
    progress->edition = edition;
    progress->erasures = erasures.cleared;
    return BSK_OK;
}

typedef struct {
    bsk_sweep *sweep;
    const bsk_allocator *mem;
    const bsk_app_table *table;
    uint32_t partition;
    bsk_change *change;
    size_t seen;
    bool interrupted;
    bsk_err err;
} sweeping;

static bool sweep_row(void *user, const bsk_app_table_row *row) {
    sweeping *pass = user;
    bsk_buffer *key = &pass->sweep->key;
    pass->interrupted =
        ++pass->seen > SWEPT_AT_ONCE && !bsk_bytes_equal(row->key, bsk_buffer_bytes(key));
    if (pass->interrupted) {
        key->size = 0;
        pass->err = bsk_buffer_append(key, pass->mem, row->key);
    } else if (row->partition == pass->partition) {
        bsk_app_table_erase(pass->table, pass->change, row);
    }
    return !pass->interrupted;
}

bsk_err bsk_sweep_some(bsk_sweep *sweep, const bsk_rows *rows,
                       const bsk_compiled_projector *projector, bsk_progress *progress,
                       bsk_change *change) {
    const bsk_compiled_schema *schema = rows->schema;
    bool second = (bool)progress->side == (bool)progress->clearing;
    sweeping pass = {sweep, schema->mem, .change = change,
                     .partition = rows->partition | (second ? BSK_SECOND_SIDE : 0)};
    for (size_t next = sweep->table; (pass.table = bsk_schema_next_table(schema, projector, &next));
         sweep->table = next) {
        bsk_err err = bsk_app_table_scan(schema, pass.table, pass.partition,
                                         bsk_buffer_bytes(&sweep->key), sweep_row, &pass);
        if (err || pass.interrupted) return err ? err : pass.err;
        sweep->key.size = 0;
    }
    bsk_sweep_reset(sweep, schema->mem);
    if (progress->clearing) progress->clearing = false;
    else progress->other = BSK_OTHER_SIDE(EMPTY);
    return BSK_OK;
}

void bsk_sweep_reset(bsk_sweep *sweep, const bsk_allocator *mem) {
    sweep->table = 0;
    bsk_buffer_free(&sweep->key, mem);
}
