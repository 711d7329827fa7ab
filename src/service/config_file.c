#include "config_file.h"

#include "program/report.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

enum { LINE_BYTES = 16 << 10, SECTION_BYTES = 48 };

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

typedef struct {
    config_file *file;
    char section[SECTION_BYTES + 1];
    int line, section_line;
} parser;

static char *trim(char *text) {
    while (isspace((unsigned char)*text)) text++;
    for (char *end = text + strlen(text); end > text && isspace((unsigned char)end[-1]);)
        *--end = '\0';
    return text;
}

static bsk_err check_line(const char *text, size_t size) {
    if (size + 1 == LINE_BYTES)
        return bsk_fail(BSK_EINVAL, "the line is longer than %d bytes", LINE_BYTES - 2);
    if (strlen(text) != size || u8_check((const uint8_t *)text, size))
        return bsk_fail(BSK_EINVAL, "this is not UTF-8 text; save the file as UTF-8");
    const char *carriage = strchr(text, '\r');
    if (carriage && carriage[strspn(carriage, "\r\n")])
        return bsk_fail(BSK_EINVAL, "lines must end in LF or CR LF, not in CR alone");
    return BSK_OK;
}

/* Quotes or a trailing comment would become part of the value, which is seldom what was meant. */
static bsk_err check_value(const char *key, const char *value) {
    if (!*value) return bsk_fail(BSK_EINVAL, "%s has no value", key);
    if (strchr("\"'", *value)) return bsk_fail(BSK_EINVAL, "%s: a value takes no quotes", key);
    for (const char *at = value; (at = strpbrk(at, "#;")); at++)
        if (at == value || at[-1] == ' ' || at[-1] == '\t')
            return bsk_fail(BSK_EINVAL, "%s: a comment needs a line of its own", key);
    return BSK_OK;
}

static char *path_from(const char *file, const char *value) {
    int scheme = strncmp(value, "ipc://", strlen("ipc://")) == 0 ? (int)strlen("ipc://") : 0;
    const char *slash = strrchr(file, '/'), *own = value + scheme;
    bool stands_alone = *own == '/' || (scheme ? *own == '@' : strstr(own, "://") != NULL);
    int folder = slash && !stands_alone ? (int)(slash + 1 - file) : 0;
    char *path;
    return asprintf(&path, "%.*s%.*s%s", scheme, value, folder, file, own) < 0 ? NULL : path;
}

static bsk_err add_entry(parser *self, const char *key, const char *value) {
    config_file *file = self->file;
    config_entry *entries = reallocarray(file->entries, file->count + 1, sizeof *entries);
    if (!entries) return bsk_fail(BSK_ENOMEM, "out of memory");
    file->entries = entries;
    config_entry *added = &entries[file->count++];
    *added = (config_entry){strdup(self->section),        strdup(key), strdup(value),
                            path_from(file->name, value), self->line,  self->section_line};
    bool whole = added->section && added->key && added->value && added->path;
    return whole ? BSK_OK : bsk_fail(BSK_ENOMEM, "out of memory");
}

static bsk_err parse_line(parser *self, char *text) {
    if (!*text || *text == '#' || *text == ';') return BSK_OK;
    /* Pasted from a web page, one would join two patterns or make a path relative, unseen. */
    if (strstr(text, "\xc2\xa0"))
        return bsk_fail(BSK_EINVAL, "the line holds a no-break space (U+00A0); type a plain one");
    char *mark = strpbrk(text, *text == '[' ? "]" : "=:");
    if (!mark) return bsk_fail(BSK_EINVAL, "expected KEY = VALUE, [SECTION] or a comment");
    bool is_heading = *text == '[';
    *mark = '\0';
    if (is_heading) {
        const char *rest = trim(mark + 1);
        if (*rest && *rest != '#' && *rest != ';')
            return bsk_fail(BSK_EINVAL, "a heading needs a line of its own");
        self->section_line = self->line;
        if (snprintf(self->section, sizeof self->section, "%s", text + 1) <= SECTION_BYTES)
            return BSK_OK;
        return bsk_fail(BSK_EINVAL, "a section's heading is at most %d bytes", SECTION_BYTES);
    }
    const char *key = trim(text), *value = trim(mark + 1);
    bsk_err err = check_value(key, value);
    return err ? err : add_entry(self, key, value);
}

/* Unlike fgets it gives the size, so that a NUL in the line can be found. */
static size_t read_line(FILE *stream, char text[LINE_BYTES]) {
    size_t size = 0;
    for (int byte = 0; size + 1 < LINE_BYTES && byte != '\n' && (byte = getc(stream)) != EOF;)
        text[size++] = (char)byte;
    text[size] = '\0';
    return size;
}

bsk_err config_read(const char *name, config_file *out) {
    *out = (config_file){.name = name};
    FILE *stream = fopen(name, "re");
    if (!stream) return fail_errno("cannot read %s", name);
    parser self = {.file = out};
    char text[LINE_BYTES] = "";
    bsk_err err = BSK_OK;
    for (size_t size; !err && (size = read_line(stream, text));) {
        bool marked = ++self.line == 1 && strncmp(text, BYTE_ORDER_MARK, 3) == 0;
        err = check_line(text, size);
        if (!err) err = parse_line(&self, trim(text + (marked ? 3 : 0)));
    }
    err = ferror(stream) ? fail_errno("cannot read %s", name) : config_blame(out, self.line, err);
    fclose(stream);
    return err;
}

void config_free(config_file *file) {
    CONFIG_EACH (entry, file) {
        free(entry->section);
        free(entry->key);
        free(entry->value);
        free(entry->path);
    }
    free(file->entries);
    *file = (config_file){0};
}

const config_entry *config_find(const config_file *file, const char *section, const char *key) {
    CONFIG_EACH (entry, file)
        if (strcmp(entry->section, section) == 0 && strcmp(entry->key, key) == 0) return entry;
    return NULL;
}

bsk_err config_blame(const config_file *file, int line, bsk_err err) {
    return err ? bsk_wrap(err, "%s:%d", file->name, line) : BSK_OK;
}
