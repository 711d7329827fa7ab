/* Spaces and proxies, through the public interface. */
#include "support/bus_world.h"
#include "support/memory_store.h"
#include "support/probe.h"

#include <busker/busker.h>
#include <poll.h>
#include <stdio.h>

#define BASE(version) BSK_OPTIONS(bsk_command_options, .has_base = true, .base = (version))
#define HOST_WITH(...) BSK_OPTIONS(bsk_spaces_options, .partitions = 2, __VA_ARGS__)
#define PLAIN_HOST BSK_OPTIONS(bsk_spaces_options, .partitions = 2)

typedef struct {
    test_bus *b;
    bsk_spaces *host, *spaces;
    bsk_proxy *proxy, *second;
    bsk_receipt receipt;
} site;

static void close_site(void *block) {
    site *s = block;
    bsk_proxy_close(s->proxy);
    bsk_proxy_close(s->second);
    bsk_spaces_close(s->spaces);
    bsk_spaces_close(s->host);
}

static void host_again(site *s, const bsk_spaces_options *options) {
    bsk_spaces_close(s->host);
    WAIT_UNTIL(s->b->w, bsk_spaces_open(s->b->server->bus, options, &s->host) == BSK_OK);
}

static site *open_site(world *w, const bsk_spaces_options *options) {
    test_bus *b = bus_start(w, NULL);
    site *s = world_alloc(w, sizeof *s, close_site);
    s->b = b;
    assert_ok(bsk_spaces_open(b->server->bus, options, &s->host));
    assert_ok(bsk_spaces_connect(b->bus, &s->spaces));
    return s;
}

static bsk_err edit(site *s, bsk_space_change change, const bsk_command_options *options) {
    return bsk_space_edit(s->spaces, "house", &change, 1, options, PATIENCE_MS, &s->receipt);
}

static bsk_space_change paint(const char *thing, const char *colour) {
    return bsk_space_change_put(thing, "colour", bsk_text(colour));
}

/* Not by the client's link. */
static void edit_at_host(site *s, bsk_space_change change) {
    assert_ok(bsk_space_edit(s->host, "house", &change, 1, NULL, PATIENCE_MS, NULL));
}

typedef struct {
    char text[256];
} picture;

/* Such as "2 door=red wall=blue". Gives up the reference. */
static picture picture_of(const bsk_snapshot *snapshot) {
    picture result;
    int at = sprintf(result.text, "%d", (int)bsk_snapshot_version(snapshot));
    for (size_t i = 0; i < bsk_snapshot_count(snapshot); i++) {
        const bsk_thing *thing = bsk_snapshot_at(snapshot, i);
        bsk_bytes colour = bsk_text("");
        bsk_thing_get(thing, "colour", &colour);
        at += sprintf(result.text + at, " %s=%s", bsk_thing_name(thing), (const char *)colour.data);
    }
    bsk_snapshot_unref(snapshot);
    return result;
}

static const bsk_snapshot *read_house(site *s, const bsk_as_of *as_of) {
    const bsk_snapshot *snapshot;
    assert_ok(bsk_read_space(s->spaces, "house", as_of, PATIENCE_MS, &snapshot));
    return snapshot;
}

#define assert_shows(snapshot, wanted) assert_string_equal(picture_of(snapshot).text, wanted)

static bool proxy_shows(site *s, const char *wanted) {
    return strcmp(picture_of(bsk_proxy_snapshot(s->proxy)).text, wanted) == 0;
}

