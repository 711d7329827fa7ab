/* Spaces and proxies, used from actors. */
#include "support/house.h"
#include "support/memory_store.h"
#include "support/probe.h"

/* An actor that goes through each twin in turn, and then hears of others' edits. */
typedef struct {
    atomic_int steps, heard;
} progress;

typedef struct {
    bsk_spaces *spaces;
    bsk_proxy *proxy;
    progress *seen;
} painter_state;
static BSK_MESSAGE(painter_state);

static int version_of(bsk_proxy *proxy) {
    const bsk_snapshot *snapshot = bsk_proxy_snapshot(proxy);
    int version = (int)bsk_snapshot_version(snapshot);
    bsk_snapshot_unref(snapshot);
    return version;
}

static bsk_err on_started(bsk_ctx *ctx, painter_state *self, const bsk_started *msg) {
    (void)msg;
    bsk_space_change change = paint("door", "red");
    bsk_err err = bsk_proxy_open(self->spaces, "house", NULL, 0, &self->proxy);
    if (!err) err = bsk_proxy_attach(self->proxy, ctx);
    if (err) return err;
    return bsk_request_space_edit(ctx, self->spaces, "house", &change, 1, NULL, PATIENCE_MS, 1);
}

static bsk_err on_receipt(bsk_ctx *ctx, painter_state *self, const bsk_receipt *receipt) {
    bsk_space_change change = bsk_space_change_delete("door");
    if (receipt->refusal || receipt->version != bsk_tag(ctx)) return BSK_EFAILED;
    if (bsk_tag(ctx) == 1)
        return bsk_request_proxy_edit(ctx, self->proxy, &change, 1, BASE(1), PATIENCE_MS, 2);
    self->seen->steps += version_of(self->proxy) == 2;
    const bsk_as_of *first = BSK_OPTIONS(bsk_as_of, .has_version = true, .version = 1);
    return bsk_request_space(ctx, self->spaces, "house", first, PATIENCE_MS, 3);
}

static bsk_err on_state(bsk_ctx *ctx, painter_state *self, const bsk_entity_state *msg) {
    self->seen->steps += bsk_snapshot_find(bsk_snapshot_in(msg), "door") != NULL;
    return bsk_request_space_history(ctx, self->spaces, "house", NULL, PATIENCE_MS, 4);
}

static bsk_err on_history(bsk_ctx *ctx, painter_state *self, const bsk_history *page) {
    (void)ctx;
    bsk_space_change change;
    self->seen->steps += page->count == 2 &&
                         bsk_next_change(page->events[1]->payload, &(size_t){0}, &change) &&
                         change.kind == BSK_CHANGE_DELETE;
    return BSK_OK;
}

static bsk_err on_news(bsk_ctx *ctx, painter_state *self, const bsk_proxy_news *news) {
    (void)ctx;
    self->seen->heard = version_of(news->proxy);
    return BSK_OK;
}
BSK_ACTOR(painter, painter_state, (bsk_started, on_started), (bsk_receipt, on_receipt),
          (bsk_entity_state, on_state), (bsk_history, on_history), (bsk_proxy_news, on_news));

static void an_actor_edits_reads_and_hears(void **state) {
    world *w = *state;
    site *s = open_site(w, PLAIN_HOST);
    progress *seen = world_alloc(w, sizeof *seen, NULL);
    bsk_pid pid;
    assert_ok(bsk_spawn(s->b->rt, BSK_STATE(painter, &(painter_state){s->spaces, NULL, seen}),
                        BSK_NO_MSG, NULL, &pid));
    WAIT_UNTIL(w, seen->steps == 3);
    edit_at_host(s, paint("wall", "grey"));
    WAIT_UNTIL(w, seen->heard == 3);
    assert_ok(bsk_stop(s->b->rt, pid));
    assert_ok(bsk_join(s->b->rt, pid, PATIENCE_MS, NULL));
}

/* An actor that reads from the cache, edits from that snapshot in each way, and reverts to it. */
typedef struct {
    site *s;
    progress *seen;
    const bsk_snapshot *first;
} undoer_state;
static BSK_MESSAGE(undoer_state);

static bsk_err undoer_started(bsk_ctx *ctx, undoer_state *self, const bsk_started *msg) {
    (void)msg;
    return bsk_request_space_cached(ctx, self->s->spaces, "house", PATIENCE_MS, 1);
}

