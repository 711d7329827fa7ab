#include "base/proto.h"
#include "base/wire.h"
#include "busker/v1/bus.pb-c.h"

#include "support/check.h"
#include "support/heap.h"
#include "support/seed.h"
#include "support/trees.h"

#include <stdlib.h>

static uint8_t room[400000];

static bsk_err try_unpack(bsk_bytes wire, const bsk_allocator *mem) {
    bsk_arena arena;
    bsk_arena_init(&arena, mem);
    void *tree;
    bsk_err err = bsk_proto_unpack(&sample__tree__descriptor, wire, &arena, &tree);
    assert_int_equal(tree == NULL, err != BSK_OK);
    bsk_arena_free(&arena);
    return err;
}

static bsk_err try_measure(const Sample__Tree *tree) {
    size_t size;
    return bsk_proto_measure(&sample__tree__descriptor, &tree->base, &size);
}

static void a_copy_stands_alone_in_one_block(void **unused) {
    (void)unused;
    Sample__Tree *tree = tree_new();
    size_t size;
    assert_ok(bsk_proto_measure(&sample__tree__descriptor, &tree->base, &size));
    Sample__Tree *copy = malloc(size);
    bsk_proto_copy(&tree->base, copy);
    tree->label[0] = tree->trunk->name[0] = tree->tags[1][0] = tree->branches[1]->label[0] = '!';
    tree->numbers[0] = tree->blobs[0].data[0] = tree->letter->padding.data[0] = 9;
    tree->base.unknown_fields[0].data[1] = 9;
    tree_free(tree);
    assert_true(tree_is_like_new(copy));
    free(copy);
}

static void a_list_of_narrow_numbers_is_copied_whole(void **unused) {
    (void)unused;
    uint32_t lengths[] = {1, 2, UINT32_MAX};
    Busker__V1__Batch batch = BUSKER__V1__BATCH__INIT;
    batch.lengths = lengths;
    batch.n_lengths = COUNT_OF(lengths);
    size_t size;
    assert_ok(bsk_proto_measure(&busker__v1__batch__descriptor, &batch.base, &size));
    Busker__V1__Batch *copy = malloc(size);
    bsk_proto_copy(&batch.base, copy);
    assert_ptr_not_equal(copy->lengths, lengths);
    assert_memory_equal(copy->lengths, lengths, sizeof lengths);
    free(copy);
}

static void a_value_that_would_crash_protobuf_c_is_refused(void **unused) {
    (void)unused;
    assert_err(try_measure(&(Sample__Tree){0}), BSK_EINVAL);
    assert_contains(bsk_detail(), "__INIT");
    Sample__Tree flawed[5];
    for (size_t i = 0; i < COUNT_OF(flawed); i++) sample__tree__init(&flawed[i]);
    assert_ok(try_measure(&flawed[0]));
    flawed[0].trunk = &flawed[0];
    flawed[1].n_numbers = 3;
    flawed[2].n_tags = 1;
    flawed[2].tags = (char *[]){NULL};
    flawed[3].n_branches = 1;
    flawed[3].branches = (Sample__Tree *[]){NULL};
    flawed[4].trunk = &(Sample__Tree){0};
    for (size_t i = 0; i < COUNT_OF(flawed); i++) assert_err(try_measure(&flawed[i]), BSK_EINVAL);
}

static void depth_is_limited_before_unpacking(void **unused) {
    (void)unused;
    assert_ok(try_unpack(tree_nested(room, sizeof room, BSK_PROTO_MAX_DEPTH), NULL));
    assert_err(try_unpack(tree_nested(room, sizeof room, BSK_PROTO_MAX_DEPTH + 1), NULL),
               BSK_EBADMSG);
    assert_err(try_unpack(tree_nested(room, sizeof room, 50000), NULL), BSK_EBADMSG);
}

static void endless_merging_is_refused_but_honest_swelling_is_not(void **unused) {
    (void)unused;
    assert_err(try_unpack(tree_repeating(room, sizeof room), NULL), BSK_EBADMSG);
    enum { BRANCHES = 3 };
    for (size_t i = 0; i < sizeof room; i += 2) bsk_put_length(room + i, BRANCHES, 0);
    assert_ok(try_unpack((bsk_bytes){room, sizeof room}, NULL));
}

static void lack_of_memory_is_not_blamed_on_the_message(void **unused) {
    (void)unused;
    test_heap heap = {0};
    bsk_allocator mem = heap_allocator(&heap);
    heap_fail_from(&heap, 1);
    assert_err(try_unpack(tree_nested(room, sizeof room, 50), &mem), BSK_ENOMEM);
}

static void damaged_bytes_unpack_or_are_refused(void **unused) {
    (void)unused;
    dice d = {test_seed()};
    Sample__Tree *tree = tree_new();
    int refused = 0;
    for (int round = 0; round < 20000; round++) {
        uint32_t size = (uint32_t)sample__tree__pack(tree, room);
        for (int i = 0; i <= round % 3; i++) room[dice_roll(&d, size)] = (uint8_t)dice_next(&d);
        bsk_err err = try_unpack((bsk_bytes){room, size}, NULL);
        if (err) assert_err(err, BSK_EBADMSG);
        refused += err != BSK_OK;
    }
    assert_in_range(refused, 1, 19999);
    tree_free(tree);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_copy_stands_alone_in_one_block),
        cmocka_unit_test(a_list_of_narrow_numbers_is_copied_whole),
        cmocka_unit_test(a_value_that_would_crash_protobuf_c_is_refused),
        cmocka_unit_test(depth_is_limited_before_unpacking),
        cmocka_unit_test(endless_merging_is_refused_but_honest_swelling_is_not),
        cmocka_unit_test(lack_of_memory_is_not_blamed_on_the_message),
        cmocka_unit_test(damaged_bytes_unpack_or_are_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