static void only_an_edit_of_a_thing_that_changed_bounces(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    assert_ok(edit(s, paint("door", "red"), BASE(0)));
    assert_ok(edit(s, paint("wall", "grey"), BASE(0)));
    assert_int_equal(s->receipt.version, 2);
    assert_err(edit(s, paint("door", "blue"), BASE(0)), BSK_ECONFLICT);
    assert_contains(bsk_detail(), "'door' changed at version 1, after the base 0");
    assert_int_equal(s->receipt.version, 1);
    assert_err(edit(s, bsk_space_change_delete("wall"), BASE(1)), BSK_ECONFLICT);
    assert_ok(edit(s, bsk_space_change_delete("door"), BASE(1)));
    assert_err(edit(s, paint("door", "blue"), BASE(2)), BSK_ECONFLICT);
    assert_contains(s->receipt.text, "'door' was deleted at version 3");
    assert_err(edit(s, paint("roof", "red"), BASE(4)), BSK_ENOTFOUND);

    bsk_space_change pair[] = {paint("roof", "red"), paint("wall", "red")};
    assert_err(bsk_space_edit(s->spaces, "house", pair, 2, BASE(1), PATIENCE_MS, NULL),
               BSK_ECONFLICT);
    pair[1] = bsk_space_change_remove("wall", "height");
    assert_err(bsk_space_edit(s->spaces, "house", pair, 2, NULL, PATIENCE_MS, NULL), BSK_ENOTFOUND);
    assert_err(edit(s, paint("two\nlines", "red"), NULL), BSK_EINVAL);
    assert_shows(read_house(s, NULL), "3 wall=grey");

    bsk_command_options *once = BASE(3);
    once->id = "first";
    for (int i = 0; i < 2; i++) assert_ok(edit(s, paint("door", "blue"), once));
    assert_true(s->receipt.duplicate && s->receipt.version == 4);
}

static void every_past_version_reads_as_it_was(void **state) {
    static const char *const things[] = {"a", "b", "c"};
    static const char *const past[] = {"0",         "1 a=x", "2 a=x b=x", "3 a=x b=x c=x",
                                       "4 b=x c=x", "5 c=x", "6"};
    site *s = open_site(*state, HOST_WITH(.snapshot_every = 2));
    const bsk_snapshot *in_hand[7] = {read_house(s, NULL)};
    for (size_t i = 0; i < 6; i++) {
        world_pass(*state, 2);
        assert_ok(
            edit(s, i < 3 ? paint(things[i], "x") : bsk_space_change_delete(things[i - 3]), NULL));
        in_hand[i + 1] = read_house(s, NULL);
    }
    for (int round = 0; round < 2; round++) {
        if (round) host_again(s, HOST_WITH(.snapshot_every = 2));
        for (uint64_t v = 0; v <= 6; v++) {
            bsk_as_of *moment = BSK_OPTIONS(bsk_as_of, .has_version = true, .version = v);
            assert_shows(read_house(s, moment), past[v]);
            if (v == 0) continue;
            int64_t time_ns = bsk_snapshot_time_ns(in_hand[v]);
            assert_shows(read_house(s, BSK_OPTIONS(bsk_as_of, .time_ns = time_ns)), past[v]);
            assert_shows(read_house(s, BSK_OPTIONS(bsk_as_of, .time_ns = time_ns - 1)),
                         past[v - 1]);
        }
        assert_err(edit(s, paint("a", "y"), BASE(3)), BSK_ECONFLICT);
    }
    for (size_t v = 0; v <= 6; v++) assert_shows(in_hand[v], past[v]);
}

static void past_the_limit_a_space_can_only_shrink(void **state) {
    site *s = open_site(*state, HOST_WITH(.max_bytes = 2 * (32 + 4 + 32 + 6 + 3)));
    assert_ok(edit(s, paint("door", "red"), NULL));
    assert_ok(edit(s, paint("wall", "red"), NULL));
    assert_err(edit(s, paint("wall", "blue"), NULL), BSK_ETOOBIG);
    assert_contains(bsk_detail(), "155 bytes; the limit is 154");
    host_again(s, HOST_WITH(.max_bytes = 10));
    assert_ok(edit(s, paint("wall", "tan"), NULL));
    assert_ok(edit(s, bsk_space_change_remove("wall", "colour"), NULL));
    assert_err(edit(s, paint("wall", ""), NULL), BSK_ETOOBIG);
    assert_ok(edit(s, bsk_space_change_delete("door"), NULL));
    assert_shows(read_house(s, NULL), "5 wall=");
}

