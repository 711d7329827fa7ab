#include "net/url.h"
#include "support/check.h"

#include <busker/net.h>
#include <stdio.h>

static void good_urls_give_their_host_and_port(void **state) {
    (void)state;
    static const struct {
        const char *text, *host;
        int port;
    } cases[] = {
        {"tcp://127.0.0.1:7460", "127.0.0.1", 7460},
        {"tcp://a-b_c.example:65535", "a-b_c.example", 65535},
        {"tcp://*:0", "*", 0},
        {"tcp://[::1]:1", "::1", 1},
        {"tcp://[fe80::1%lo]:80", "fe80::1%lo", 80},
        {"ipc://with space/x:1", "with space/x:1", 0},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bsk_url url;
        assert_ok(bsk_url_parse(bsk_text(cases[i].text), &url));
        assert_string_equal(url.host, cases[i].host);
        assert_int_equal(url.port, cases[i].port);
        assert_int_equal(url.ipc, cases[i].text[0] == 'i');
    }
}

static void bad_urls_say_what_is_wrong(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {NULL, "expected tcp://"},
        {"", "expected tcp://"},
        {"localhost:7460", "expected tcp://"},
        {"inproc://zeromq.zap.01", "expected tcp://"},
        {"tcp://", "no port"},
        {"tcp://host", "no port"},
        {"tcp://[::1]", "no port"},
        {"tcp://:1", "no host"},
        {"tcp://[]:1", "no host"},
        {"tcp://host:", "up to 65535"},
        {"tcp://host:65536", "up to 65535"},
        {"tcp://host:18446744073709551617", "up to 65535"},
        {"tcp://host:-1", "up to 65535"},
        {"tcp://host:*", "up to 65535"},
        {"tcp://host:1/", "up to 65535"},
        {"tcp://::1:1", "[brackets]"},
        {"tcp://[host]:1", "bad IPv6"},
        {"tcp://127.0.1:1", "bad IPv4"},
        {"tcp://256.0.0.1:1", "bad IPv4"},
        {"tcp://[:1", "bad host"},
        {"tcp://lo;host:1", "bad host"},
        {"tcp://a b:1", "bad host"},
        {"tcp://host\n:1", "not plain text"},
        {"ipc://", "file's path"},
        {"ipc://*", "file's path"},
        {"ipc://@abstract", "file's path"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_err(bsk_url_check(cases[i][0]), BSK_EINVAL);
        assert_contains(bsk_detail(), cases[i][1]);
        assert_null(strchr(bsk_detail(), '\n'));
    }
    assert_err(bsk_url_parse((bsk_bytes){"ipc://a\0b", 9}, &(bsk_url){0}), BSK_EINVAL);
}

static bsk_err check_padded(const char *scheme, int length, const char *end) {
    char name[1000], url[1100];
    memset(name, 'x', sizeof name);
    (void)snprintf(url, sizeof url, "%s%.*s%s", scheme, length, name, end);
    return bsk_url_check(url);
}

static void lengths_are_limited_exactly(void **state) {
    (void)state;
    assert_ok(check_padded("ipc://", 107, ""));
    assert_err(check_padded("ipc://", 108, ""), BSK_EINVAL);
    assert_ok(check_padded("tcp://", 253, ":65535"));
    assert_err(check_padded("tcp://", 254, ":1"), BSK_EINVAL);
    assert_err(check_padded("tcp://", 999, ":1"), BSK_EINVAL);
    assert_contains(bsk_detail(), "too long");
}

static void only_loopback_addresses_count_as_loopback(void **state) {
    (void)state;
    static const struct {
        const char *text;
        bool loopback, wildcard;
    } cases[] = {
        {"tcp://127.0.0.1:1", true, false}, {"tcp://127.8.9.10:1", true, false},
        {"tcp://[0:0::1]:1", true, false},  {"ipc://x", true, false},
        {"tcp://*:1", false, true},         {"tcp://0.0.0.0:1", false, true},
        {"tcp://[::]:1", false, true},      {"tcp://192.0.2.127:1", false, false},
        {"tcp://[::1:1]:1", false, false},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        bsk_url url;
        bsk_socket_addresses found;
        assert_ok(bsk_url_parse(bsk_text(cases[i].text), &url));
        assert_ok(bsk_url_resolve(&url, false, &found));
        assert_int_equal(found.count, 1);
        assert_int_equal(found.each[0].loopback, cases[i].loopback);
        assert_int_equal(found.each[0].wildcard, cases[i].wildcard);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(good_urls_give_their_host_and_port),
        cmocka_unit_test(bad_urls_say_what_is_wrong),
        cmocka_unit_test(lengths_are_limited_exactly),
        cmocka_unit_test(only_loopback_addresses_count_as_loopback),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