static bsk_err undoer_read(bsk_ctx *ctx, undoer_state *self, const bsk_entity_state *msg) {
    bsk_space_change change = paint("door", "blue");
    self->first = bsk_snapshot_ref(bsk_snapshot_in(msg));
    return bsk_request_proxy_edit_from(ctx, self->s->proxy, self->first, &change, 1, NULL,
                                       PATIENCE_MS, 2);
}

static bsk_err undoer_edited(bsk_ctx *ctx, undoer_state *self, const bsk_receipt *receipt) {
    bsk_spaces *spaces = self->s->spaces;
    bsk_space_change change = paint("door", "tan");
    uint64_t tag = bsk_tag(ctx);
    if (tag == 4) bsk_snapshot_unref(self->first);
    self->seen->steps += receipt->refusal == (tag == 3 ? BSK_ECONFLICT : BSK_OK);
    if (tag == 2)
        return bsk_request_space_edit_from(ctx, spaces, "house", self->first, &change, 1, NULL,
                                           PATIENCE_MS, 3);
    if (tag == 3)
        return bsk_request_space_revert(ctx, spaces, "house", self->first, NULL, PATIENCE_MS, 4);
    return bsk_stop(ctx, bsk_self(ctx));
}
BSK_ACTOR(undoer, undoer_state, (bsk_started, undoer_started), (bsk_entity_state, undoer_read),
          (bsk_receipt, undoer_edited));

static void an_actor_edits_from_a_cached_snapshot_and_reverts_to_it(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    progress *seen = world_alloc(*state, sizeof *seen, NULL);
    edit_at_host(s, paint("door", "red"));
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy));
    assert_ok(bsk_spawn(s->b->rt, BSK_STATE(undoer, &(undoer_state){s, seen, NULL}), BSK_NO_MSG,
                        NULL, NULL));
    WAIT_UNTIL(s->b->w, seen->steps == 3);
    assert_shows(read_house(s, NULL), "3 door=red");
}

static bsk_err attach_proxy(bsk_ctx *ctx, void *proxy) {
    return bsk_proxy_attach(proxy, ctx);
}

static bsk_err request_edit(bsk_ctx *ctx, void *proxy) {
    bsk_space_change change = paint("door", "red");
    return bsk_request_proxy_edit(ctx, proxy, &change, 1, NULL, PATIENCE_MS, 7);
}

static bsk_err close_proxy(bsk_ctx *ctx, void *proxy) {
    (void)ctx;
    bsk_proxy_close(proxy);
    return BSK_OK;
}

typedef struct {
    probe *actor;
    bsk_proxy *proxy;
} holder;

static store_fault close_during_an_append(void *user, const bsk_write *write) {
    holder *owner = user;
    if (!write_touches(write, BSK_OP_APPEND, NULL)) return STORE_WORKS;
    assert_ok(probe_run(owner->actor, close_proxy, owner->proxy));
    world_pass(owner->actor->world, 1);
    return STORE_WORKS;
}

static void an_actor_that_closes_its_proxy_hears_only_that_its_edit_is_in_doubt(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    holder owner = {.actor = probe_new(s->b->w, s->b->rt, NULL)};
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &owner.proxy));
    assert_ok(bsk_proxy_wait(owner.proxy, 0));
    assert_ok(probe_run(owner.actor, attach_proxy, owner.proxy));
    assert_refusal(probe_run(owner.actor, attach_proxy, owner.proxy), BSK_EINVAL,
                   "attached already");
    memory_store_judge(s->b->store, close_during_an_append, &owner);
    assert_ok(probe_run(owner.actor, request_edit, owner.proxy));
    assert_contains(expect(owner.actor, "error(EUNKNOWN)#7").text, "closed during the edit");
    memory_store_heal(s->b->store);
    assert_shows(read_house(s, NULL), "1 door=red");
    expect_nothing(owner.actor);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(an_actor_edits_reads_and_hears),
        cmocka_unit_test(an_actor_edits_from_a_cached_snapshot_and_reverts_to_it),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(an_actor_that_closes_its_proxy_hears_only_that_its_edit_is_in_doubt),
    };
    return RUN_IN_EVERY_SETTING(anywhere) + RUN_IN(THROUGH_HUB, simulated);
}
