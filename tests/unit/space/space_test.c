/* Editing a Space and reading its past. */
#include "support/house.h"

#include <stdio.h>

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

int main(void) {
    const struct CMUnitTest anywhere[] = {
        cmocka_unit_test(only_an_edit_of_a_thing_that_changed_bounces),
        cmocka_unit_test(every_past_version_reads_as_it_was),
        cmocka_unit_test(past_the_limit_a_space_can_only_shrink),
        cmocka_unit_test(an_edit_from_a_snapshot_has_its_version_as_the_base),
        cmocka_unit_test(a_thing_is_created_only_once),
        cmocka_unit_test(a_revert_makes_any_old_state_the_newest),
    };
    return RUN_IN_EVERY_SETTING(anywhere);
}
