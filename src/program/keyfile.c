#include "program/keyfile.h"

#include "program/report.h"

#include <czmq.h>

typedef struct {
    char text[PATH_MAX];
} file_path;

static bsk_err join(const char *head, const char *between, const char *tail, file_path *out) {
    if (snprintf(out->text, sizeof out->text, "%s%s%s", head, between, tail) < PATH_MAX)
        return BSK_OK;
    return bsk_fail(BSK_ETOOBIG, "a key file's path is too long");
}

static bool is_secret(const char *path) {
    size_t length = strlen(path);
    size_t suffix = strlen(BSK_SECRET_SUFFIX);
    return length >= suffix && strcmp(path + length - suffix, BSK_SECRET_SUFFIX) == 0;
}

/* BSK_ENOMEM if the process is out of memory or descriptors, in which case the keys may be sound.
 */
static bsk_err fail_to_list(const char *directory) {
    bool exhausted = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
    bsk_err err = fail_errno("cannot read the keys in %s", directory);
    return exhausted ? BSK_ENOMEM : err;
}

static bsk_err collect_file(const char *path, key_list *list) {
    bsk_curve_key *keys = reallocarray(list->keys, list->count + 1, sizeof *keys);
    if (!keys) return bsk_fail(BSK_ENOMEM, "out of memory");
    list->keys = keys;
    bsk_err err = bsk_key_read(path, &keys[list->count]);
    if (!err) list->count++;
    return err;
}

static bsk_err collect_entry(const char *directory, const char *name, key_list *list) {
    file_path path;
    struct stat info;
    bsk_err err = join(directory, "/", name, &path);
    if (err) return err;
    if (stat(path.text, &info) == 0 && !S_ISREG(info.st_mode))
        return bsk_fail(BSK_EDAMAGED, "%s is not a file", path.text);
    return collect_file(path.text, list);
}

bsk_err keyfile_collect(const char *path, key_list *list) {
    DIR *directory = opendir(path);
    if (!directory && errno == ENOTDIR) return collect_file(path, list);
    if (!directory) return fail_to_list(path);
    size_t before = list->count;
    bsk_err err = BSK_OK;
    for (const struct dirent *entry; err != BSK_ENOMEM && (entry = readdir(directory));) {
        if (entry->d_name[0] == '.' || is_secret(entry->d_name)) continue;
        err = collect_entry(path, entry->d_name, list);
        if (err && err != BSK_ENOMEM) complain("skipped: %s", bsk_detail());
    }
    closedir(directory);
    if (err == BSK_ENOMEM) return err;
    if (list->count == before) return bsk_fail(BSK_ENOTFOUND, "%s holds no public keys", path);
    return BSK_OK;
}

/* zcert would replace a file, and keep its permissions. */
static bsk_err reserve(const char *path, mode_t mode, int *fd) {
    *fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    if (*fd >= 0) return BSK_OK;
    if (errno == EEXIST) return bsk_fail(BSK_EEXISTS, "%s exists; a key is never replaced", path);
    return fail_errno("cannot create %s", path);
}

/* zcert changes the umask, and reports success on a full disk: only reading back tells. */
static bsk_err save(const char *path, const char *secret_path, const bsk_keypair *pair) {
    zcert_t *certificate = zcert_new_from(pair->public_key.bytes, pair->secret_key.bytes);
    mode_t mask = umask(077);
    (void)zcert_save_public(certificate, path);
    (void)zcert_save_secret(certificate, secret_path);
    umask(mask);
    zcert_destroy(&certificate);

    bsk_keypair saved;
    bool whole = !bsk_keypair_read(secret_path, &saved) && !bsk_key_read(path, &saved.public_key) &&
                 memcmp(&saved, pair, sizeof saved) == 0;
    if (whole) return BSK_OK;
    return bsk_fail(BSK_ESYSTEM, "cannot write %s: it did not read back; is the disk full?", path);
}

bsk_err keyfile_create(const char *path, const bsk_keypair *pair) {
    if (!*path || is_secret(path) || strcmp(path, "-") == 0) /* to zcert, "-" is standard output */
        return bsk_fail(BSK_EINVAL, "a public key file cannot be named '%s'", path);
    file_path secret;
    int public_fd = -1;
    int secret_fd = -1;
    bsk_err err = join(path, BSK_SECRET_SUFFIX, "", &secret);
    if (!err) err = reserve(path, 0644, &public_fd);
    if (!err) err = reserve(secret.text, 0600, &secret_fd);
    if (!err) err = save(path, secret.text, pair);
    if (!err && (fsync(public_fd) || fsync(secret_fd))) err = fail_errno("cannot write %s", path);
    if (public_fd >= 0) close(public_fd);
    if (secret_fd >= 0) close(secret_fd);
    if (err && public_fd >= 0) unlink(path);
    if (err && secret_fd >= 0) unlink(secret.text);
    return err;
}
