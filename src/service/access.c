#include "access.h"

#include "base/buffer.h"
#include "base/table.h"
#include "base/text.h"
#include "program/keyfile.h"
#include "program/report.h"
#include "program/token.h"
#include "settings.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PUBLISH, OWN_KEYS, CONSUME, SPACES, APPS, READ_SPACES, READ_APPS, PATTERN_KINDS };

/* The section that is being read. */
static struct {
    text_list keys, named_keys, tokens, patterns[PATTERN_KINDS];
    bool actors, admin;
} given;

static const option access_keys[] = {
    {"key", .list = &given.keys},
    {"keys", .list = &given.named_keys},
    {"token", .list = &given.tokens},
    {"publish", .list = &given.patterns[PUBLISH]},
    {"own_keys", .list = &given.patterns[OWN_KEYS]},
    {"consume", .list = &given.patterns[CONSUME]},
    {"spaces", .list = &given.patterns[SPACES]},
    {"apps", .list = &given.patterns[APPS]},
    {"read_spaces", .list = &given.patterns[READ_SPACES]},
    {"read_apps", .list = &given.patterns[READ_APPS]},
    {"actors", .flag = &given.actors},
    {"admin", .flag = &given.admin},
    {0},
};

static const option_group groups[] = {{NULL, access_keys}, {0}};

/* A key that has been admitted under its file's name. */
typedef struct {
    bsk_entry entry;
    bsk_curve_key key;
    char name[];
} named_key;

typedef struct {
    const config_file *file;
    bool reloading;
    access_rules *rules;
    bsk_buffer *shut_out; /* bsk_curve_keys that a reload has found in two places */
    bsk_table *named;     /* of named_key */
} reader;

static bool is_shut_out(const reader *self, const bsk_curve_key *key) {
    for (size_t at = 0; at < self->shut_out->size; at += sizeof *key)
        if (memcmp(self->shut_out->data + at, key, sizeof *key) == 0) return true;
    return false;
}

static bsk_err shut_out_key(const reader *self, const char *path, const bsk_curve_key *key) {
    complain("%s: %s, so it is shut out until it is in one place only", path, bsk_detail());
    return bsk_buffer_append(self->shut_out, NULL, BSK_KEY(*key));
}

static bsk_err admit_key(const reader *self, const char *path, const bsk_curve_key *key,
                         bsk_access access) {
    if (is_shut_out(self, key)) return BSK_OK;
    access.keys = key;
    access.key_count = 1;
    bsk_err err = bsk_rights_add(self->rules->keys, &access);
    return err == BSK_EEXISTS && self->reloading ? shut_out_key(self, path, key) : err;
}

/* A reload goes on past a file that is wrong, so that it can still revoke other keys. */
static bsk_err excuse_on_reload(const reader *self, bsk_err err) {
    if (!err || err == BSK_ENOMEM || !self->reloading) return err;
    complain("%s, so it admits nobody; a restart needs it mended or no longer named", bsk_detail());
    return BSK_OK;
}

static bsk_err admit(const reader *self, const char *path, bsk_access access) {
    key_list found = {0};
    bsk_err err = excuse_on_reload(self, keyfile_collect(path, &found));
    for (size_t i = 0; !err && i < found.count; i++)
        err = admit_key(self, path, &found.keys[i], access);
    free(found.keys);
    return err;
}

static bsk_err admit_token(const reader *self, const char *text, bsk_access access) {
    bsk_curve_key hash;
    bsk_err err = token_hash_parse(text, &hash);
    if (err) return bsk_wrap(err, "token");
    if (is_shut_out(self, &hash)) return BSK_OK;
    access.keys = &hash;
    access.key_count = 1;
    self->rules->token_count++;
    err = bsk_rights_add(self->rules->tokens, &access);
    if (err != BSK_EEXISTS) return err;
    err = bsk_fail(BSK_EINVAL, "the token is in [access %s] already",
                   bsk_rights_name(self->rules->tokens, &hash));
    return self->reloading ? shut_out_key(self, self->file->name, &hash) : err;
}

/* Keys under their files' names. */

/* Whether the entry admits somebody under its section's own name. */
static bool uses_section_name(const config_entry *entry) {
    return strcmp(entry->key, "key") == 0 || strcmp(entry->key, "token") == 0;
}

static const char *name_in(const char *section) {
    size_t word = strcspn(section, " \t");
    return section + word + strspn(section + word, " \t");
}

static bsk_err check_file_name(const reader *self, const char *name) {
    if (strpbrk(name, ". *>"))
        return bsk_fail(BSK_EINVAL, "bad sender's name '%s': it has a dot, a space, * or >", name);
    CONFIG_EACH (entry, self->file)
        if (uses_section_name(entry) && strcmp(name_in(entry->section), name) == 0 && *name)
            return bsk_fail(BSK_EINVAL, "the keys of [%s] have the name '%s' already",
                            entry->section, name);
    return BSK_OK;
}

