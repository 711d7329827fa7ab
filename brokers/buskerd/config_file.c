/* inih cuts long lines and section names short in silence, and knows no line numbers, so each line
 * is looked at on its way in. */
#include "config_file.h"

#include "program/report.h"

#include <ini.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistr.h>

enum { LINE_BYTES = 16 << 10, SECTION_BYTES = 48 };

typedef struct {
    config_file *file;
    FILE *stream;
    int line, section_line;
    bsk_err err;
} reading;

/* Past the indent, and a byte order mark. */
static char first_of(const char *line) {
    return line[strspn(line, " \t\xef\xbb\xbf")];
}

static bsk_err check_line(const char *text, size_t size) {
    if (strlen(text) != size || u8_check((const uint8_t *)text, size))
        return bsk_fail(BSK_EINVAL, "this is not UTF-8 text; save the file as UTF-8");
    const char *carriage = strchr(text, '\r');
    if (carriage && carriage[strspn(carriage, "\r\n")])
        return bsk_fail(BSK_EINVAL, "lines must end in LF or CR LF, not in CR alone");
    /* Pasted from a web page, it would join two patterns or make a path relative, unseen. */
    if (strstr(text, "\xc2\xa0") && !strchr("#;", first_of(text)))
        return bsk_fail(BSK_EINVAL, "the line holds a no-break space (U+00A0); type a plain one");
    return BSK_OK;
}

static char *next_line(char *text, int capacity, void *user) {
    reading *self = user;
    size_t size = 0;
    for (int byte = 0; !self->err && byte != '\n' && (byte = getc(self->stream)) != EOF;) {
        text[size++] = (char)byte;
        if (size + 1 < (size_t)capacity) continue;
        self->err = bsk_fail(BSK_EINVAL, "the line is longer than %d bytes", capacity - 2);
    }
    if (!size) return NULL;
    text[size] = '\0';
    self->line++;
    if (!self->err) self->err = check_line(text, size);
    if (first_of(text) == '[') self->section_line = self->line;
    return self->err ? NULL : text;
}

/* Each of these would become part of the value, which is seldom what was meant. */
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

static bsk_err add_entry(reading *self, const char *section, const char *key, const char *value) {
    config_file *file = self->file;
    config_entry *entries = reallocarray(file->entries, file->count + 1, sizeof *entries);
    if (!entries) return bsk_fail(BSK_ENOMEM, "out of memory");
    file->entries = entries;
    config_entry *added = &entries[file->count++];
    *added = (config_entry){strdup(section), strdup(key),
                            strdup(value),   path_from(file->name, value),
                            self->line,      self->section_line};
    bool whole = added->section && added->key && added->value && added->path;
    return whole ? BSK_OK : bsk_fail(BSK_ENOMEM, "out of memory");
}

static int take_entry(void *user, const char *section, const char *key, const char *value) {
    reading *self = user;
    if (strlen(section) > SECTION_BYTES) {
        self->line = self->section_line;
        self->err = bsk_fail(BSK_EINVAL, "a section's heading is at most %d bytes", SECTION_BYTES);
    }
    if (!self->err) self->err = check_value(key, value);
    if (!self->err) self->err = add_entry(self, section, key, value);
    return !self->err;
}

bsk_err config_read(const char *name, config_file *out) {
    *out = (config_file){.name = name};
    reading self = {out, fopen(name, "re"), 0, 0, BSK_OK};
    if (!self.stream) return fail_errno("cannot read %s", name);
    ini_max_line = LINE_BYTES;
    ini_allow_multiline = ini_allow_inline_comments = false;
    ini_stop_on_first_error = true;
    int bad_line = ini_parse_stream(next_line, &self, take_entry, &self);
    if (bad_line && !self.err)
        self.err = bsk_fail(BSK_EINVAL, "expected KEY = VALUE, [SECTION] or a comment");
    bsk_err err = ferror(self.stream) ? fail_errno("cannot read %s", name)
                                      : config_blame(out, self.line, self.err);
    fclose(self.stream);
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
