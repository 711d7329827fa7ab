/* A Space's state on its own: the tree, the rules and the encoding. */
#include "base/proto.h"
#include "busker/v1/space.pb-c.h"
#include "space/edit.h"
#include "space/snapshot.h"
#include "support/check.h"
#include "support/heap.h"
#include "support/seed.h"

#include <stdio.h>
#include <stdlib.h>

static test_heap heap;

typedef struct {
    char text[16];
} name;

static name name_of(uint32_t number) {
    name result;
    snprintf(result.text, sizeof result.text, "%06u", number);
    return result;
}

/* Every later version takes its memory from the test's heap too. */
static const bsk_snapshot *empty(void) {
    bsk_allocator mem = heap_allocator(&heap);
    return bsk_snapshot_new(&mem);
}

static int nothing_is_left(void **unused) {
    (void)unused;
    return heap.blocks != 0;
}

static bsk_err try_edit(const bsk_snapshot **space, const bsk_space_change *changes, size_t count) {
    bsk_buf *wire;
    assert_ok(bsk_changes_encode(NULL, changes, count, &wire));
    const bsk_snapshot *next;
    bsk_err err = bsk_snapshot_edit(*space, bsk_buf_bytes(wire), 7, &next);
    bsk_buf_unref(wire);
    if (err) return err;
    bsk_snapshot_unref(*space);
    *space = next;
    return BSK_OK;
}

static void edit(const bsk_snapshot **space, bsk_space_change change) {
    assert_ok(try_edit(space, &change, 1));
}

static const bsk_codec *codec(void) {
    return BSK_TYPE(bsk_space_state)->codec;
}

static bsk_bytes encode(const bsk_snapshot *space) {
    bsk_space_state state = {space};
    size_t size = codec()->size(&state);
    uint8_t *wire = malloc(size + !size);
    codec()->encode(&state, wire);
    return (bsk_bytes){wire, size};
}

static bsk_err decode(bsk_bytes wire, const bsk_snapshot **out) {
    bsk_allocator mem = heap_allocator(&heap);
    bsk_space_state state = {0};
    bsk_err err = codec()->decode(wire, &mem, &state);
    *out = state.snapshot;
    return err;
}

static void store_and_load(const bsk_snapshot **space) {
    bsk_bytes wire = encode(*space);
    bsk_snapshot_unref(*space);
    assert_ok(decode(wire, space));
    free((void *)wire.data);
}

static int check_balance(const bsk_tree *tree) {
    if (!tree) return 0;
    int left = check_balance(tree->child[0]), right = check_balance(tree->child[1]);
    assert_true(abs(left - right) <= 1);
    assert_int_equal(tree->height, 1 + (left > right ? left : right));
    check_balance(tree->entry->properties);
    return tree->height;
}

enum { THINGS = 60, PROPERTIES = 8, KEPT = 8 };

typedef struct {
    uint64_t version;
    struct model_thing {
        uint64_t version;            /* 0 if it is absent */
        uint32_t values[PROPERTIES]; /* likewise */
    } things[THINGS];
} model;

static uint64_t check_thing(const bsk_thing *thing, const struct model_thing *wanted) {
    assert_int_equal(bsk_thing_version(thing), wanted->version);
    size_t index = 0;
    for (uint32_t p = 0; p < PROPERTIES; p++) {
        bsk_bytes value, listed;
        const char *property;
        assert_int_equal(bsk_thing_get(thing, name_of(p).text, &value), wanted->values[p] != 0);
        if (!wanted->values[p]) continue;
        assert_string_equal(value.data, name_of(wanted->values[p]).text);
        assert_true(bsk_thing_at(thing, index++, &property, &listed));
        assert_ptr_equal(listed.data, value.data);
        assert_string_equal(property, name_of(p).text);
    }
    assert_int_equal(bsk_thing_count(thing), index);
    return thing ? 32 + 6 + index * (32 + 6 + 6) : 0;
}

static void check_against(const bsk_snapshot *space, const model *wanted) {
    size_t index = 0;
    uint64_t size = 0;
    for (uint32_t t = 0; t < THINGS; t++) {
        const bsk_thing *thing = bsk_snapshot_find(space, name_of(t).text);
        size += check_thing(thing, &wanted->things[t]);
        if (thing) assert_ptr_equal(bsk_snapshot_at(space, index++), thing);
    }
    assert_null(bsk_snapshot_at(space, index));
    assert_int_equal(bsk_snapshot_count(space), index);
    assert_int_equal(bsk_snapshot_size(space), size);
    assert_int_equal(bsk_snapshot_version(space), wanted->version);
    check_balance(space->things);
}

