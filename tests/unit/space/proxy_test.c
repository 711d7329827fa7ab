/* Proxies of a Space, and the cached reads that share them. */
#include "support/house.h"
#include "support/memory_store.h"

#include <poll.h>
#include <stdio.h>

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
        cmocka_unit_test(a_proxy_follows_and_shows_its_holders_edits),
        cmocka_unit_test(handles_share_one_proxy_and_each_begins_up_to_date),
        cmocka_unit_test(a_senseless_proxy_or_edit_is_refused),
    };
    const struct CMUnitTest simulated[] = {
        cmocka_unit_test(each_handle_is_cut_off_after_its_own_silence),
        cmocka_unit_test(a_new_handle_is_not_opened_on_a_stale_snapshot),
        cmocka_unit_test(cached_reads_share_the_proxy_until_it_is_cut_off_or_idle),
        cmocka_unit_test(a_proxy_that_misses_updates_says_so_and_never_goes_back),
        cmocka_unit_test(a_new_handle_begins_from_a_store_that_has_gone_back),
        cmocka_unit_test(a_proxy_notices_a_replaced_store_that_has_reached_its_version),
        cmocka_unit_test(a_proxy_behind_a_trim_reads_the_space_afresh),
        cmocka_unit_test(an_erased_space_is_forgotten_by_its_proxies),
        cmocka_unit_test(each_failed_allocation_is_an_error_and_the_proxy_recovers),
        cmocka_unit_test(a_proxy_that_can_never_read_its_space_fails_to_open_at_once),
    };
    return RUN_IN_EVERY_SETTING(anywhere) + RUN_IN(THROUGH_HUB, simulated);
}
