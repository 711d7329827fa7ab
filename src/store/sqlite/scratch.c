#include "store/sqlite/scratch.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

/* A file that the process which uses the directory keeps locked. The directory itself cannot serve,
 * because the store that is opened in it locks that. */
#define CLAIM "claim"

static bsk_err name(bsk_sql_scratch *scratch, const char *path, const char *suffix) {
    *scratch = BSK_SQL_NO_SCRATCH;
    int length = snprintf(scratch->path, sizeof scratch->path, "%s%s", path, suffix);
    return length < (int)sizeof scratch->path ? BSK_OK
                                              : bsk_fail(BSK_EINVAL, "the path is too long");
}

/* A directory without the claim file was not made by us, so it is never emptied. */
static bsk_err enter(bsk_sql_scratch *scratch, bool is_new) {
    scratch->fd = open(scratch->path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (scratch->fd < 0) return bsk_wrap(bsk_sql_failed_to("open"), "%s", scratch->path);
    int claim = openat(scratch->fd, CLAIM, O_RDWR | O_CLOEXEC | (is_new ? O_CREAT : 0), 0600);
    if (claim < 0 && errno == ENOENT)
        return bsk_fail(BSK_EEXISTS, "%s is in the way", scratch->path);
    if (claim < 0) return bsk_wrap(bsk_sql_failed_to("write there"), "%s", scratch->path);
    if (flock(claim, LOCK_EX | LOCK_NB) != 0) {
        close(claim);
        return bsk_fail(BSK_EEXISTS, "another program is at work in %s", scratch->path);
    }
    scratch->claim = claim;
    bsk_sql_scratch_clear(scratch);
    return BSK_OK;
}

bsk_err bsk_sql_scratch_open(bsk_sql_scratch *scratch, const char *path, const char *suffix) {
    bsk_err err = name(scratch, path, suffix);
    if (err) return err;
    (void)rmdir(scratch->path); /* if it is empty */
    bool is_new = mkdir(scratch->path, 0700) == 0;
    if (!is_new && errno != EEXIST) return bsk_wrap(bsk_sql_failed_to("write there"), "%s", path);
    return enter(scratch, is_new);
}

bsk_err bsk_sql_scratch_open_temporary(bsk_sql_scratch *scratch) {
    const char *parent = secure_getenv("TMPDIR");
    if (!parent || !*parent) parent = "/var/tmp";
    bsk_err err = name(scratch, parent, "/busker-XXXXXX");
    if (!err && !mkdtemp(scratch->path))
        err = bsk_wrap(bsk_sql_failed_to("write there"), "%s", parent);
    return err ? err : enter(scratch, true);
}

void bsk_sql_scratch_clear(const bsk_sql_scratch *scratch) {
    unlinkat(scratch->fd, BSK_SQL_MARK, 0);
    unlinkat(scratch->fd, BSK_SQL_WAL, 0);
    unlinkat(scratch->fd, BSK_SQL_DATABASE, 0);
}

static bsk_err sync_at(int directory, const char *path) {
    int fd = openat(directory, path, O_RDONLY | O_CLOEXEC);
    bsk_err err = fd >= 0 && fsync(fd) == 0 ? BSK_OK : bsk_sql_failed_to("sync the copy");
    if (fd >= 0) close(fd);
    return err;
}

bsk_err bsk_sql_scratch_deliver(const bsk_sql_scratch *scratch, const char *path) {
    char parent[PATH_MAX];
    snprintf(parent, sizeof parent, "%s", path);
    bsk_err err = sync_at(scratch->fd, BSK_SQL_DATABASE);
    if (!err && renameat(scratch->fd, BSK_SQL_DATABASE, AT_FDCWD, path) != 0)
        err = bsk_sql_failed_to("name the copy");
    return err ? err : sync_at(AT_FDCWD, dirname(parent));
}

void bsk_sql_scratch_close(bsk_sql_scratch *scratch) {
    if (scratch->claim >= 0) {
        bsk_sql_scratch_clear(scratch);
        unlinkat(scratch->fd, CLAIM, 0);
        close(scratch->claim);
        rmdir(scratch->path);
    }
    if (scratch->fd >= 0) close(scratch->fd);
    *scratch = BSK_SQL_NO_SCRATCH;
}
