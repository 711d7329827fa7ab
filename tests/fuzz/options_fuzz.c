/* What people type. The input is a command line, with a word on each line. Each word also goes to
 * every parser of values, and what one accepts must print as something that reads back the same. */
#include "base/text.h"
#include "fuzz/driver/fuzz.h"
#include "net/url.h"
#include "program/options.h"
#include "program/times.h"
#include "program/units.h"

#include <busker/key.h>
#include <stdio.h>
#include <stdlib.h>

enum { WORDS = 16, JOBS_MAX = 8 };

static bool saw_options;

static void check_quantities(const char *word) {
    int64_t ms, us, again_ms;
    uint64_t size, again;
    if (!parse_duration_ms(word, &ms)) {
        assert_ok(parse_duration_us(word, &us));
        assert_true(ms >= 0 && us == ms * 1000);
        assert_ok(parse_duration_ms(print_duration(ms).text, &again_ms));
        assert_int_equal(again_ms, ms);
    }
    if (!parse_size(word, &size)) {
        assert_ok(parse_size(print_size(size).text, &again));
        assert_int_equal(again, size);
    }
    if (!parse_count(word, &size)) assert_int_equal(size, strtoull(word, NULL, 10));
    if (bsk_read_integer(bsk_text(word), &ms)) assert_int_equal(ms, strtoll(word, NULL, 10));
}

static void check_time(const char *word) {
    int64_t ns, again;
    if (parse_time_ns(word, &ns)) return;
    assert_ok(parse_time_ns(print_time(ns).text, &again));
    assert_int_equal(again, ns);
}

/* It is only parsed, never resolved. */
static void check_url(const char *word) {
    bsk_url url, again;
    if (bsk_url_parse(bsk_text(word), &url)) return;
    char text[2 * BSK_URL_MAX];
    if (url.ipc) snprintf(text, sizeof text, "ipc://%s", url.host);
    else if (strchr(url.host, ':'))
        snprintf(text, sizeof text, "tcp://[%s]:%u", url.host, url.port);
    else snprintf(text, sizeof text, "tcp://%s:%u", url.host, url.port);
    assert_ok(bsk_url_parse(bsk_text(text), &again));
    assert_string_equal(again.host, url.host);
    assert_int_equal(again.port, url.port);
}

static void check_identifiers(const char *word) {
    bsk_pid pid, again;
    bsk_curve_key key;
    if (!bsk_pid_parse(word, &pid)) {
        assert_ok(bsk_pid_parse(bsk_pid_print(pid).text, &again));
        assert_pid_equal(again, pid);
    }
    if (!bsk_key_parse(word, &key)) assert_string_equal(bsk_key_print(&key).text, word);
}

static void check_line(bsk_bytes text) {
    char line[24];
    size_t length = bsk_copy_line(line, sizeof line, text);
    assert_int_equal(strlen(line), length);
    if (length) assert_ok(bsk_check_name("line", bsk_text(line)));
}

static void check_command_line(int argc, char **argv, option_placement placement) {
    bool quiet = false;
    const char *key = NULL;
    text_list tags = {0}, operands = {0};
    uint64_t jobs = 1, size = 1;
    int64_t wait_ms = 1, spin_us = 1;
    const option table[] = {
        {"quiet", NULL, "", .flag = &quiet, .letter = 'q'},
        {"key", "K", "", .text = &key},
        {"tag", "T", "", .list = &tags},
        {"jobs", "N", "", .count = &jobs, .max = JOBS_MAX, .letter = 'j'},
        {"size", "S", "", .size = &size, .max = GIB, .zero = true},
        {"wait", "D", "", .ms = &wait_ms, .zero = true, .forever = true},
        {"spin", "D", "", .us = &spin_us},
        {0},
    };
    const option_group groups[] = {{NULL, table}, {0}};
    bsk_err err = options_parse(argc, argv, groups, placement, &operands);
    if (err) assert_int_equal(err, BSK_EINVAL);
    saw_options |= !err && key && operands.count;
    assert_true(tags.count + operands.count < (size_t)argc);
    assert_in_range(jobs, 1, JOBS_MAX);
    assert_true(size <= GIB && spin_us > 0 && (wait_ms > 0 || wait_ms == BSK_NONE));
    options_free(groups);
    free(operands.items);
}

static void run(bsk_bytes input) {
    check_line(input);
    char *argv[WORDS + 1] = {"name"};
    int argc = 1;
    for (char *rest = scratch_text(input); rest && argc < WORDS;) {
        char *word = argv[argc++] = scratch_text(bsk_text(strsep(&rest, "\n")));
        check_quantities(word);
        check_time(word);
        check_url(word);
        check_identifiers(word);
    }
    check_command_line(argc, argv, OPTIONS_FIRST);
    check_command_line(argc, argv, OPTIONS_ANYWHERE);
}

static void seed(void (*offer)(bsk_bytes)) {
    offer(bsk_text("1.5s\n36500d\n250us\n64KiB\n1.5 GB\n9223372036854775807\n-1"));
    offer(bsk_text("2024-06-01T14:00:00.25+02:00\n2016-12-31 23:59:60z"));
    offer(bsk_text("1677-09-21T00:12:45Z\n2262-04-11T23:47:16.854775807Z"));
    offer(bsk_text("tcp://127.0.0.1:7460\ntcp://[::1%lo]:0\ntcp://localhost:1\nipc://a/b"));
    offer(bsk_text("00000000000000ab.1f\nrq:rM>}U?@Lns47E1%kR.o@n%FcmmsL/@{H8]yf7"));
    offer(bsk_text("a\n-qj4\n--key=k\n--tag\nx\n--size=1MB\n--wait=forever\n--spin=1us\n--\n-j"));
}

const fuzz_target the_target = {run, seed, .reached = &saw_options};