/* Makes the change in the model, or says that it is to be refused. */
static bool draw_change(dice *d, model *next, name texts[3], bsk_space_change *out) {
    uint32_t t = dice_roll(d, THINGS), p = dice_roll(d, PROPERTIES), kind = dice_roll(d, 8);
    uint32_t value = 1 + dice_roll(d, 1000);
    struct model_thing *thing = &next->things[t];
    texts[0] = name_of(t), texts[1] = name_of(p), texts[2] = name_of(value);
    bool fits = kind > 1 || (kind ? thing->values[p] : thing->version);
    *out = kind > 1 ? bsk_space_change_put(texts[0].text, texts[1].text, bsk_text(texts[2].text))
           : kind   ? bsk_space_change_remove(texts[0].text, texts[1].text)
                    : bsk_space_change_delete(texts[0].text);
    thing->version = next->version;
    thing->values[p] = kind > 1 ? value : 0;
    if (kind == 0) *thing = (struct model_thing){0};
    return fits;
}

static void random_edits_agree_with_a_model_and_leave_old_snapshots_alone(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    static model now, past[KEPT];
    const bsk_snapshot *space = empty(), *kept[KEPT] = {0};
    for (int round = 0; round < 3000; round++) {
        model next = now;
        next.version++;
        name texts[4][3];
        bsk_space_change changes[4];
        size_t count = 1 + dice_roll(&d, 4);
        bool fits = true;
        for (size_t i = 0; i < count; i++) fits &= draw_change(&d, &next, texts[i], &changes[i]);
        if (!dice_roll(&d, 4)) heap_fail_nth(&heap, 1 + dice_roll(&d, 40));
        long refused = heap.refused;
        bsk_err err = try_edit(&space, changes, count);
        heap_heal(&heap);
        assert_err(err, heap.refused > refused ? BSK_ENOMEM : fits ? BSK_OK : BSK_ENOTFOUND);
        if (!err) now = next;
        if (!dice_roll(&d, 100)) store_and_load(&space);
        check_against(space, &now);
        uint32_t slot = dice_roll(&d, 4 * KEPT);
        if (slot >= KEPT) continue;
        if (kept[slot]) check_against(kept[slot], &past[slot]);
        bsk_snapshot_unref(kept[slot]);
        kept[slot] = bsk_snapshot_ref(space);
        past[slot] = now;
    }
    for (size_t slot = 0; slot < KEPT; slot++) bsk_snapshot_unref(kept[slot]);
    bsk_snapshot_unref(space);
}

static void an_edit_costs_far_less_than_a_copy(void **unused) {
    (void)unused;
    const bsk_snapshot *space = empty();
    for (uint32_t i = 0; i < 5000; i++) {
        edit(&space, bsk_space_change_put(name_of(i).text, "a", bsk_text("value")));
        edit(&space, bsk_space_change_put("wide", name_of(i).text, bsk_text("value")));
    }
    const bsk_snapshot *before = bsk_snapshot_ref(space);
    long whole = heap.bytes, calls = heap.calls;
    edit(&space, bsk_space_change_put("wide", "002500", bsk_text("other")));
    edit(&space, bsk_space_change_delete("002500"));
    assert_in_range(heap.bytes - whole, 1, whole / 300);
    assert_in_range(heap.calls - calls, 1, 80);
    bsk_snapshot_unref(before);
    bsk_snapshot_unref(space);
}

static uint64_t bounce_of(const bsk_snapshot *space, const char *thing, uint64_t base) {
    bsk_space_change change = bsk_space_change_put(thing, "a", bsk_text(""));
    bsk_buf *wire;
    uint64_t version = 0;
    assert_ok(bsk_changes_encode(NULL, &change, 1, &wire));
    bsk_err err = bsk_snapshot_check_base(space, bsk_buf_bytes(wire), base, &version);
    bsk_buf_unref(wire);
    return err == BSK_ECONFLICT ? version : 0;
}