static bsk_err edit_by_proxy(site *s, bsk_space_change change, const bsk_command_options *options) {
    return bsk_proxy_edit(s->proxy, &change, 1, options, PATIENCE_MS, &s->receipt);
}

static bool readable(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) == 1;
}

static void a_proxy_follows_and_shows_its_holders_edits(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    edit_at_host(s, paint("door", "red"));
    /* So long that no stall of the machine is news. */
    const bsk_proxy_options *patient = BSK_OPTIONS(bsk_proxy_options, .silence_ms = NEVER_MS);
    assert_ok(bsk_proxy_open(s->spaces, "house", patient, PATIENCE_MS, &s->proxy));
    assert_true(proxy_shows(s, "1 door=red"));
    int fd;
    assert_ok(bsk_proxy_fd(s->proxy, &fd));
    assert_true(readable(fd));
    assert_ok(bsk_proxy_wait(s->proxy, 0));
    assert_err(bsk_proxy_wait(s->proxy, 10), BSK_ETIMEOUT);
    assert_false(readable(fd));

    edit_at_host(s, paint("door", "blue"));
    WAIT_UNTIL(s->b->w, readable(fd));
    assert_true(proxy_shows(s, "2 door=blue"));
    for (int version = 3; version < 60; version += 2) {
        char wanted[32];
        assert_ok(edit_by_proxy(s, paint("door", "mine"), NULL));
        sprintf(wanted, "%d door=mine", version);
        assert_shows(bsk_proxy_snapshot(s->proxy), wanted);
        edit_at_host(s, paint("door", "theirs"));
        assert_err(edit_by_proxy(s, paint("door", "late"), BASE((uint64_t)version)), BSK_ECONFLICT);
        sprintf(wanted, "%d door=theirs", version + 1);
        assert_shows(bsk_proxy_snapshot(s->proxy), wanted);
    }
}

static void an_edit_from_a_snapshot_has_its_version_as_the_base(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    assert_ok(edit(s, paint("door", "red"), NULL));
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy));
    const bsk_snapshot *seen = bsk_proxy_snapshot(s->proxy);
    bsk_space_change change = paint("door", "blue");
    const bsk_command_options *once = BSK_OPTIONS(bsk_command_options, .id = "once");
    for (int i = 0; i < 2; i++)
        assert_ok(
            bsk_space_edit_from(s->spaces, "house", seen, &change, 1, once, PATIENCE_MS, NULL));
    assert_refusal(
        bsk_space_edit_from(s->spaces, "house", seen, &change, 1, NULL, PATIENCE_MS, NULL),
        BSK_ECONFLICT, "after the base 1");
    assert_refusal(bsk_proxy_edit_from(s->proxy, seen, &change, 1, NULL, PATIENCE_MS, NULL),
                   BSK_ECONFLICT, "after the base 1");
    assert_refusal(bsk_proxy_edit_from(s->proxy, seen, &change, 1, BASE(2), PATIENCE_MS, NULL),
                   BSK_EINVAL, "the snapshot gives the base");
    assert_refusal(bsk_proxy_edit_from(s->proxy, NULL, &change, 1, NULL, PATIENCE_MS, &s->receipt),
                   BSK_EINVAL, "no snapshot");
    assert_int_equal(s->receipt.refusal, BSK_EINVAL);
    assert_shows(seen, "1 door=red");
}

