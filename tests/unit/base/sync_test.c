#include "base/sync.h"

#include "support/check.h"

static void *read_stack_size(void *size) {
    pthread_attr_t attributes;
    pthread_getattr_np(pthread_self(), &attributes);
    pthread_attr_getstacksize(&attributes, size);
    pthread_attr_destroy(&attributes);
    return NULL;
}

static void a_thread_gets_a_large_stack_where_the_default_is_small(void **unused) {
    (void)unused;
    pthread_attr_t as_in_musl;
    pthread_attr_init(&as_in_musl);
    pthread_attr_setstacksize(&as_in_musl, 128 << 10);
    assert_int_equal(pthread_setattr_default_np(&as_in_musl), 0);
    pthread_attr_destroy(&as_in_musl);

    pthread_t thread;
    size_t size = 0;
    assert_int_equal(bsk_thread_start(&thread, "test", read_stack_size, &size), BSK_OK);
    pthread_join(thread, NULL);
    assert_true(size > 1 << 20);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_thread_gets_a_large_stack_where_the_default_is_small),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
