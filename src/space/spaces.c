/* The Space as an entity type, and the calls that use it. */
#include "space/spaces.h"

#include "actor/internal.h"
#include "app/app.h"
#include "base/options.h"
#include "space/edit.h"
#include "space/proxy.h"
#include "space/snapshot.h"
#include <inttypes.h>

enum { DEFAULT_MAX_BYTES = 16 << 20 };

static bsk_err check_base(bsk_decision *decision, const bsk_snapshot *now, bsk_bytes changes) {
    uint64_t base, thing_version = 0;
    if (!bsk_take_base(decision, &base)) return BSK_OK;
    if (base > now->version)
        return bsk_fail(BSK_ENOTFOUND, "the base %" PRIu64 " is past the Space's version, %" PRIu64,
                        base, now->version);
    bsk_err err = bsk_snapshot_check_base(now, changes, base, &thing_version);
    if (err) bsk_report_version(decision, thing_version);
    return err;
}

/* Checks an edit by applying it to a copy, which is cheap, and is sure to agree with apply. */
static bsk_err try_out(const bsk_snapshot *now, bsk_bytes changes, uint64_t max_bytes) {
    const bsk_snapshot *trial;
    bsk_err err = bsk_snapshot_edit(now, changes, 0, &trial);
    if (!err && trial->size > max_bytes && trial->size > now->size)
        err = bsk_fail(BSK_ETOOBIG, "the Space would take %" PRIu64 " bytes; the limit is %" PRIu64,
                       trial->size, max_bytes);
    bsk_snapshot_unref(trial);
    return err;
}

static bsk_err decide(bsk_decision *decision, const bsk_space_state *state,
                      const bsk_edit_space *edit) {
    const bsk_spaces *host = bsk_decision_user(decision);
    const bsk_snapshot *now = bsk_snapshot_of(state);
    bsk_bytes changes = bsk_buf_bytes(edit->changes);
    bsk_err err = check_base(decision, now, changes);
    if (!err) err = try_out(now, changes, host->max_bytes);
    return err ? err : bsk_emit_event(decision, BSK_MSG(bsk_space_edited, edit));
}

/* The host finds the changes, so that no edit can come between finding and making them. */
static bsk_err decide_revert(bsk_decision *decision, const bsk_space_state *state,
                             const bsk_revert_space *revert) {
    const bsk_spaces *host = bsk_decision_user(decision);
    const bsk_allocator *mem = bsk_allocator_of(host->rt);
    const bsk_snapshot *now = bsk_snapshot_of(state);
    bsk_buffer changes = {0};
    bsk_space_edited edit = {0};
    bsk_err err = bsk_snapshot_diff(now, bsk_snapshot_of(revert), mem, &changes);
    if (!err && changes.size) {
        err = try_out(now, bsk_buffer_bytes(&changes), host->max_bytes);
        if (!err) err = bsk_buf_new(mem, bsk_buffer_bytes(&changes), &edit.changes);
        if (!err) err = bsk_emit_event(decision, BSK_MSG(bsk_space_edited, &edit));
    }
    bsk_buf_unref(edit.changes);
    bsk_buffer_free(&changes, mem);
    return err;
}

static bsk_err apply(const bsk_event *event, bsk_space_state *state, const bsk_space_edited *edit) {
    const bsk_snapshot *next;
    bsk_err err = bsk_snapshot_edit(bsk_snapshot_of(state), bsk_buf_bytes(edit->changes),
                                    event->time_ns, &next);
    if (err) return err;
    bsk_snapshot_unref(state->snapshot);
    state->snapshot = next;
    return BSK_OK;
}

BSK_ENTITY(space, bsk_space_state, (bsk_edit_space, decide), (bsk_revert_space, decide_revert),
           (bsk_space_edited, apply));

static bsk_err host(bsk_spaces *self, bsk_bus *bus, const bsk_spaces_options *options) {
    bsk_spaces_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (err) return err;
    self->max_bytes = BSK_OR(given.max_bytes, DEFAULT_MAX_BYTES);
    const bsk_schema schema = {.size = sizeof schema,
                               .name = BSK_SPACES_APP,
                               .entities = BSK_ENTITIES(space),
                               .partitions = given.partitions,
                               .snapshot_every = given.snapshot_every,
                               .max_loaded = given.max_loaded,
                               .idle_ms = given.idle_ms,
                               .user = self};
    return bsk_app_open(bus, &schema, &self->app);
}

static bsk_err begin(bsk_bus *bus, bool hosts, const bsk_spaces_options *options,
                     bsk_spaces **out) {
    *out = NULL;
    bsk_spaces *self = bsk_zalloc(bsk_allocator_of(bus->rt), sizeof *self);
    if (!self) return bsk_no_memory();
    self->rt = bus->rt;
    self->bus = bus;
    bsk_proxy_cache_open(self);
    bsk_err err =
        hosts ? host(self, bus, options) : bsk_app_connect(bus, BSK_SPACES_APP, &self->app);
    if (err) bsk_spaces_close(self);
    else *out = self;
    return err;
}

bsk_err bsk_spaces_open(bsk_bus *bus, const bsk_spaces_options *options, bsk_spaces **out) {
    return begin(bus, true, options, out);
}

