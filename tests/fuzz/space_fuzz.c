/* A Space's stored snapshot, and edits to it. Each step's parts are tried first as a snapshot and
 * otherwise as an edit. Every version that comes of them must be stored and read back unchanged. */
#include "busker/v1/space.pb-c.h"
#include "fuzz/driver/fuzz.h"
#include "space/edit.h"
#include "space/snapshot.h"

static bool saw_edit;

static const bsk_codec *codec(void) {
    return BSK_TYPE(bsk_space_state)->codec;
}

static bsk_bytes encode(const bsk_snapshot *space) {
    bsk_space_state state = {space};
    size_t size = codec()->size(&state);
    uint8_t *wire = scratch(size);
    codec()->encode(&state, wire);
    return (bsk_bytes){wire, size};
}

static void check_round_trip(const bsk_allocator *mem, const bsk_snapshot *space) {
    bsk_bytes wire = encode(space);
    const Busker__V1__Space *theirs = unpack(&busker__v1__space__descriptor, wire);
    assert_non_null(theirs);
    assert_int_equal(theirs->n_things, bsk_snapshot_count(space));
    for (size_t i = 0; i < theirs->n_things; i++) {
        const bsk_thing *thing = bsk_snapshot_at(space, i);
        assert_ptr_equal(bsk_snapshot_find(space, bsk_thing_name(thing)), thing);
        assert_int_equal(bsk_thing_count(thing), theirs->things[i]->n_properties);
    }
    bsk_space_state again = {0};
    assert_ok(codec()->decode(wire, mem, &again));
    assert_same_bytes(encode(again.snapshot), wire);
    assert_int_equal(bsk_snapshot_size(again.snapshot), bsk_snapshot_size(space));
    bsk_snapshot_unref(again.snapshot);
}

/* NULL if the bytes are neither. */
static const bsk_snapshot *follow(const bsk_allocator *mem, const bsk_snapshot *space,
                                  bsk_bytes bytes) {
    bsk_space_state next = {0};
    if (bsk_changes_check(bytes)) return codec()->decode(bytes, mem, &next) ? NULL : next.snapshot;
    bsk_snapshot_check_base(space, bytes, space->version / 2, &(uint64_t){0});
    if (bsk_snapshot_edit(space, bytes, 1, &next.snapshot)) return NULL;
    assert_true(next.snapshot->version > space->version);
    assert_err(bsk_snapshot_check_base(next.snapshot, bytes, space->version, &(uint64_t){0}),
               BSK_ECONFLICT);
    saw_edit = true;
    return next.snapshot;
}

static void run(bsk_bytes input) {
    test_heap heap = {0};
    bsk_allocator mem = heap_allocator(&heap);
    const bsk_snapshot *space = bsk_snapshot_new(&mem);
    const Fuzz__Script *script = script_of(input);
    for (size_t i = 0; i < script->n_steps; i++) {
        const Fuzz__Step *step = script->steps[i];
        const bsk_snapshot *next =
            step->n_parts ? follow(&mem, space, bsk_from_proto(step->parts[0])) : NULL;
        if (!next) continue;
        bsk_snapshot_unref(space);
        space = next;
        check_round_trip(&mem, space);
    }
    bsk_snapshot_unref(space);
    assert_int_equal(heap.blocks, 0);
}

#define ENTRY(text, ...) WIRE(SpaceEntry, space_entry, .name = TEXT(text), __VA_ARGS__)
#define ENTRIES(field, ...) LIST(field, Busker__V1__SpaceEntry *, __VA_ARGS__)
#define CHANGE(what, ...) \
    WIRE(SpaceChange, space_change, .kind = BUSKER__V1__SPACE_CHANGE__KIND__##what, __VA_ARGS__)
#define EDIT(...) \
    STEP(PARTS(PACK(EditSpace, edit_space, LIST(changes, Busker__V1__SpaceChange *, __VA_ARGS__))))

static void seed(void (*offer)(bsk_bytes)) {
    Busker__V1__SpaceThing *thing =
        WIRE(SpaceThing, space_thing, .name = TEXT("a"), .version = 3,
             ENTRIES(properties, ENTRY("x", .value = TEXT("1")), ENTRY("y", .value = TEXT("2"))));
    Fuzz__Step *steps[] = {
        STEP(PARTS(PACK(Space, space, .version = 9, LIST(things, Busker__V1__SpaceThing *, thing),
                        ENTRIES(recently_deleted, ENTRY("b", .version = 8)),
                        ENTRIES(deleted_earlier, ENTRY("c", .version = 2)), .earlier_until = 2,
                        .forgotten_until = 1))),
        EDIT(CHANGE(PUT, .thing = TEXT("b"), .name = TEXT("x"), .value = TEXT("3")),
             CHANGE(REMOVE, .thing = TEXT("a"), .name = TEXT("y"))),
        EDIT(CHANGE(DELETE, .thing = TEXT("a"))),
    };
    offer(SCRIPT(steps));
}

const fuzz_target the_target = {run, seed, &saw_edit, .is_protobuf = true};
