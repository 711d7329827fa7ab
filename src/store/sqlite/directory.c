#include "store/sqlite/directory.h"

#include "base/error.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define OPEN_BATCH_SUFFIX ".new"

static const char *const files[] = {BSK_SQL_DATABASE, BSK_SQL_WAL, BSK_SQL_MARK};
enum { FILE_COUNT = sizeof files / sizeof *files, OTHERS = S_IRWXG | S_IRWXO };

bsk_err bsk_sql_failed_to(const char *what) {
    if (errno == ENOSPC || errno == EDQUOT) return bsk_sql_disk_full();
    int number = errno;
    char attempt[BSK_DETAIL_MAX];
    snprintf(attempt, sizeof attempt, "cannot %s", what);
    return bsk_system_failure(attempt, number);
}

/* Makes the path's last part in a parent that exists, and makes that durable. */
static bsk_err make_directory(const char *path, mode_t mode) {
    if (mkdir(path, mode) != 0)
        return errno == EEXIST ? BSK_OK : bsk_sql_failed_to("make the directory");
    char parent[PATH_MAX + 4];
    snprintf(parent, sizeof parent, "%s/..", path);
    int fd = open(parent, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (fd < 0) return errno == EACCES ? BSK_OK : bsk_sql_failed_to("open the directory's parent");
    bsk_err err = fsync(fd) == 0 ? BSK_OK : bsk_sql_failed_to("sync the directory's parent");
    close(fd);
    return err;
}

static bsk_err make_directories(const char *path) {
    char part[PATH_MAX];
    size_t length = strlen(path);
    if (length >= sizeof part) return bsk_fail(BSK_EINVAL, "the path is too long");
    bsk_err err = BSK_OK;
    for (size_t end = 1; !err && end <= length; end++) {
        if (end < length && path[end] != '/') continue;
        snprintf(part, sizeof part, "%.*s", (int)end, path);
        bool is_last = end + strspn(path + end, "/") == length;
        err = make_directory(part, is_last ? 0700 : 0777);
    }
    return err;
}

/* -1 if there is no such file. */
static off_t size_of(const bsk_sql_directory *directory, const char *name) {
    struct stat status;
    return fstatat(directory->fd, name, &status, 0) == 0 ? status.st_size : -1;
}

/* Under another name until it is whole, so a database that is not whole is always damage. */
static bsk_err create_database(bsk_sql_directory *directory) {
    char path[sizeof directory->database + sizeof OPEN_BATCH_SUFFIX];
    snprintf(path, sizeof path, "%s" OPEN_BATCH_SUFFIX, directory->database);
    bsk_sql_place open_batch = directory->place;
    open_batch.path = path;
    unlink(path);
    /* SQLite would make it readable by all. It gives the WAL the database's mode. */
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600);
    if (fd < 0) return bsk_sql_failed_to("make the database");
    close(fd);
    bsk_err err = bsk_sql_create(&open_batch);
    if (!err && rename(path, directory->database) != 0)
        err = bsk_sql_failed_to("name the database");
    if (err) unlink(path);
    return err;
}

/* SQLite would take a missing or empty database for a new one, and delete its WAL. */
static bsk_err find_database(bsk_sql_directory *directory) {
    off_t size = size_of(directory, BSK_SQL_DATABASE);
    if (size >= BSK_SQL_PAGE_BYTES) return BSK_OK;
    if (size >= 0)
        return bsk_sql_damaged(BSK_SQL_DATABASE " is cut short, or is not a Busker store");
    if (errno != ENOENT) return bsk_sql_failed_to("look for " BSK_SQL_DATABASE);
    if (directory->had_wal || size_of(directory, BSK_SQL_MARK) >= 0)
        return bsk_sql_damaged(BSK_SQL_DATABASE " is missing");
    if (size_of(directory, BSK_SQL_RESTORING) >= 0)
        return bsk_fail(BSK_EDAMAGED, "a restore into it was interrupted; restore again");
    return create_database(directory);
}

/* SQLite would not say why it cannot make a file, and would open one read-only in silence. */
static bsk_err check_writable(const bsk_sql_directory *directory) {
    if (faccessat(directory->fd, ".", W_OK, AT_EACCESS) != 0)
        return bsk_sql_failed_to("write to the directory");
    bool refused =
        faccessat(directory->fd, BSK_SQL_DATABASE, W_OK, AT_EACCESS) != 0 && errno != ENOENT;
    return refused ? bsk_sql_failed_to("write to " BSK_SQL_DATABASE) : BSK_OK;
}

static bsk_err lock_directory(const char *path, int *fd) {
    bsk_err err = make_directories(path);
    if (err) return err;
    *fd = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (*fd < 0) return bsk_sql_failed_to("open the directory");
    if (flock(*fd, LOCK_EX | LOCK_NB) == 0) return BSK_OK;
    return errno == EWOULDBLOCK ? bsk_fail(BSK_EEXISTS, "the store is already in use")
                                : bsk_sql_failed_to("lock the directory");
}

bsk_err bsk_sql_lock_vacant(const char *path, int *fd) {
    struct stat status;
    *fd = -1;
    bsk_err err = lock_directory(path, fd);
    for (size_t i = 0; !err && i < FILE_COUNT; i++)
        if (fstatat(*fd, files[i], &status, AT_SYMLINK_NOFOLLOW) == 0)
            err = bsk_fail(BSK_EEXISTS, "it already holds a store, which is never overwritten");
    return err;
}

