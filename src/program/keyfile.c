/* Certificates are written by zcert, but read by zconfig, the parser beneath it: zcert_load turns
 * damage into a key of zeros, cuts long paths, and prefers FILE_secret when asked for FILE. */
#include "program/keyfile.h"

#include "program/report.h"

#include <czmq.h>

enum { MAX_FILE_BYTES = 64 * 1024 };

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
    size_t suffix = strlen(KEYFILE_SECRET_SUFFIX);
    return length >= suffix && strcmp(path + length - suffix, KEYFILE_SECRET_SUFFIX) == 0;
}

/* BSK_ENOMEM if the process is out of memory or descriptors, in which case the file may be sound.
 */
static bsk_err fail_to_read(const char *what, const char *path) {
    bool exhausted = errno == EMFILE || errno == ENFILE || errno == ENOMEM;
    bsk_err err = fail_errno("cannot read %s %s", what, path);
    return exhausted ? BSK_ENOMEM : err;
}

/* czmq prints a faulty line, which may hold the secret, to standard output. */
static bsk_err parse_quietly(const char *text, zconfig_t **out) {
    fflush(stdout);
    int saved = dup(STDOUT_FILENO);
    int sink = open("/dev/null", O_WRONLY | O_CLOEXEC);
    bsk_err err = BSK_OK;
    if (saved < 0 || sink < 0 || dup2(sink, STDOUT_FILENO) < 0) {
        err = fail_to_read("key", "files");
    } else {
        *out = zconfig_str_load(text);
        fflush(stdout);
        dup2(saved, STDOUT_FILENO);
    }
    if (saved >= 0) close(saved);
    if (sink >= 0) close(sink);
    return err;
}

static bsk_err load(const char *path, zconfig_t **out) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    char text[MAX_FILE_BYTES + 1] = "";
    FILE *file = fopen(path, "re");
    if (!file) return fail_to_read("the key file", path);
    size_t size = fread(text, 1, MAX_FILE_BYTES, file);
    bsk_err err = ferror(file) ? fail_to_read("the key file", path) : BSK_OK;
    fclose(file);
    if (err) return err;
    if (size == MAX_FILE_BYTES) return bsk_fail(BSK_EDAMAGED, "%s is too large for a key", path);
    if (strlen(text) != size) return bsk_fail(BSK_EDAMAGED, "%s is not UTF-8 text", path);

    size_t mark = strlen(byte_order_mark);
    err = parse_quietly(strncmp(text, byte_order_mark, mark) == 0 ? text + mark : text, out);
    explicit_bzero(text, size);
    if (err || *out) return err;
    return bsk_fail(BSK_EDAMAGED, "%s is damaged, or not a key file from `busker keygen`", path);
}

static bsk_err get_key(zconfig_t *root, const char *path, const char *name, bsk_curve_key *out) {
    static const bsk_curve_key zeros;
    zconfig_t *curve = zconfig_locate(root, "curve");
    const char *text = curve ? zconfig_get(curve, name, NULL) : NULL;
    if (!text) return bsk_fail(BSK_EDAMAGED, "%s holds no %s", path, name);
    if (bsk_key_parse(text, out) == BSK_OK && memcmp(out, &zeros, sizeof zeros) != 0) return BSK_OK;
    return bsk_fail(BSK_EDAMAGED, "%s is damaged: its %s is not a key in Z85", path, name);
}

bsk_err keyfile_read_public(const char *path, bsk_curve_key *out) {
    zconfig_t *root = NULL;
    bsk_err err = load(path, &root);
    if (!err) err = get_key(root, path, "public-key", out);
    zconfig_destroy(&root);
    return err;
}

static bsk_err read_secret(const char *path, bsk_keypair *out) {
    zconfig_t *root = NULL;
    bsk_err err = load(path, &root);
    if (!err) err = get_key(root, path, "public-key", &out->public_key);
    if (!err) err = get_key(root, path, "secret-key", &out->secret_key);
    zconfig_destroy(&root);
    if (err || bsk_keypair_check(out) == BSK_OK) return err;
    return bsk_fail(BSK_EDAMAGED, "%s is damaged: its two keys are not a pair", path);
}

bsk_err keyfile_read_pair(const char *path, bsk_keypair *out) {
    file_path secret;
    bsk_err err = join(path, is_secret(path) ? "" : KEYFILE_SECRET_SUFFIX, "", &secret);
    return err ? err : read_secret(secret.text, out);
}

static bsk_err collect_file(const char *path, key_list *list) {
    bsk_curve_key *keys = reallocarray(list->keys, list->count + 1, sizeof *keys);
    if (!keys) return bsk_fail(BSK_ENOMEM, "out of memory");
    list->keys = keys;
    bsk_err err = keyfile_read_public(path, &keys[list->count]);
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
    if (!directory) return fail_to_read("the keys in", path);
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
    bool whole = !read_secret(secret_path, &saved) &&
                 !keyfile_read_public(path, &saved.public_key) &&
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
    bsk_err err = join(path, KEYFILE_SECRET_SUFFIX, "", &secret);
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