static void a_thing_is_created_only_once(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy));
    bsk_space_change claim[] = {paint("wall", "grey"), bsk_space_change_create("door"),
                                paint("door", "red")};
    for (int version = 1; version < 30; version += 2) {
        char wanted[32];
        sprintf(wanted, "%d door=", version);
        edit_at_host(s, claim[1]);
        assert_refusal(bsk_proxy_edit(s->proxy, claim, 3, NULL, PATIENCE_MS, NULL), BSK_EEXISTS,
                       "Thing 'door' already");
        assert_shows(bsk_proxy_snapshot(s->proxy), wanted);
        assert_ok(edit_by_proxy(s, bsk_space_change_delete("door"), NULL));
    }
    assert_ok(bsk_proxy_edit(s->proxy, claim, 3, NULL, PATIENCE_MS, NULL));
    assert_true(proxy_shows(s, "31 door=red wall=grey"));
    claim[1].name = bsk_text("colour");
    assert_refusal(edit(s, claim[1], NULL), BSK_EINVAL, "takes no property");
}

static bsk_err revert(site *s, const bsk_snapshot *to, const bsk_command_options *options) {
    return bsk_space_revert(s->spaces, "house", to, options, PATIENCE_MS, &s->receipt);
}

/* Of a picture, without the version. */
static const char *things_in(const picture *shown) {
    return shown->text + strcspn(shown->text, " ");
}

static void a_revert_makes_any_old_state_the_newest(void **state) {
    enum { STATES = 6 };
    site *s = open_site(*state, PLAIN_HOST);
    const bsk_space_change steps[] = {
        paint("door", "red"), paint("wall", "grey"), paint("door", "blue"),
        bsk_space_change_remove("wall", "colour"), bsk_space_change_delete("door")};
    const bsk_snapshot *past[STATES] = {read_house(s, NULL)};
    for (size_t i = 1; i < STATES; i++) {
        assert_ok(edit(s, steps[i - 1], NULL));
        past[i] = read_house(s, NULL);
    }
    for (size_t i = 0; i < (size_t)2 * STATES * STATES; i++) {
        const bsk_snapshot *to = past[i % 2 ? i / 2 % STATES : i / 2 / STATES];
        assert_ok(revert(s, to, NULL));
        picture now = picture_of(read_house(s, NULL)), then = picture_of(bsk_snapshot_ref(to));
        assert_string_equal(things_in(&now), things_in(&then));
    }
    assert_ok(revert(s, past[2], NULL));
    uint64_t version = s->receipt.version;
    assert_ok(revert(s, past[2], NULL));
    assert_int_equal(s->receipt.version, version);
    assert_err(revert(s, past[3], BASE(version - 1)), BSK_ECONFLICT);
    assert_ok(revert(s, past[3], BASE(version)));
    assert_ok(edit(s, paint("wall", "tan"), BASE(version))); /* the revert left the wall alone */
    assert_ok(revert(s, past[0], NULL));
    host_again(s, HOST_WITH(.max_bytes = 10));
    assert_err(revert(s, past[1], NULL), BSK_ETOOBIG);
    assert_refusal(revert(s, NULL, NULL), BSK_EINVAL, "no snapshot");
    for (size_t i = 0; i < STATES; i++) bsk_snapshot_unref(past[i]);
}

/* Gives up both references. */
static bool are_one(const bsk_snapshot *a, const bsk_snapshot *b) {
    bool same = a == b;
    bsk_snapshot_unref(a);
    bsk_snapshot_unref(b);
    return same;
}

static void handles_share_one_proxy_and_each_begins_up_to_date(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    const bsk_proxy_options *patient = BSK_OPTIONS(bsk_proxy_options, .silence_ms = NEVER_MS);
    assert_ok(bsk_proxy_open(s->spaces, "house", patient, PATIENCE_MS, &s->proxy));
    for (int version = 1; version < 30; version++) {
        char wanted[32];
        sprintf(wanted, "%d door=red", version);
        bsk_spaces *other;
        assert_ok(bsk_spaces_connect(s->b->bus, &other));
        edit_at_host(s, paint("door", "red"));
        assert_ok(bsk_proxy_open(other, "house", patient, PATIENCE_MS, &s->second));
        assert_shows(bsk_proxy_snapshot(s->second), wanted);
        assert_true(are_one(bsk_proxy_snapshot(s->proxy), bsk_proxy_snapshot(s->second)));
        assert_ok(bsk_proxy_wait(s->proxy, 0));
        assert_ok(bsk_proxy_wait(s->second, 0));
        bsk_proxy_close(s->proxy); /* the newer handle goes on alone */
        s->proxy = s->second;
        s->second = NULL;
        bsk_spaces_close(other);
    }
}