bsk_err bsk_spaces_connect(bsk_bus *bus, bsk_spaces **out) {
    return begin(bus, false, NULL, out);
}

void bsk_spaces_close(bsk_spaces *spaces) {
    if (!spaces || bsk_is_inherited(spaces->rt)) return;
    bsk_proxy_cache_close(spaces);
    bsk_app_close(spaces->app);
    bsk_free(bsk_allocator_of(spaces->rt), spaces);
}

/* The library made the command, so a host that cannot read it probably lacks that kind of edit. */
static bsk_err explain_edit(bsk_err err) {
    return err == BSK_EBADMSG ? bsk_wrap(err, "the broker may be too old for this edit") : err;
}

bsk_err bsk_space_edit(bsk_spaces *spaces, const char *space, const bsk_space_change *changes,
                       size_t count, const bsk_command_options *options, int64_t timeout_ms,
                       bsk_receipt *out) {
    bsk_edit_space edit;
    bsk_err err = bsk_changes_encode(bsk_allocator_of(spaces->rt), changes, count, &edit.changes);
    if (out) *out = (bsk_receipt){.refusal = err};
    if (!err)
        err = bsk_command(spaces->app, BSK_SPACE_TYPE, space, BSK_MSG(bsk_edit_space, &edit),
                          options, timeout_ms, out);
    bsk_buf_unref(edit.changes);
    return explain_edit(err);
}

bsk_err bsk_request_space_edit(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                               const bsk_space_change *changes, size_t count,
                               const bsk_command_options *options, int64_t timeout_ms,
                               uint64_t tag) {
    bsk_edit_space edit;
    bsk_err err = bsk_changes_encode(bsk_allocator_of(spaces->rt), changes, count, &edit.changes);
    if (!err)
        err = bsk_request_command(ctx, spaces->app, BSK_SPACE_TYPE, space,
                                  BSK_MSG(bsk_edit_space, &edit), options, timeout_ms, tag);
    bsk_buf_unref(edit.changes);
    return err;
}

static bsk_err no_snapshot(void) {
    return bsk_fail(BSK_EINVAL, "there is no snapshot to revert to");
}

bsk_err bsk_space_revert(bsk_spaces *spaces, const char *space, const bsk_snapshot *to,
                         const bsk_command_options *options, int64_t timeout_ms, bsk_receipt *out) {
    if (out) *out = (bsk_receipt){.refusal = BSK_EINVAL};
    if (!to) return no_snapshot();
    return explain_edit(bsk_command(spaces->app, BSK_SPACE_TYPE, space,
                                    BSK_MSG(bsk_revert_space, &(bsk_revert_space){to}), options,
                                    timeout_ms, out));
}

bsk_err bsk_request_space_revert(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                                 const bsk_snapshot *to, const bsk_command_options *options,
                                 int64_t timeout_ms, uint64_t tag) {
    if (!to) return no_snapshot();
    return bsk_request_command(ctx, spaces->app, BSK_SPACE_TYPE, space,
                               BSK_MSG(bsk_revert_space, &(bsk_revert_space){to}), options,
                               timeout_ms, tag);
}

bsk_err bsk_space_erase(bsk_spaces *spaces, const char *space, int64_t timeout_ms) {
    return bsk_erase_entity(spaces->app, BSK_SPACE_TYPE, space, timeout_ms);
}

bsk_err bsk_space_trim(bsk_spaces *spaces, const char *space, uint64_t before, int64_t timeout_ms) {
    if (before == 0) return bsk_check_name("Space's name", bsk_text(space)); /* nothing is older */
    return bsk_app_drop_history(spaces->app, BSK_SPACE_TYPE, space, before, timeout_ms);
}

bsk_err bsk_read_space(bsk_spaces *spaces, const char *space, const bsk_as_of *as_of,
                       int64_t timeout_ms, const bsk_snapshot **out) {
    bsk_entity_state *state = NULL;
    bsk_err err = bsk_read_entity(spaces->app, BSK_SPACE_TYPE, space, BSK_TYPE(bsk_space_state),
                                  as_of, timeout_ms, &state);
    *out = err ? NULL : bsk_snapshot_ref(bsk_snapshot_in(state));
    bsk_release(state);
    return err;
}

bsk_err bsk_request_space(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                          const bsk_as_of *as_of, int64_t timeout_ms, uint64_t tag) {
    return bsk_request_entity(ctx, spaces->app, BSK_SPACE_TYPE, space, BSK_TYPE(bsk_space_state),
                              as_of, timeout_ms, tag);
}

bsk_err bsk_read_space_history(bsk_spaces *spaces, const char *space,
                               const bsk_history_options *options, int64_t timeout_ms,
                               bsk_history **out) {
    return bsk_read_history(spaces->app, BSK_SPACE_TYPE, space, options, timeout_ms, out);
}

bsk_err bsk_request_space_history(bsk_ctx *ctx, bsk_spaces *spaces, const char *space,
                                  const bsk_history_options *options, int64_t timeout_ms,
                                  uint64_t tag) {
    return bsk_request_history(ctx, spaces->app, BSK_SPACE_TYPE, space, options, timeout_ms, tag);
}
