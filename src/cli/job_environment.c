#include "cli/job_environment.h"

#include "program/message_json.h"

#include <ctype.h>
#include <inttypes.h>
#include <nettle/base64.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define HEADER_PREFIX "BUSKER_HEADER_"
#define BASE64_SUFFIX "_BASE64"

enum {
    MAX_VARIABLE_BYTES = 128 * 1024, /* Linux's MAX_ARG_STRLEN */
    MAX_VARIABLES = 1000,            /* a shell takes long to start with many more */
    MAX_HEADER_NAME = 255,
};

/* A worker that was started by another's job inherits these, which describe the wrong message. */
static bool describes_a_message(const char *variable) {
    static const char *const starts[] = {
        "BUSKER_ADDRESS=",
        "BUSKER_KEY=",
        "BUSKER_KEY_BASE64=",
        "BUSKER_OFFSET=",
        "BUSKER_TYPE=",
        "BUSKER_TYPE_BASE64=",
        "BUSKER_ATTEMPT=",
        "BUSKER_SENDER=",
        "BUSKER_HEADERS=",
        "BUSKER_OMITTED=",
        "BUSKER_ID=",
        "BUSKER_ID_BASE64=",
        "BUSKER_DELETE=",
        "BUSKER_EXPIRES_AT=",
        "BUSKER_STREAM_IDENTITY=",
        HEADER_PREFIX,
        NULL,
    };
    for (const char *const *start = starts; *start; start++)
        if (strncmp(variable, *start, strlen(*start)) == 0) return true;
    return false;
}

static size_t exec_bytes(char **strings) {
    size_t size = 0;
    for (; *strings; strings++) size += sizeof *strings + strlen(*strings) + 1;
    return size;
}

/* Half of what exec has left, so that the command can pass arguments to programs of its own. */
static size_t room_for_variables(char **argv) {
    size_t limit = (size_t)sysconf(_SC_ARG_MAX);
    size_t used = exec_bytes(argv) + exec_bytes(environ);
    return used < limit ? (limit - used) / 2 : 0;
}

/* `name` ends with its equals sign. */
static bool is_set(const job_environment *self, const char *name) {
    const char *variable = (const char *)self->text.data;
    size_t size = strlen(name);
    for (size_t i = 0; i < self->count; i++, variable += strlen(variable) + 1)
        if (strncmp(variable, name, size) == 0) return true;
    return false;
}

static void append(job_environment *self, const char *name, bsk_bytes value) {
    const bsk_bytes parts[] = {bsk_text(name), value, {"", 1}};
    if (bsk_buffer_append_all(&self->text, NULL, parts, 3)) self->incomplete = true;
    else self->count++;
}

static void append_if_it_fits(job_environment *self, const char *name, bsk_bytes value) {
    size_t size = sizeof(char *) + strlen(name) + value.size + 1;
    if (size > MAX_VARIABLE_BYTES || size > self->room || self->count == MAX_VARIABLES) {
        self->omitted++;
    } else if (!is_set(self, name)) {
        self->room -= size;
        append(self, name, value);
    }
}

/* No variable can hold a NUL, so a value with one goes in base64, under a name that says so. */
static void set(job_environment *self, const char *name, bsk_bytes value) {
    bool has_nul = value.size && memchr(value.data, 0, value.size);
    char full_name[sizeof HEADER_PREFIX + MAX_HEADER_NAME + sizeof BASE64_SUFFIX];
    snprintf(full_name, sizeof full_name, "%s%s=", name, has_nul ? BASE64_SUFFIX : "");
    if (!has_nul) {
        append_if_it_fits(self, full_name, value);
        return;
    }
    size_t size = BASE64_ENCODE_RAW_LENGTH(value.size);
    char *encoded = malloc(size);
    self->incomplete |= !encoded;
    if (!encoded) return;
    base64_encode_raw(encoded, value.size, value.data);
    append_if_it_fits(self, full_name, (bsk_bytes){encoded, size});
    free(encoded);
}

/* Numbers are short, and need no room of their own. */
static void append_number(job_environment *self, const char *name, uint64_t number) {
    char digits[24];
    snprintf(digits, sizeof digits, "%" PRIu64, number);
    append(self, name, bsk_text(digits));
}

static void set_header(job_environment *self, bsk_header header) {
    if (header.name.size > MAX_HEADER_NAME) {
        self->omitted++;
        return;
    }
    char name[sizeof HEADER_PREFIX + MAX_HEADER_NAME] = HEADER_PREFIX;
    const uint8_t *from = header.name.data;
    char *to = name + strlen(HEADER_PREFIX);
    for (size_t i = 0; i < header.name.size; i++)
        to[i] = (char)(isascii(from[i]) && isalnum(from[i]) ? toupper(from[i]) : '_');
    set(self, name, header.value);
}

static void set_headers(job_environment *self, const bsk_delivery *delivery) {
    bsk_buffer json = {0};
    if (message_json_print_headers(delivery, &json)) self->incomplete = true;
    else set(self, "BUSKER_HEADERS", bsk_buffer_bytes(&json));
    bsk_buffer_free(&json, NULL);
    bsk_header header;
    for (size_t cursor = 0; bsk_next_header(delivery, &cursor, &header);) set_header(self, header);
}

static void describe(job_environment *self, const bsk_delivery *delivery) {
    append_number(self, "BUSKER_ATTEMPT=", bsk_attempt(delivery));
    if (bsk_time_ns(delivery)) append_number(self, "BUSKER_OFFSET=", bsk_offset(delivery));
    if (bsk_stream_identity(delivery))
        append_number(self, "BUSKER_STREAM_IDENTITY=", bsk_stream_identity(delivery));
    if (bsk_is_deletion(delivery)) append_number(self, "BUSKER_DELETE=", 1);
    time_text expiry;
    if (message_expiry(delivery, &expiry))
        append(self, "BUSKER_EXPIRES_AT=", bsk_text(expiry.text));
    if (bsk_id(delivery).size) set(self, "BUSKER_ID", bsk_id(delivery));
    set(self, "BUSKER_ADDRESS", bsk_text(bsk_address(delivery)));
    set(self, "BUSKER_SENDER", bsk_text(bsk_sender_name(delivery)));
    set(self, "BUSKER_KEY", bsk_key(delivery));
    set(self, "BUSKER_TYPE", bsk_type_name(delivery));
    set_headers(self, delivery);
    if (self->omitted) append_number(self, "BUSKER_OMITTED=", self->omitted);
}

bsk_err job_environment_build(job_environment *self, const bsk_delivery *delivery, char **argv) {
    *self = (job_environment){.room = room_for_variables(argv)};
    describe(self, delivery);
    size_t inherited = 0;
    while (environ[inherited]) inherited++;
    char **next = self->variables = calloc(inherited + self->count + 1, sizeof(char *));
    if (!next || self->incomplete)
        return bsk_fail(BSK_ENOMEM, "out of memory for a command's environment");
    for (size_t i = 0; i < inherited; i++)
        if (!describes_a_message(environ[i])) *next++ = environ[i];
    char *variable = (char *)self->text.data;
    for (size_t i = 0; i < self->count; i++, variable += strlen(variable) + 1) *next++ = variable;
    return BSK_OK;
}

void job_environment_free(job_environment *self) {
    free(self->variables);
    bsk_buffer_free(&self->text, NULL);
}