static void each_handle_is_cut_off_after_its_own_silence(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    assert_ok(bsk_proxy_open(s->spaces, "house",
                             BSK_OPTIONS(bsk_proxy_options, .silence_ms = 60000), PATIENCE_MS,
                             &s->proxy));
    world_pass(*state, 5000);
    assert_ok(bsk_proxy_open(s->spaces, "house", BSK_OPTIONS(bsk_proxy_options, .silence_ms = 120),
                             PATIENCE_MS, &s->second));
    assert_ok(bsk_proxy_wait(s->proxy, 0));
    assert_ok(bsk_proxy_wait(s->second, 0));
    assert_err(bsk_proxy_wait(s->second, 5000), BSK_ETIMEOUT);
    bus_cut(s->b);
    assert_ok(bsk_proxy_wait(s->second, 150));
    assert_err(bsk_proxy_status(s->second), BSK_EUNREACHABLE);
    assert_err(bsk_proxy_wait(s->proxy, 1000), BSK_ETIMEOUT);
    assert_ok(bsk_proxy_status(s->proxy));
}

static void a_new_handle_is_not_opened_on_a_stale_snapshot(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy));
    bus_cut(s->b);
    edit_at_host(s, paint("door", "blue"));
    assert_int_not_equal(bsk_proxy_open(s->spaces, "house", NULL, 100, &s->second), BSK_OK);
}

static const bsk_snapshot *read_cached(site *s, int64_t timeout_ms) {
    const bsk_snapshot *snapshot;
    assert_ok(bsk_read_space_cached(s->spaces, "house", timeout_ms, &snapshot));
    return snapshot;
}

static void cached_reads_share_the_proxy_until_it_is_cut_off_or_idle(void **state) {
    world *w = *state;
    site *s = open_site(w, PLAIN_HOST);
    const bsk_snapshot *none;
    edit_at_host(s, paint("door", "red"));
    assert_shows(read_cached(s, PATIENCE_MS), "1 door=red");
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy));
    assert_true(are_one(read_cached(s, 0), bsk_proxy_snapshot(s->proxy)));
    bsk_proxy_close(s->proxy);
    s->proxy = NULL;
    edit_at_host(s, paint("door", "blue"));
    for (int i = 0; i < 2; i++) {
        world_pass(w, 50000);
        assert_shows(read_cached(s, 0), "2 door=blue");
    }
    bus_cut(s->b);
    edit_at_host(s, paint("door", "tan"));
    world_pass(w, 3500);
    assert_err(bsk_read_space_cached(s->spaces, "house", 100, &none), BSK_EUNREACHABLE);
    assert_null(none);
    bus_heal(s->b);
    assert_shows(read_cached(s, PATIENCE_MS), "3 door=tan");
    world_pass(w, 61000);
    assert_refusal(bsk_read_space_cached(s->spaces, "house", 0, &none), BSK_ETIMEOUT,
                   "not been read yet");
    assert_err(bsk_read_space_cached(s->spaces, "", 0, &none), BSK_EINVAL);
}

static void a_senseless_proxy_or_edit_is_refused(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    assert_refusal(bsk_proxy_open(s->spaces, "house",
                                  BSK_OPTIONS(bsk_proxy_options, .silence_ms = INT64_MAX), 0,
                                  &s->proxy),
                   BSK_EINVAL, "silence_ms must be from 1 ms to 24 days");
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy));
    char id[257] = "";
    bsk_space_change change = paint("door", "red");
    assert_refusal(
        edit_by_proxy(s, change, BSK_OPTIONS(bsk_command_options, .id = memset(id, 'x', 256))),
        BSK_EINVAL, "id has more than 255 bytes");
    change.value.size = SIZE_MAX;
    assert_refusal(edit(s, change, NULL), BSK_ETOOBIG, "larger than any message");
    change.kind = BSK_CHANGE_CREATE + 1;
    assert_refusal(edit(s, change, NULL), BSK_EINVAL, "unknown kind");
    assert_shows(read_house(s, NULL), "0");
}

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