static bool holds_only_a_store(int directory_fd) {
    int fd = openat(directory_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *listing = fd < 0 ? NULL : fdopendir(fd);
    if (!listing && fd >= 0) close(fd);
    if (!listing) return false;
    bool known = true;
    for (const struct dirent *entry; known && (entry = readdir(listing));) {
        known = strcmp(entry->d_name, ".") == 0 || strcmp(entry->d_name, "..") == 0;
        for (size_t i = 0; i < FILE_COUNT; i++) known |= strcmp(entry->d_name, files[i]) == 0;
    }
    closedir(listing);
    return known;
}

static bool is_working_directory(const struct stat *status) {
    struct stat here;
    return stat(".", &here) == 0 && here.st_dev == status->st_dev && here.st_ino == status->st_ino;
}

bsk_err bsk_sql_make_private(int directory_fd) {
    bsk_err err = BSK_OK;
    struct stat status;
    for (size_t i = 0; i < FILE_COUNT; i++)
        if (fstatat(directory_fd, files[i], &status, 0) == 0 && (status.st_mode & OTHERS) &&
            fchmodat(directory_fd, files[i], status.st_mode & S_IRWXU, 0) != 0)
            err = bsk_wrap(bsk_sql_failed_to("change the mode"), "%s", files[i]);
    /* With private files the directory shows only their names, so a failure here is no leak. */
    if (fstat(directory_fd, &status) == 0 && (status.st_mode & OTHERS) &&
        !(status.st_mode & S_ISVTX) && status.st_uid == geteuid() &&
        !is_working_directory(&status) && holds_only_a_store(directory_fd))
        (void)fchmod(directory_fd, status.st_mode & S_IRWXU);
    return err;
}

/* A read lock of the kind that flock does not see, and that ends with its holder. */
void bsk_sql_announce_copy(int directory_fd) {
    (void)fcntl(directory_fd, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
}

bool bsk_sql_is_being_copied(const bsk_sql_directory *directory) {
    struct flock rival = {.l_type = F_WRLCK};
    return fcntl(directory->fd, F_OFD_GETLK, &rival) == 0 && rival.l_type != F_UNLCK;
}

bsk_err bsk_sql_directory_open(bsk_sql_directory *directory, const char *path, const char *vfs,
                               const bsk_allocator *mem) {
    *directory = (bsk_sql_directory){
        .fd = -1, .mark_fd = -1, .had_wal = true, .place = {directory->database, vfs, mem}};
    bsk_err err = lock_directory(path, &directory->fd);
    if (err) return err;
    /* A full path outlives a chdir, and is never taken for a URI. */
    if (!realpath(path, directory->database)) return bsk_sql_failed_to("resolve the path");
    size_t length = strlen(directory->database);
    if (length + sizeof "/" BSK_SQL_DATABASE OPEN_BATCH_SUFFIX "-journal" >
        (size_t)sqlite3_vfs_find(vfs)->mxPathname)
        return bsk_fail(BSK_EINVAL, "the path is too long for SQLite");
    snprintf(directory->database + length, sizeof directory->database - length,
             "/" BSK_SQL_DATABASE);
    directory->had_wal = size_of(directory, BSK_SQL_WAL) >= 0;
    err = check_writable(directory);
    return err ? err : find_database(directory);
}

void bsk_sql_directory_close(bsk_sql_directory *directory) {
    /* SQLite makes a WAL even to look at a database that is then refused. */
    if (!directory->had_wal && size_of(directory, BSK_SQL_WAL) == 0)
        unlinkat(directory->fd, BSK_SQL_WAL, 0);
    if (directory->mark_fd >= 0) close(directory->mark_fd);
    if (directory->fd >= 0) close(directory->fd);
}

bsk_err bsk_sql_directory_sync(bsk_sql_directory *directory) {
    return fsync(directory->fd) == 0 ? BSK_OK : bsk_sql_failed_to("sync the directory");
}

static uint64_t sum_of_mark(const uint64_t *stored) {
    return bsk_sql_sum((bsk_bytes){stored, 2 * sizeof *stored}, 0);
}

bsk_sql_mark bsk_sql_read_mark(bsk_sql_directory *directory) {
    uint64_t stored[3];
    int fd = openat(directory->fd, BSK_SQL_MARK, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return (bsk_sql_mark){0};
    bool whole = read(fd, stored, sizeof stored) == sizeof stored;
    close(fd);
    if (!whole) return (bsk_sql_mark){0};
    uint64_t sum = sum_of_mark(stored);
    bsk_sql_swap(stored, 3);
    return sum == stored[2] ? (bsk_sql_mark){stored[0], stored[1]} : (bsk_sql_mark){0};
}

void bsk_sql_write_mark(bsk_sql_directory *directory, bsk_sql_mark mark) {
    if (directory->mark_fd < 0)
        directory->mark_fd =
            openat(directory->fd, BSK_SQL_MARK, O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    uint64_t stored[3] = {mark.commit_counter, mark.tail_id};
    bsk_sql_swap(stored, 2);
    stored[2] = sum_of_mark(stored);
    bsk_sql_swap(&stored[2], 1);
    (void)!pwrite(directory->mark_fd, stored, sizeof stored, 0);
}
