#include "store/sqlite/snapshot.h"

#include "store/sqlite/files.h"
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum { ATTEMPTS = 5, BLOCK_BYTES = 64 << 10 };

/* A file to read: through SQLite if this process may hold its lock, which a close would drop. */
typedef struct {
    int fd;
    sqlite3_file *file;
} source;

/* Gives fewer only at the end, or -1. */
static ssize_t read_block(source from, uint8_t *block, off_t at) {
    if (!from.file) return pread(from.fd, block, BLOCK_BYTES, at);
    sqlite3_int64 size;
    if (from.file->pMethods->xFileSize(from.file, &size) != SQLITE_OK) return -1;
    int length = size - at > BLOCK_BYTES ? BLOCK_BYTES : size > at ? (int)(size - at) : 0;
    int code = from.file->pMethods->xRead(from.file, block, length, at);
    return code == SQLITE_OK || code == SQLITE_IOERR_SHORT_READ ? length : -1;
}

/* What the file gains meanwhile is left out, or a busy writer could keep the copy from ending. */
static bsk_err copy_file(source from, const struct stat *status, const bsk_sql_scratch *to,
                         const char *name) {
    int fd = openat(to->fd, name, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) return bsk_sql_failed_to("make the copy");
    uint8_t block[BLOCK_BYTES];
    bsk_err err = BSK_OK;
    for (off_t at = 0; !err && at < status->st_size;) {
        ssize_t got = read_block(from, block, at);
        if (got == 0) break;
        ssize_t put = got < 0 ? -1 : pwrite(fd, block, (size_t)got, at);
        if (put >= 0) at += put;
        else if (errno != EINTR) err = bsk_sql_failed_to(got < 0 ? "read" : "write the copy");
    }
    if (close(fd) != 0 && !err) err = bsk_sql_failed_to("write the copy");
    return err;
}

static bsk_err copy_open_file(int from, const bsk_sql_scratch *to, const char *name) {
    struct stat status;
    if (fstat(from, &status) != 0) return bsk_sql_failed_to("read");
    if (!S_ISREG(status.st_mode)) return bsk_fail(BSK_EINVAL, "it is not a plain file");
    return copy_file((source){.fd = from}, &status, to, name);
}

static bsk_err copy_if_there(int directory, const char *name, const bsk_sql_scratch *to) {
    int fd = openat(directory, name, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return errno == ENOENT ? BSK_OK : bsk_wrap(bsk_sql_failed_to("open"), "%s", name);
    bsk_err err = copy_open_file(fd, to, name);
    close(fd);
    return err;
}

static bsk_err copy_database(const char *directory, sqlite3_vfs *vfs, const bsk_sql_scratch *to) {
    char path[PATH_MAX + sizeof "/" BSK_SQL_DATABASE];
    snprintf(path, sizeof path, "%s/" BSK_SQL_DATABASE, directory);
    struct stat status;
    if (stat(path, &status) != 0) return bsk_sql_failed_to("find " BSK_SQL_DATABASE);
    const char *name = sqlite3_create_filename(path, "", "", 0, NULL);
    sqlite3_file *file = sqlite3_malloc(vfs->szOsFile);
    bsk_err err = name && file ? BSK_OK : bsk_no_memory();
    if (file) file->pMethods = NULL;
    int flags = SQLITE_OPEN_MAIN_DB | SQLITE_OPEN_READONLY;
    if (!err && vfs->xOpen(vfs, name, file, flags, &flags) != SQLITE_OK)
        err = bsk_sql_failed_to("open " BSK_SQL_DATABASE);
    if (!err) err = copy_file((source){.file = file}, &status, to, BSK_SQL_DATABASE);
    if (file && file->pMethods) file->pMethods->xClose(file);
    sqlite3_free(file);
    sqlite3_free_filename((char *)name); /* older versions declare it without const */
    return err;
}

/* Tells one WAL from the next. A closed store's has no header, so the database's time stands in. */
typedef struct {
    uint8_t header[BSK_SQL_WAL_HEADER_BYTES];
    struct timespec modified;
} generation;

static generation generation_of(int directory) {
    generation now = {0};
    struct stat status;
    int fd = openat(directory, BSK_SQL_WAL, O_RDONLY | O_CLOEXEC);
    if (fd >= 0) {
        (void)!read(fd, now.header, sizeof now.header);
        close(fd);
    }
    if (!now.header[0] && fstatat(directory, BSK_SQL_DATABASE, &status, 0) == 0)
        now.modified = status.st_mtim;
    return now;
}

static bsk_err copy_files(int fd, const char *directory, sqlite3_vfs *vfs,
                          const bsk_sql_scratch *to) {
    for (int attempt = 0; attempt < ATTEMPTS; attempt++) {
        bsk_sql_scratch_clear(to);
        generation before = generation_of(fd);
        bsk_err err = copy_if_there(fd, BSK_SQL_MARK, to); /* first, as it is a lower bound */
        if (!err) err = copy_database(directory, vfs, to);
        if (!err) err = copy_if_there(fd, BSK_SQL_WAL, to);
        generation after = generation_of(fd);
        if (err || memcmp(&before, &after, sizeof before) == 0) return err;
    }
    return bsk_fail(BSK_ETIMEOUT, "the store was rewritten under each of %d attempts to copy it",
                    ATTEMPTS);
}

bsk_err bsk_sql_snapshot(const char *directory, const char *vfs, const bsk_sql_scratch *to) {
    sqlite3_vfs *found = sqlite3_vfs_find(vfs);
    if (!found) return bsk_fail(BSK_EINVAL, "SQLite has no VFS named %s", vfs);
    int fd = open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return bsk_sql_failed_to("open the directory");
    bsk_sql_announce_copy(fd);
    bsk_err err = copy_files(fd, directory, found, to);
    close(fd);
    return err;
}

bsk_err bsk_sql_copy_backup(const char *file, const bsk_sql_scratch *to) {
    int fd = open(file, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (fd < 0) return bsk_sql_failed_to("open");
    bsk_err err = copy_open_file(fd, to, BSK_SQL_DATABASE);
    close(fd);
    return err;
}