/* Each edit gives two Things its own version as their colour. */
static void paint_both(site *s, int version) {
    char colour[16];
    sprintf(colour, "%d", version);
    bsk_space_change pair[] = {paint("a", colour), paint("b", colour)};
    assert_ok(bsk_space_edit(s->host, "house", pair, 2, NULL, PATIENCE_MS, NULL));
}

static int check_whole_and_no_older(site *s, int before) {
    const bsk_snapshot *snapshot = bsk_proxy_snapshot(s->proxy);
    int version = (int)bsk_snapshot_version(snapshot);
    char wanted[48];
    sprintf(wanted, "%d a=%d b=%d", version, version, version);
    assert_shows(snapshot, wanted);
    assert_true(version >= before);
    return version;
}

static void a_proxy_that_misses_updates_says_so_and_never_goes_back(void **state) {
    world *w = *state;
    site *s = open_site(w, HOST_WITH(.snapshot_every = 7));
    int made = 1, shown = 1;
    paint_both(s, made);
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy));
    for (int step = 0; step < 400; step++) {
        uint32_t roll = dice_roll(&w->dice, 20);
        if (roll == 0) bus_cut(s->b);
        else if (roll < 3) bus_heal(s->b);
        else if (roll == 3) host_again(s, HOST_WITH(.snapshot_every = 7));
        else if (roll < 8) world_pass(w, dice_roll(&w->dice, 2000));
        else paint_both(s, ++made);
        shown = check_whole_and_no_older(s, shown);
    }
    for (int missed = 1; missed < 3000; missed *= 50) { /* the last is far behind */
        bus_heal(s->b);
        WAIT_UNTIL(w, (shown = check_whole_and_no_older(s, shown)) == made);
        world_pass(w, 10000);
        assert_ok(bsk_proxy_status(s->proxy));
        assert_ok(bsk_proxy_wait(s->proxy, 0));
        assert_err(bsk_proxy_wait(s->proxy, 60000), BSK_ETIMEOUT); /* quiet is not silence */
        bus_cut(s->b);
        assert_ok(bsk_proxy_wait(s->proxy, 3500));
        assert_int_not_equal(bsk_proxy_status(s->proxy), BSK_OK);
        for (int i = 0; i < missed; i++) paint_both(s, ++made);
        assert_err(bsk_proxy_wait(s->proxy, 60000), BSK_ETIMEOUT);
    }
    bus_heal(s->b);
    assert_ok(bsk_proxy_wait(s->proxy, PATIENCE_MS));
    assert_ok(bsk_proxy_status(s->proxy));
    assert_int_equal(check_whole_and_no_older(s, shown), made);
}

static void cut_off_and_replace_store(site *s) {
    test_bus *b = s->b;
    bus_cut(b);
    world_pass(b->w, 5000);
    bsk_spaces_close(s->host);
    s->host = NULL;
    b->store = b->server->options.store = world_adopt_store(b->w, memory_store_new());
    bus_restart(b);
    host_again(s, PLAIN_HOST);
}

static void a_new_handle_begins_from_a_store_that_has_gone_back(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    edit_at_host(s, paint("door", "red"));
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy));
    assert_shows(read_cached(s, PATIENCE_MS), "1 door=red");
    cut_off_and_replace_store(s);
    bus_heal(s->b);
    WAIT_UNTIL(s->b->w, bsk_proxy_status(s->proxy) == BSK_ECONFLICT);
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->second));
    assert_shows(bsk_proxy_snapshot(s->second), "0");
    assert_shows(read_cached(s, PATIENCE_MS), "0");
    assert_true(proxy_shows(s, "1 door=red"));
}

