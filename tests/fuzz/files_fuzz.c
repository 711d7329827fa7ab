/* The files that people write. The input is read as a configuration, as a key file and as JSON
 * Lines. No file that the input names is opened. */
#include "cli/input.h"
#include "fuzz/driver/fuzz.h"
#include "program/message_json.h"
#include "service/settings.h"

#include <busker/key.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

enum { LONGEST_LINE = 1000 };

static bool saw_message;

/* The path of a file in memory, which the next call rewrites. */
static const char *file_of(bsk_bytes content, const char *tail) {
    static int fd = -1;
    static char path[32];
    if (fd < 0) fd = memfd_create("fuzz", MFD_CLOEXEC);
    assert_int_equal(ftruncate(fd, 0), 0);
    assert_int_equal(pwrite(fd, content.data, content.size, 0), content.size);
    assert_int_equal(pwrite(fd, tail, strlen(tail), (off_t)content.size), strlen(tail));
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    return path;
}

static bsk_bytes write_entries(const config_file *file) {
    bsk_buffer text = {0};
    CONFIG_EACH (entry, file) {
        const bsk_bytes parts[] = {bsk_text("\n["),   bsk_text(entry->section),
                                   bsk_text("]\r\n"), bsk_text(entry->key),
                                   bsk_text(" = "),   bsk_text(entry->value)};
        assert_ok(bsk_buffer_append_all(&text, NULL, parts, COUNT_OF(parts)));
    }
    bsk_bytes copy = {scratch_text(bsk_buffer_bytes(&text)), text.size};
    bsk_buffer_free(&text, NULL);
    return copy;
}

static void assert_names_its_line(bsk_err err, const char *path) {
    if (!err) return;
    assert_int_equal(err, BSK_EINVAL);
    assert_int_equal(strncmp(bsk_detail(), path, strlen(path)), 0);
    assert_in_range(bsk_detail()[strlen(path) + 1], '1', '9');
}

/* A mistake is reported with its line, and what is accepted reads back the same once tidied. */
static void check_configuration(bsk_bytes content) {
    static bool defined;
    if (!defined) assert_ok(settings_define(BSK_OPTIONS(bsk_service, "fuzz", .spaces = true)));
    defined = true;
    config_file file, again = {0};
    const char *path = file_of(content, "");
    bsk_err err = config_read(path, &file);
    assert_names_its_line(err ? err : settings_try(&file), path);
    if (!err) {
        bsk_bytes tidied = write_entries(&file);
        assert_ok(config_read(file_of(tidied, ""), &again));
        assert_int_equal(again.count, file.count);
        assert_same_bytes(write_entries(&again), tidied);
    }
    config_free(&file);
    config_free(&again);
}

/* A key comes from the file's own text, and a further comment changes nothing. */
static void check_key_file(bsk_bytes content) {
    bsk_curve_key key, again;
    bsk_err err = bsk_key_read(file_of(content, ""), &key);
    assert_int_equal(bsk_key_read(file_of(content, "\r\n  # \"\n"), &again), err);
    if (err) {
        assert_int_equal(err, BSK_EDAMAGED);
        return;
    }
    assert_memory_equal(&key, &again, sizeof key);
    const char *text = scratch_text(bsk_text(bsk_key_print(&key).text));
    assert_non_null(memmem(content.data, content.size, text, strlen(text)));
}

static void assert_same_message(const json_message *a, const json_message *b) {
    assert_same_bytes(a->payload, b->payload);
    assert_same_bytes(a->key, b->key);
    assert_same_bytes(bsk_text(a->type), bsk_text(b->type));
    assert_same_bytes(a->terms.id, b->terms.id);
    assert_true(a->terms.delay_ms == b->terms.delay_ms && a->terms.at_ns == b->terms.at_ns &&
                a->terms.has_expect == b->terms.has_expect && a->terms.deletes == b->terms.deletes);
    assert_int_equal(a->header_count, b->header_count);
    for (size_t i = 0; i < a->header_count; i++)
        assert_same_bytes(a->headers[i].value, b->headers[i].value);
}

