#include "access.h"

#include "base/buffer.h"
#include "program/keyfile.h"
#include "program/report.h"
#include "settings.h"

#include <stdlib.h>
#include <string.h>

enum { PUBLISH, CONSUME, SPACES, APPS, PATTERN_KINDS };

/* The section that is being read. */
static struct {
    text_list keys, patterns[PATTERN_KINDS];
    bool actors, admin;
} given;

static const option access_keys[] = {
    {"key", .list = &given.keys},
    {"publish", .list = &given.patterns[PUBLISH]},
    {"consume", .list = &given.patterns[CONSUME]},
    {"spaces", .list = &given.patterns[SPACES]},
    {"apps", .list = &given.patterns[APPS]},
    {"actors", .flag = &given.actors},
    {"admin", .flag = &given.admin},
    {0},
};

static const option_group groups[] = {{NULL, access_keys}, {0}};

typedef struct {
    const config_file *file;
    bool reloading;
    bsk_rights *rights;
    bsk_buffer *shut_out; /* bsk_curve_keys that a reload has found in two places */
} reader;

static bool is_shut_out(const reader *self, const bsk_curve_key *key) {
    for (size_t at = 0; at < self->shut_out->size; at += sizeof *key)
        if (memcmp(self->shut_out->data + at, key, sizeof *key) == 0) return true;
    return false;
}

static bsk_err admit_key(const reader *self, const char *path, const bsk_curve_key *key,
                         bsk_access access) {
    if (is_shut_out(self, key)) return BSK_OK;
    access.keys = key;
    access.key_count = 1;
    bsk_err err = bsk_rights_add(self->rights, &access);
    if (err != BSK_EEXISTS || !self->reloading) return err;
    complain("%s: %s, so it is shut out until it is in one place only", path, bsk_detail());
    return bsk_buffer_append(self->shut_out, NULL, (bsk_bytes){key, sizeof *key});
}

static bsk_err admit(const reader *self, const char *path, bsk_access access) {
    key_list found = {0};
    bsk_err err = keyfile_collect(path, &found);
    if (err && err != BSK_ENOMEM && self->reloading) {
        complain("%s, so it admits nobody; a restart needs it mended or no longer named",
                 bsk_detail());
        err = BSK_OK;
    }
    for (size_t i = 0; !err && i < found.count; i++)
        err = admit_key(self, path, &found.keys[i], access);
    free(found.keys);
    return err;
}

/* With no path, this only checks the section's rights so far, and admits no key. */
static bsk_err grant_section(const reader *self, const char *name, const char *path) {
    char *lists[PATTERN_KINDS] = {0};
    bsk_err err = BSK_OK;
    for (int i = 0; !err && i < PATTERN_KINDS; i++)
        err = text_list_join(&given.patterns[i], &lists[i]);
    bsk_access access = {.size = sizeof access,
                         .name = name,
                         .publish = lists[PUBLISH],
                         .consume = lists[CONSUME],
                         .spaces = lists[SPACES],
                         .apps = lists[APPS],
                         .actors = given.actors,
                         .admin = given.admin};
    if (!err) err = path ? admit(self, path, access) : bsk_rights_add(self->rights, &access);
    for (int i = 0; i < PATTERN_KINDS; i++) free(lists[i]);
    return err;
}

static bsk_err name_of(const char *section, const char **name) {
    size_t word = strcspn(section, " \t");
    *name = section + word + strspn(section + word, " \t");
    if (word != strlen("access") || strncmp(section, "access", word) != 0)
        return bsk_fail(
            BSK_EINVAL,
            "unknown section [%s]; settings come first, and then [access NAME] sections", section);
    if (!**name || strpbrk(*name, " \t"))
        return bsk_fail(BSK_EINVAL, "the heading is [access NAME], where NAME is one word");
    return BSK_OK;
}

static bsk_err read_entry(const reader *self, const char *name, const config_entry *entry) {
    const option *row = options_find(groups, entry->key);
    if (!row)
        return bsk_fail(BSK_EINVAL, "unknown key '%s' in [%s]%s", entry->key, entry->section,
                        settings_has(entry->key) ? "; settings come before the first section" : "");
    bsk_err err = settings_check_repeat(self->file, entry, row);
    if (!err && (err = option_set(row, entry->value))) bsk_wrap(err, "%s", entry->key);
    return err ? err : grant_section(self, name, NULL);
}

static bsk_err read_section(const reader *self, const config_entry *first) {
    const config_file *file = self->file;
    const char *name;
    bsk_err err = name_of(first->section, &name);
    if (!err && !config_find(file, first->section, "key"))
        err = bsk_fail(BSK_EINVAL, "[%s] needs a key", first->section);
    if (!err && !settings.key)
        err =
            bsk_fail(BSK_EINVAL, "[%s] needs the setting `key`, the broker's own", first->section);
    if (!err) err = grant_section(self, name, NULL);
    if (err) return config_blame(file, first->section_line, err);
    CONFIG_EACH (entry, file) {
        if (err || strcmp(entry->section, first->section) != 0) continue;
        err = entry->section_line == first->section_line
                  ? config_blame(file, entry->line, read_entry(self, name, entry))
                  : config_blame(file, entry->section_line,
                                 bsk_fail(BSK_EINVAL, "[%s] is at line %d already", entry->section,
                                          first->section_line));
    }
    CONFIG_EACH (entry, file)
        if (!err && entry->section_line == first->section_line && strcmp(entry->key, "key") == 0)
            err = config_blame(file, entry->line, grant_section(self, name, entry->path));
    options_free(groups);
    given.actors = given.admin = false;
    return err;
}

static bsk_err read_allowed(const reader *self) {
    const bsk_access all = {.size = sizeof all, .everything = true};
    bsk_err err = BSK_OK;
    if (settings_on_command_line("allow")) {
        for (size_t i = 0; !err && i < settings.allow.count; i++)
            err = admit(self, settings.allow.items[i], all);
        return err;
    }
    CONFIG_EACH (entry, self->file)
        if (!err && !*entry->section && strcmp(entry->key, "allow") == 0)
            err = config_blame(self->file, entry->line, admit(self, entry->path, all));
    return err;
}

static bsk_err read_all(const config_file *file, bool reloading, bsk_buffer *shut_out,
                        bsk_rights **out) {
    bsk_err err = bsk_rights_new(out);
    const reader self = {file, reloading, *out, shut_out};
    if (!err) err = read_allowed(&self);
    int section_line = 0;
    CONFIG_EACH (entry, file) {
        if (!err && *entry->section && entry->section_line != section_line)
            err = read_section(&self, entry);
        section_line = entry->section_line;
    }
    return err;
}

/* A key that is listed twice has been admitted before the second listing is found, so a second pass
 * leaves such keys out. */
bsk_err access_read(const config_file *file, bool reloading, bsk_rights **out) {
    bsk_buffer shut_out = {0};
    bsk_err err = read_all(file, reloading, &shut_out, out);
    for (size_t known = 0; !err && known < shut_out.size;) {
        known = shut_out.size;
        bsk_rights_free(*out);
        *out = NULL;
        err = read_all(file, reloading, &shut_out, out);
    }
    bsk_buffer_free(&shut_out, NULL);
    return err;
}