static void a_proxy_notices_a_replaced_store_that_has_reached_its_version(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    test_bus *b = s->b;
    edit_at_host(s, paint("door", "red"));
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy));
    cut_off_and_replace_store(s);
    edit_at_host(s, paint("roof", "grey"));
    edit_at_host(s, paint("wall", "blue"));
    bus_heal(b);
    WAIT_UNTIL(b->w, !proxy_shows(s, "1 door=red"));
    assert_shows(bsk_proxy_snapshot(s->proxy), "2 roof=grey wall=blue");
}

static void a_proxy_behind_a_trim_reads_the_space_afresh(void **state) {
    world *w = *state;
    site *s = open_site(w, HOST_WITH(.snapshot_every = 7));
    int made = 1;
    paint_both(s, made);
    assert_ok(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy));
    for (int missed = 0; missed < 200; missed = 3 * missed + 1) {
        int shown = made;
        bus_cut(s->b);
        world_pass(w, 5000);
        for (int i = 0; i < missed; i++) paint_both(s, ++made);
        assert_ok(bsk_space_trim(s->host, "house", (uint64_t)(made - missed / 4), PATIENCE_MS));
        bus_heal(s->b);
        while (bsk_proxy_status(s->proxy)) {
            shown = check_whole_and_no_older(s, shown);
            assert_ok(bsk_proxy_wait(s->proxy, PATIENCE_MS));
        }
        assert_int_equal(check_whole_and_no_older(s, shown), made);
    }
    assert_ok(bsk_space_trim(s->spaces, "house", (uint64_t)made, PATIENCE_MS));
    host_again(s, HOST_WITH(.snapshot_every = 7));
    assert_ok(edit_by_proxy(s, paint("c", "new"), BASE(1)));
    assert_err(edit_by_proxy(s, paint("a", "late"), BASE(1)), BSK_ECONFLICT);
}

static void an_erased_space_is_forgotten_by_its_proxies(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    const bsk_snapshot *none;
    const bsk_proxy_options *patient = BSK_OPTIONS(bsk_proxy_options, .silence_ms = NEVER_MS);
    edit_at_host(s, paint("door", "red"));
    assert_ok(bsk_proxy_open(s->spaces, "house", patient, PATIENCE_MS, &s->proxy));
    const bsk_snapshot *in_hand = bsk_proxy_snapshot(s->proxy);
    assert_ok(bsk_proxy_wait(s->proxy, 0));
    int64_t began_ms = bsk_now_ms(s->b->rt);
    assert_ok(bsk_space_erase(s->spaces, "house", PATIENCE_MS));
    assert_ok(bsk_proxy_wait(s->proxy, PATIENCE_MS));
    assert_true(bsk_now_ms(s->b->rt) - began_ms < 1000); /* not at the end of its long poll */
    assert_refusal(bsk_proxy_status(s->proxy), BSK_ENOTFOUND, "erased");
    assert_true(proxy_shows(s, "0"));
    assert_refusal(bsk_read_space_cached(s->spaces, "house", PATIENCE_MS, &none), BSK_ENOTFOUND,
                   "erased");
    assert_refusal(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->second), BSK_ENOTFOUND,
                   "erased");
    assert_refusal(edit_by_proxy(s, paint("door", "red"), NULL), BSK_ENOTFOUND, "erased");
    assert_refusal(revert(s, in_hand, NULL), BSK_ENOTFOUND, "erased");
    bus_cut(s->b);
    assert_err(bsk_proxy_wait(s->proxy, 50000), BSK_ETIMEOUT);
    assert_err(bsk_proxy_status(s->proxy), BSK_ENOTFOUND);
    assert_shows(in_hand, "1 door=red");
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

