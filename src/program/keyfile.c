#include "program/keyfile.h"

#include "base/memory.h"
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

static bool ends_with(const char *text, const char *suffix) {
    size_t length = strlen(text);
    return length >= strlen(suffix) && strcmp(text + length - strlen(suffix), suffix) == 0;
}

static bool is_secret(const char *path) {
    return ends_with(path, BSK_SECRET_SUFFIX);
}

/* An editor's copy of a key would go on admitting it after its file has been deleted. */
static bool is_passed_over(const char *name) {
    static const char *const leftovers[] = {"~", "#", ".bak", ".orig", ".save", ".swp", ".tmp"};
    for (size_t i = 0; i < BSK_COUNT_OF(leftovers); i++)
        if (ends_with(name, leftovers[i])) return true;
    return *name == '.' || is_secret(name);
}

bsk_bytes keyfile_name(const char *file) {
    const char *slash = strrchr(file, '/'), *name = slash ? slash + 1 : file;
    bool has_extension = ends_with(name, ".key") || ends_with(name, ".cert");
    return (bsk_bytes){name, has_extension ? (size_t)(strrchr(name, '.') - name) : strlen(name)};
}

/* BSK_ENOMEM if the process is out of memory or descriptors, in which case the keys may be sound.
 */
static bsk_err fail_to_list(const char *directory) {
    bool exhausted = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
    bsk_err err = fail_errno("cannot read the keys in %s", directory);
    return exhausted ? BSK_ENOMEM : err;
}

static bsk_err visit_entry(const char *directory, const char *name, key_visitor *visit,
                           void *user) {
    file_path path;
    struct stat info;
    bsk_curve_key key;
    bsk_err err = join(directory, ends_with(directory, "/") ? "" : "/", name, &path);
    if (!err && stat(path.text, &info) == 0 && !S_ISREG(info.st_mode))
        err = bsk_fail(BSK_EDAMAGED, "%s is not a file", path.text);
    if (!err) err = bsk_key_read(path.text, &key);
    if (!err) return visit(user, path.text, &key);
    if (err == BSK_ENOMEM) return err;
    complain("skipped: %s", bsk_detail());
    return BSK_OK;
}

bsk_err keyfile_each(const char *path, key_visitor *visit, void *user) {
    DIR *directory = opendir(path);
    if (!directory && errno == ENOTDIR) {
        bsk_curve_key key;
        bsk_err err = bsk_key_read(path, &key);
        return err ? err : visit(user, path, &key);
    }
    if (!directory) return fail_to_list(path);
    bsk_err err = BSK_OK;
    for (const struct dirent *entry; !err && (entry = readdir(directory));)
        if (!is_passed_over(entry->d_name)) err = visit_entry(path, entry->d_name, visit, user);
    closedir(directory);
    return err;
}

static bsk_err append_key(void *user, const char *file, const bsk_curve_key *key) {
    (void)file;
    key_list *list = user;
    bsk_curve_key *keys = reallocarray(list->keys, list->count + 1, sizeof *keys);
    if (!keys) return bsk_fail(BSK_ENOMEM, "out of memory");
    list->keys = keys;
    keys[list->count++] = *key;
    return BSK_OK;
}

bsk_err keyfile_collect(const char *path, key_list *list) {
    size_t before = list->count;
    bsk_err err = keyfile_each(path, append_key, list);
    if (err || list->count > before) return err;
    return bsk_fail(BSK_ENOTFOUND, "%s holds no public keys", path);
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
