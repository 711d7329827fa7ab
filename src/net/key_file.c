#include "net/key_file.h"

#include "base/error.h"
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>

#define SECRET_SUFFIX "_secret"

enum { MAX_FILE_BYTES = 64 * 1024, KEY_LENGTH = sizeof(bsk_key_text) - 1 };

/* Whether the line is `name = "KEY"`, indented, with either kind of quote. */
static bool parse_line(const char *line, const char *name, bsk_curve_key *out) {
    const char *at = line + strspn(line, " \t");
    if (at == line || strncmp(at, name, strlen(name)) != 0) return false;
    at += strlen(name);
    at += strspn(at, " \t");
    if (*at++ != '=') return false;
    at += strspn(at, " \t");
    if ((*at != '"' && *at != '\'') || strchr(at + 1, *at) != at + 1 + KEY_LENGTH) return false;
    bsk_key_text key = {0};
    memcpy(key.text, at + 1, KEY_LENGTH);
    bsk_err err = bsk_key_parse(key.text, out);
    explicit_bzero(&key, sizeof key);
    return !err;
}

static bsk_err cannot_read(const char *path) {
    return bsk_wrap(bsk_system_failure(path, errno), "cannot read a key file");
}

static bsk_err read_key(const char *path, const char *name, bsk_curve_key *out) {
    FILE *file = fopen(path, "re");
    if (!file) return cannot_read(path);
    char buffer[BUFSIZ], line[256]; /* our own buffer, so that the secret can be wiped from it */
    setvbuf(file, buffer, _IOFBF, sizeof buffer);
    bool found = false;
    for (size_t i = 0; !found && i < MAX_FILE_BYTES && fgets(line, sizeof line, file);
         i += strlen(line) + 1)
        found = parse_line(line, name, out);
    bsk_err err = ferror(file) ? cannot_read(path) : BSK_OK;
    fclose(file);
    explicit_bzero(buffer, sizeof buffer);
    explicit_bzero(line, sizeof line);
    if (err || found) return err;
    return bsk_fail(BSK_EDAMAGED, "%s holds no %s from `busker keygen`", path, name);
}

bsk_err bsk_read_public_key(const char *path, bsk_curve_key *out) {
    return read_key(path, "public-key", out);
}

bsk_err bsk_read_keypair(const char *path, bsk_keypair *out) {
    size_t length = strlen(path), suffix = strlen(SECRET_SUFFIX);
    bool is_secret = length >= suffix && strcmp(path + length - suffix, SECRET_SUFFIX) == 0;
    char secret[PATH_MAX];
    if (snprintf(secret, sizeof secret, "%s%s", path, is_secret ? "" : SECRET_SUFFIX) >= PATH_MAX)
        return bsk_fail(BSK_ETOOBIG, "a key file's path is too long");
    bsk_err err = read_key(secret, "public-key", &out->public_key);
    if (!err) err = read_key(secret, "secret-key", &out->secret_key);
    if (err || bsk_keypair_check(out) == BSK_OK) return err;
    return bsk_fail(BSK_EDAMAGED, "%s is damaged: its two keys are not a pair", secret);
}