static void each_failed_allocation_is_an_error_and_the_proxy_recovers(void **state) {
    world *w = *state;
    site *s = open_site(w, PLAIN_HOST);
    bool any_refused = true;
    for (long nth = 1; any_refused; nth++) {
        long refused = w->heap.refused;
        heap_fail_nth(&w->heap, nth);
        bsk_err err = bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy);
        if (!err) err = edit_by_proxy(s, paint("door", "red"), NULL);
        const bsk_snapshot *cached = NULL;
        if (!err) err = bsk_read_space_cached(s->spaces, "house", PATIENCE_MS, &cached);
        if (!err) err = edit(s, paint("wall", "red"), NULL);
        if (!err) err = revert(s, cached, NULL);
        bsk_snapshot_unref(cached);
        heap_heal(&w->heap);
        any_refused = w->heap.refused > refused;
        if (!any_refused) assert_ok(err);
        edit_at_host(s, paint("door", "blue"));
        world_settle(w);
        picture now = picture_of(read_house(s, NULL));
        if (s->proxy) WAIT_UNTIL(w, proxy_shows(s, now.text));
        bsk_proxy_close(s->proxy);
        s->proxy = NULL;
        bsk_spaces_close(s->spaces); /* so that each round starts a proxy */
        assert_ok(bsk_spaces_connect(s->b->bus, &s->spaces));
    }
}

static void a_proxy_that_can_never_read_its_space_fails_to_open_at_once(void **state) {
    site *s = open_site(*state, PLAIN_HOST);
    edit_at_host(s, paint("door", "red"));
    host_again(s, PLAIN_HOST);
    memory_store_damage_table(s->b->store, "@spaces.index");
    int64_t began_ms = bsk_now_ms(s->b->w->rt);
    assert_err(bsk_proxy_open(s->spaces, "house", NULL, PATIENCE_MS, &s->proxy), BSK_EDAMAGED);
    assert_contains(bsk_detail(), STORE_DAMAGE_REASON);
    assert_true(bsk_now_ms(s->b->w->rt) - began_ms < PATIENCE_MS);
}

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(only_an_edit_of_a_thing_that_changed_bounces),
        cmocka_unit_test(every_past_version_reads_as_it_was),
        cmocka_unit_test(past_the_limit_a_space_can_only_shrink),
        cmocka_unit_test(a_proxy_follows_and_shows_its_holders_edits),
        cmocka_unit_test(a_senseless_proxy_or_edit_is_refused),
        cmocka_unit_test(an_actor_edits_reads_and_hears),
        cmocka_unit_test(an_edit_from_a_snapshot_has_its_version_as_the_base),
        cmocka_unit_test(a_thing_is_created_only_once),
        cmocka_unit_test(a_revert_makes_any_old_state_the_newest),
        cmocka_unit_test(handles_share_one_proxy_and_each_begins_up_to_date),
        cmocka_unit_test(an_actor_edits_from_a_cached_snapshot_and_reverts_to_it),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(a_new_handle_is_not_opened_on_a_stale_snapshot),
        cmocka_unit_test(a_proxy_behind_a_trim_reads_the_space_afresh),
        cmocka_unit_test(an_erased_space_is_forgotten_by_its_proxies),
        cmocka_unit_test(each_handle_is_cut_off_after_its_own_silence),
        cmocka_unit_test(cached_reads_share_the_proxy_until_it_is_cut_off_or_idle),
        cmocka_unit_test(a_new_handle_begins_from_a_store_that_has_gone_back),
        cmocka_unit_test(a_proxy_that_misses_updates_says_so_and_never_goes_back),
        cmocka_unit_test(a_proxy_notices_a_replaced_store_that_has_reached_its_version),
        cmocka_unit_test(a_proxy_that_can_never_read_its_space_fails_to_open_at_once),
        cmocka_unit_test(an_actor_that_closes_its_proxy_hears_only_that_its_edit_is_in_doubt),
        cmocka_unit_test(each_failed_allocation_is_an_error_and_the_proxy_recovers),
    };
    return RUN_IN_EVERY_SETTING(anywhere) + RUN_IN(THROUGH_HUB, simulated);
}