static void tombstones_are_bounded_and_forgetting_errs_towards_a_bounce(void **unused) {
    (void)unused;
    enum { GENERATION = BSK_SPACE_GENERATION, DELETIONS = 3 * GENERATION + 5 };
    const bsk_snapshot *space = empty();
    for (uint32_t i = 1; i <= DELETIONS; i++) {
        name thing = name_of(i);
        bsk_space_change both[] = {bsk_space_change_put(thing.text, "a", bsk_text("")),
                                   bsk_space_change_delete(thing.text)};
        assert_ok(try_edit(&space, both, 2));
        assert_int_equal(bounce_of(space, "new", i > GENERATION ? i - GENERATION : 0), 0);
    }
    assert_in_range(heap.blocks, GENERATION, 4 * GENERATION);
    store_and_load(&space);
    for (uint32_t i = 1; i <= DELETIONS; i++) {
        bool forgotten = i <= 2 * GENERATION;
        assert_int_equal(bounce_of(space, name_of(i).text, i - 1), forgotten ? 2 * GENERATION : i);
        assert_contains(bsk_detail(), forgotten ? "may have been deleted" : "was deleted");
        if (!forgotten) assert_int_equal(bounce_of(space, name_of(i).text, i), 0);
    }
    bsk_snapshot_unref(space);
}

static bsk_bytes sample(void) {
    const bsk_snapshot *space = empty();
    for (uint32_t i = 0; i < 12; i++)
        edit(&space,
             bsk_space_change_put(name_of(i % 4).text, name_of(i).text, (bsk_bytes){"\0\xff", 2}));
    edit(&space, bsk_space_change_delete("000001"));
    bsk_bytes wire = encode(space);
    bsk_snapshot_unref(space);
    return wire;
}

static void the_encodings_are_those_of_the_schema(void **unused) {
    (void)unused;
    bsk_bytes wire = sample();
    Busker__V1__Space *space = busker__v1__space__unpack(NULL, wire.size, wire.data);
    assert_true(space->version == 13 && space->time_ns == 7 && space->n_things == 3);
    assert_true(space->things[1]->version == 11 && space->things[1]->n_properties == 3);
    assert_memory_equal(space->things[1]->properties[0]->value.data, "\0\xff", 2);
    assert_int_equal(space->recently_deleted[0]->version, 13);
    busker__v1__space__free_unpacked(space, NULL);
    free((void *)wire.data);

    bsk_buf *changes;
    assert_ok(bsk_changes_encode(NULL, (bsk_space_change[]){bsk_space_change_remove("t", "n")}, 1,
                                 &changes));
    wire = bsk_buf_bytes(changes);
    Busker__V1__SpaceEdited *event = busker__v1__space_edited__unpack(NULL, wire.size, wire.data);
    assert_int_equal(event->changes[0]->kind, BUSKER__V1__SPACE_CHANGE__KIND__REMOVE);
    assert_true(bsk_bytes_equal(bsk_from_proto(event->changes[0]->name), bsk_text("n")));
    busker__v1__space_edited__free_unpacked(event, NULL);
    assert_err(bsk_changes_check((bsk_bytes){wire.data, wire.size - 1}), BSK_EINVAL);
    assert_err(bsk_changes_check(bsk_text("\x0a\x05\x08\x04\x12\x01t")), BSK_EINVAL);
    assert_err(bsk_changes_check(bsk_text("")), BSK_EINVAL);
    bsk_buf_unref(changes);
}

static void decoding_survives_damage_and_each_failed_allocation(void **unused) {
    (void)unused;
    bsk_bytes wire = sample();
    const bsk_snapshot *space = NULL;
    for (long nth = 1; !space; nth++) {
        long refused = heap.refused;
        heap_fail_nth(&heap, nth);
        bsk_err err = decode(wire, &space);
        assert_err(err, heap.refused > refused ? BSK_ENOMEM : BSK_OK);
    }
    heap_heal(&heap);
    bsk_snapshot_unref(space);
    uint8_t *bytes = (uint8_t *)wire.data;
    for (size_t bit = 0; bit < wire.size * 8; bit++) {
        bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
        bsk_err err = decode(wire, &space);
        if (err) assert_err(err, BSK_EBADMSG);
        for (size_t i = 0; !err && i < bsk_snapshot_count(space); i++) {
            const bsk_thing *thing = bsk_snapshot_at(space, i);
            assert_ptr_equal(bsk_snapshot_find(space, bsk_thing_name(thing)), thing);
            assert_in_range(bsk_thing_version(thing), 1, bsk_snapshot_version(space));
        }
        bsk_snapshot_unref(space);
        bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
    }
    free(bytes);
}

int main(void) {
#define TEST(test) cmocka_unit_test_teardown(test, nothing_is_left)
    const struct CMUnitTest tests[] = {
        TEST(random_edits_agree_with_a_model_and_leave_old_snapshots_alone),
        TEST(an_edit_costs_far_less_than_a_copy),
        TEST(tombstones_are_bounded_and_forgetting_errs_towards_a_bounce),
        TEST(the_encodings_are_those_of_the_schema),
        TEST(decoding_survives_damage_and_each_failed_allocation),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