static void assert_payload_reads_back(bsk_bytes payload) {
    json_t *object = json_object();
    assert_int_equal(json_put_bytes(object, "payload", payload), 0);
    size_t size = json_dumpb(object, NULL, 0, 0);
    char *text = scratch(size);
    json_dumpb(object, text, size, 0);
    json_decref(object);
    json_message again = {0};
    assert_ok(message_json_parse((bsk_bytes){text, size}, &again));
    assert_same_bytes(again.payload, payload);
    message_json_free(&again);
}

/* Nothing of an earlier line, sound or not, stays in the message that is parsed into again. */
static void check_json_line(bsk_bytes line, json_message *reused) {
    json_message fresh = {0};
    bsk_err err = message_json_parse(line, &fresh);
    assert_int_equal(message_json_parse(line, reused), err);
    if (err) {
        assert_int_equal(err, BSK_EBADMSG);
    } else {
        saw_message |= fresh.header_count && fresh.key.size;
        assert_same_message(reused, &fresh);
        assert_payload_reads_back(fresh.payload);
        if (!append_terms_check(&fresh.terms, "stream:s", BSK_STREAM, ""))
            append_terms_apply(&fresh.terms, &(bsk_publish_options){0});
    }
    message_json_free(&fresh);
}

/* The lines follow each other, and together they are the file. */
static void check_json_lines(bsk_bytes content) {
    input file;
    json_message reused = {0};
    assert_ok(input_open(&file, file_of(content, ""), false));
    file.limit = LONGEST_LINE;
    size_t taken = 0;
    bsk_err err = BSK_OK;
    for (bsk_bytes line; err != BSK_ECLOSED && err != BSK_ETOOBIG;) {
        err = input_next(&file, &line);
        if (err == BSK_ETIMEOUT) assert_ok(input_read(&file));
        if (err) continue;
        assert_true(line.size <= LONGEST_LINE && !memchr(line.data, '\n', line.size));
        assert_same_bytes(line, (bsk_bytes){(const char *)content.data + taken, line.size});
        taken += line.size + 1;
        check_json_line(line, &reused);
    }
    assert_int_equal(err == BSK_ECLOSED, taken >= content.size);
    message_json_free(&reused);
    input_close(&file);
}

static void run(bsk_bytes content) {
    check_configuration(content);
    check_key_file(content);
    check_json_lines(content);
}

static void seed(void (*offer)(bsk_bytes)) {
    offer(
        bsk_text("\xef\xbb\xbf# a broker\nlisten = ipc://a\nlisten: tcp://[::1]:1\r\ndata = d\n"
                 "max-store = 1.5GB\nlease = 2s\ninsecure = true\nlog-level = info\n"
                 "socket-mode = 660\n[access shop]\n; its key\nkey = /a.key\npublish = queue:>\n"));
    offer(bsk_text("# a key\nmetadata\n    name = 'a' # b\ncurve\n"
                   "    public-key = \"rq:rM>}U?@Lns47E1%kR.o@n%FcmmsL/@{H8]yf7\"\n"));
    offer(
        bsk_text("{\"payload\":\"a\\u0000\",\"id\":\"i\",\"delay\":\"1s\",\"schedule\":\"n\","
                 "\"expires_at\":\"2024-06-01T12:00:00Z\",\"expect\":\"none\",\"offset\":1}\n"
                 "{\"payload_base64\":\"/w==\",\"key\":\"k\",\"type\":\"t\",\"delete\":true,"
                 "\"headers\":{\"a\":[\"b\",\"c\"],\"d\":\"e\"},\"expect\":7,\"expires\":\"1h\"}"));
}

const fuzz_target the_target = {run, seed, .reached = &saw_message};