/* Two keys with one name would have each other's ids, delayed messages and values. */
static bsk_err claim_name(const reader *self, const char *path, const char *name,
                          const bsk_curve_key *key) {
    const named_key *holder = BSK_TABLE_FIND(self->named, bsk_text(name), named_key);
    if (!holder) {
        named_key *added = malloc(sizeof *added + strlen(name) + 1);
        if (!added) return bsk_fail(BSK_ENOMEM, "out of memory");
        added->key = *key;
        memcpy(added->name, name, strlen(name) + 1);
        bsk_table_add(self->named, NULL, &added->entry, bsk_text(added->name));
    }
    if (!holder || memcmp(&holder->key, key, sizeof *key) == 0) return BSK_OK;
    bsk_err err = bsk_fail(BSK_EEXISTS, "another key's file has the name '%s' too", name);
    if (!self->reloading) return err;
    err = shut_out_key(self, path, key);
    return err ? err : bsk_buffer_append(self->shut_out, NULL, BSK_KEY(holder->key));
}

typedef struct {
    const reader *reader;
    bsk_access access;
} naming;

static bsk_err admit_under_file_name(void *user, const char *path, const bsk_curve_key *key) {
    const reader *self = ((naming *)user)->reader;
    if (is_shut_out(self, key)) return BSK_OK;
    char name[BSK_NAME_MAX + 1];
    snprintf(name, sizeof name, "%.*s", BSK_SHOW(keyfile_name(path)));
    bsk_access access = ((naming *)user)->access;
    access.name = name;
    bsk_err err = check_file_name(self, name);
    if (!err) err = claim_name(self, path, name, key);
    if (!err) err = admit_key(self, path, key, access);
    return excuse_on_reload(self, err ? bsk_wrap(err, "%s", path) : BSK_OK);
}

/* The directory may be empty, as it is before a fleet's first device. */
static bsk_err admit_by_name(const reader *self, const char *path, bsk_access access) {
    return excuse_on_reload(self,
                            keyfile_each(path, admit_under_file_name, &(naming){self, access}));
}

/* Sections. */

/* Admits those of a `key`, `keys` or `token` entry. With none, it only checks the rights so far. */
static bsk_err grant_section(const reader *self, const char *name, const config_entry *keys) {
    char *lists[PATTERN_KINDS] = {0};
    bsk_err err = BSK_OK;
    for (int i = 0; !err && i < PATTERN_KINDS; i++)
        err = text_list_join(&given.patterns[i], &lists[i]);
    bsk_access access = {.size = sizeof access,
                         .name = name,
                         .publish = lists[PUBLISH],
                         .own_keys = lists[OWN_KEYS],
                         .consume = lists[CONSUME],
                         .spaces = lists[SPACES],
                         .apps = lists[APPS],
                         .read_spaces = lists[READ_SPACES],
                         .read_apps = lists[READ_APPS],
                         .actors = given.actors,
                         .admin = given.admin};
    if (!err && !keys) err = bsk_rights_add(self->rules->keys, &access);
    else if (!err && strcmp(keys->key, "token") == 0) err = admit_token(self, keys->value, access);
    else if (!err)
        err = (strcmp(keys->key, "keys") == 0 ? admit_by_name : admit)(self, keys->path, access);
    for (int i = 0; i < PATTERN_KINDS; i++) free(lists[i]);
    return err;
}

static bsk_err name_of(const char *section, const char **name) {
    size_t word = strcspn(section, " \t");
    *name = name_in(section);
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
    bool has_key = config_find(file, first->section, "key");
    bool has_keys = config_find(file, first->section, "keys");
    if (!has_key && !config_find(file, first->section, "token")) {
        name = "NAME"; /* nobody has the section's own, so any will do to check its patterns */
        if (!err && !has_keys)
            err = bsk_fail(BSK_EINVAL, "[%s] needs a key or a token: `key`, `keys` or `token`",
                           first->section);
    }
    if (!err && (has_key || has_keys) && !settings.key)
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
        if (!err && entry->section_line == first->section_line &&
            (uses_section_name(entry) || strcmp(entry->key, "keys") == 0))
            err = config_blame(file, entry->line, grant_section(self, name, entry));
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
                        access_rules *out) {
    *out = (access_rules){0};
    bsk_err err = bsk_rights_new(&out->keys);
    if (!err) err = bsk_rights_new(&out->tokens);
    bsk_table named = {0};
    const reader self = {file, reloading, out, shut_out, &named};
    if (!err) err = read_allowed(&self);
    int section_line = 0;
    CONFIG_EACH (entry, file) {
        if (!err && *entry->section && entry->section_line != section_line)
            err = read_section(&self, entry);
        section_line = entry->section_line;
    }
    BSK_FOR_EACH (named_key, each, &named.entries, entry.order) free(each);
    bsk_table_forget_all(&named, NULL);
    return err;
}

/* A key that is listed twice has been admitted before the second listing is found, so a second pass
 * leaves such keys out. */
bsk_err access_read(const config_file *file, bool reloading, access_rules *out) {
    bsk_buffer shut_out = {0};
    bsk_err err = read_all(file, reloading, &shut_out, out);
    for (size_t known = 0; !err && known < shut_out.size;) {
        known = shut_out.size;
        access_free(out);
        err = read_all(file, reloading, &shut_out, out);
    }
    bsk_buffer_free(&shut_out, NULL);
    return err;
}

void access_free(access_rules *rules) {
    bsk_rights_free(rules->keys);
    bsk_rights_free(rules->tokens);
    *rules = (access_rules){0};
}
