/* Reads czmq's certificate files, which are in ZPL (ZeroMQ RFC 4). czmq itself will not do: it
 * prints a faulty line, which may hold the secret, and turns other damage into a key of zeros. */
#include "base/error.h"
#include "base/memory.h"
#include <busker/key.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>

#define BYTE_ORDER_MARK "\xef\xbb\xbf"
#define BLANKS " \t\r"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789$-_@.&+/"

enum { MAX_FILE_BYTES = 64 * 1024, INDENT = 4 };

typedef struct {
    size_t level;
    const char *name, *value; /* the name is NULL for a blank line or a comment */
} property;

/* The texts of the section `curve`, or NULL. */
typedef struct {
    const char *public_key, *secret_key;
} key_texts;

static bool is_at_end(const char *at) {
    at += strspn(at, BLANKS);
    return !*at || *at == '#';
}

/* Ends the value in place. NULL if it is malformed. */
static const char *parse_value(char *at) {
    at += strspn(at, BLANKS);
    if (*at == '"' || *at == '\'') {
        char *quote = strchr(at + 1, *at);
        if (!quote || !is_at_end(quote + 1)) return NULL;
        *quote = '\0';
        return at + 1;
    }
    size_t length = strcspn(at, "#");
    while (length && strchr(BLANKS, at[length - 1])) length--;
    at[length] = '\0';
    return at;
}

/* Cuts the line up in place. False if it is malformed. */
static bool parse_line(char *line, property *out) {
    size_t indent = strspn(line, " ");
    *out = (property){.level = indent / INDENT};
    if (is_at_end(line)) return true;
    char *name = line + indent, *name_end = name + strspn(name, NAME_CHARACTERS);
    char *rest = name_end + strspn(name_end, BLANKS);
    out->name = name;
    out->value = *rest == '=' ? parse_value(rest + 1) : is_at_end(rest) ? "" : NULL;
    *name_end = '\0';
    return *name && indent % INDENT == 0 && out->value;
}

static bool parse(char *text, key_texts *out) {
    size_t deepest = 0;
    bool in_curve = false;
    if (strncmp(text, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)) == 0)
        text += strlen(BYTE_ORDER_MARK);
    for (char *line; (line = strsep(&text, "\n"));) {
        property each;
        if (!parse_line(line, &each) || (each.name && each.level > deepest)) return false;
        if (!each.name) continue;
        deepest = each.level + 1;
        if (each.level == 0) in_curve = strcmp(each.name, "curve") == 0;
        if (!in_curve || each.level != 1) continue;
        if (!out->public_key && strcmp(each.name, "public-key") == 0) out->public_key = each.value;
        if (!out->secret_key && strcmp(each.name, "secret-key") == 0) out->secret_key = each.value;
    }
    return true;
}

static bsk_err fail_to_read(const char *path) {
    int cause = errno;
    char what[BSK_DETAIL_MAX];
    snprintf(what, sizeof what, "cannot read the key file %s", path);
    bsk_err err = bsk_system_failure(what, cause);
    return cause == EMFILE || cause == ENFILE || cause == ENOMEM ? BSK_ENOMEM : err;
}

/* `text` is zeroed, and has room for MAX_FILE_BYTES. */
static bsk_err load(const char *path, char *text, key_texts *out) {
    FILE *file = fopen(path, "re");
    if (!file) return fail_to_read(path);
    setvbuf(file, NULL, _IONBF, 0); /* so that no copy of the secret stays in a buffer */
    size_t size = fread(text, 1, MAX_FILE_BYTES, file);
    bsk_err err = ferror(file) ? fail_to_read(path) : BSK_OK;
    fclose(file);
    if (err) return err;
    if (size == MAX_FILE_BYTES) return bsk_fail(BSK_EDAMAGED, "%s is too large for a key", path);
    if (strlen(text) != size) return bsk_fail(BSK_EDAMAGED, "%s is not UTF-8 text", path);
    if (parse(text, out)) return BSK_OK;
    return bsk_fail(BSK_EDAMAGED, "%s is damaged, or not a key file from `busker keygen`", path);
}

static bsk_err get_key(const char *text, const char *path, const char *name, bsk_curve_key *out) {
    static const bsk_curve_key zeros;
    if (!text) return bsk_fail(BSK_EDAMAGED, "%s holds no %s", path, name);
    if (bsk_key_parse(text, out) == BSK_OK && memcmp(out, &zeros, sizeof zeros) != 0) return BSK_OK;
    return bsk_fail(BSK_EDAMAGED, "%s is damaged: its %s is not a key in Z85", path, name);
}

/* `secret_key` may be NULL. */
static bsk_err read_keys(const char *path, bsk_curve_key *public_key, bsk_curve_key *secret_key) {
    char *text = bsk_zalloc(NULL, MAX_FILE_BYTES);
    if (!text) return bsk_no_memory();
    key_texts keys = {0};
    bsk_err err = load(path, text, &keys);
    if (!err) err = get_key(keys.public_key, path, "public-key", public_key);
    if (!err && secret_key) err = get_key(keys.secret_key, path, "secret-key", secret_key);
    explicit_bzero(text, MAX_FILE_BYTES);
    bsk_free(NULL, text);
    return err;
}

bsk_err bsk_key_read(const char *path, bsk_curve_key *out) {
    return read_keys(path, out, NULL);
}

bsk_err bsk_keypair_read(const char *path, bsk_keypair *out) {
    size_t length = strlen(path), suffix = strlen(BSK_SECRET_SUFFIX);
    bool is_secret = length >= suffix && strcmp(path + length - suffix, BSK_SECRET_SUFFIX) == 0;
    char secret[PATH_MAX];
    if (snprintf(secret, sizeof secret, "%s%s", path, is_secret ? "" : BSK_SECRET_SUFFIX) >=
        PATH_MAX)
        return bsk_fail(BSK_ETOOBIG, "a key file's path is too long");
    bsk_err err = read_keys(secret, &out->public_key, &out->secret_key);
    if (err || bsk_keypair_check(out) == BSK_OK) return err;
    return bsk_fail(BSK_EDAMAGED, "%s is damaged: its two keys are not a pair", secret);
}
