#include "support/vfs.h"

#include "support/check.h"
#include "support/folder.h"
#include "support/platter.h"
#include <fcntl.h>
#include <pthread.h>
#include <sqlite3.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum { MOST_FILES = 16, PATIENCE_SECONDS = 60 };

/* Known by its inode, which outlasts a rename. Closing the platter's descriptor would drop SQLite's
 * lock, so that waits for the last handle. */
typedef struct {
    ino_t inode; /* 0 for a free slot */
    int handles;
    platter platter;
} known_file;

struct test_disk {
    sqlite3_vfs vfs, *real;
    char name[40];
    test_folder folder;

    pthread_mutex_t lock; /* for the rest, and held through each call */
    pthread_cond_t changed;
    dice luck;
    known_file files[MOST_FILES];
    long counts[DISK_ANY];
    disk_fault fault;
    disk_calls fault_calls, held_calls;
    long calls_to_fault;
    bool faulted, down, unpowered;
    int held, sync_delay_us;
    int64_t room;
};

typedef struct {
    sqlite3_file base;
    test_disk *disk;
    known_file *known;
    sqlite3_file real[];
} handle;

#define REAL(file) (((handle *)(file))->real)
#define PASS_ON(file, method, ...) (REAL(file)->pMethods->method(REAL(file), __VA_ARGS__))
#define LOCKED(disk, statements)             \
    do {                                     \
        pthread_mutex_lock(&(disk)->lock);   \
        statements;                          \
        pthread_mutex_unlock(&(disk)->lock); \
    } while (0)

typedef enum { WORKS, BREAKS, IS_DOWN } fate;

/* Begins a call, and takes the lock. */
static fate enter(test_disk *disk, disk_calls call) {
    pthread_mutex_lock(&disk->lock);
    if (disk->held_calls & call) {
        disk->held++;
        pthread_cond_broadcast(&disk->changed);
        while (disk->held_calls & call) pthread_cond_wait(&disk->changed, &disk->lock);
        disk->held--;
    }
    if (disk->down) return IS_DOWN;
    disk->counts[call]++;
    if (!(disk->fault_calls & call) || --disk->calls_to_fault != 0) return WORKS;
    disk->faulted = true;
    disk->down = disk->fault != DISK_ERROR;
    disk->unpowered = disk->fault == DISK_POWER_CUT;
    return BREAKS;
}

static int leave(test_disk *disk, int code) {
    pthread_mutex_unlock(&disk->lock);
    return code;
}

static int file_size(sqlite3_file *file, sqlite3_int64 *size) {
    return PASS_ON(file, xFileSize, size);
}

static int64_t size_of(sqlite3_file *file) {
    sqlite3_int64 size = 0;
    file_size(file, &size);
    return size;
}

static int file_read(sqlite3_file *file, void *data, int size, sqlite3_int64 at) {
    test_disk *disk = ((handle *)file)->disk;
    bool works = enter(disk, DISK_READ) == WORKS;
    return leave(disk, works ? PASS_ON(file, xRead, data, size, at) : SQLITE_IOERR_READ);
}

static int file_write(sqlite3_file *file, const void *data, int size, sqlite3_int64 at) {
    handle *h = (handle *)file;
    test_disk *disk = h->disk;
    fate outcome = enter(disk, DISK_WRITE);
    if (outcome == IS_DOWN) return leave(disk, SQLITE_IOERR_WRITE);
    int64_t before = size_of(file), fits = before + disk->room - at;
    int code = outcome == BREAKS ? SQLITE_IOERR_WRITE : size > fits ? SQLITE_FULL : SQLITE_OK;
    if (outcome == BREAKS) size = (int)dice_roll(&disk->luck, 3) * size / 2;
    if (size > fits) size = (int)fits;
    if (size <= 0) return leave(disk, code);
    int real_code = PASS_ON(file, xWrite, data, size, at);
    platter_write(&h->known->platter, (size_t)at, (bsk_bytes){data, (size_t)size});
    if (at + size > before) disk->room -= at + size - before;
    return leave(disk, code ? code : real_code);
}

static int resize(sqlite3_file *file, sqlite3_int64 size) {
    handle *h = (handle *)file;
    test_disk *disk = h->disk;
    if (enter(disk, DISK_WRITE) != WORKS) return leave(disk, SQLITE_IOERR_TRUNCATE);
    int64_t growth = size - size_of(file);
    if (growth > disk->room) return leave(disk, SQLITE_FULL);
    disk->room -= growth;
    platter_resize(&h->known->platter, (size_t)size);
    return leave(disk, PASS_ON(file, xTruncate, size));
}

static int file_sync(sqlite3_file *file, int flags) {
    (void)flags;
    handle *h = (handle *)file;
    test_disk *disk = h->disk;
    int delay_us;
    LOCKED(disk, delay_us = disk->sync_delay_us);
    if (delay_us) usleep((useconds_t)delay_us);
    fate outcome = enter(disk, DISK_SYNC);
    if (outcome == WORKS) platter_sync(&h->known->platter);
    else if (!disk->down) platter_fail_sync(&h->known->platter, &disk->luck);
    return leave(disk, outcome == WORKS ? SQLITE_OK : SQLITE_IOERR_FSYNC);
}

static int file_control(sqlite3_file *file, int operation, void *argument) {
    if (operation == SQLITE_FCNTL_CHUNK_SIZE) return SQLITE_OK;
    if (operation != SQLITE_FCNTL_SIZE_HINT)
        return PASS_ON(file, xFileControl, operation, argument);
    sqlite3_int64 size = *(sqlite3_int64 *)argument;
    int code = size > size_of(file) ? resize(file, size) : SQLITE_OK;
    return code ? SQLITE_IOERR_WRITE : SQLITE_OK; /* the real one hides the cause too */
}

static void forget(known_file *known) {
    platter_close(&known->platter);
    known->inode = 0;
}

static int file_close(sqlite3_file *file) {
    handle *h = (handle *)file;
    pthread_mutex_lock(&h->disk->lock);
    int code = h->real->pMethods->xClose(h->real);
    /* So that a test may edit a closed store's files. */
    if (--h->known->handles == 0 && platter_is_current(&h->known->platter)) forget(h->known);
    return leave(h->disk, code);
}

static int file_lock(sqlite3_file *file, int level) {
    return PASS_ON(file, xLock, level);
}

static int file_unlock(sqlite3_file *file, int level) {
    return PASS_ON(file, xUnlock, level);
}

static int file_is_reserved(sqlite3_file *file, int *out) {
    return PASS_ON(file, xCheckReservedLock, out);
}

static int file_sector_size(sqlite3_file *file) {
    return REAL(file)->pMethods->xSectorSize(REAL(file));
}

static int file_traits(sqlite3_file *file) {
    return REAL(file)->pMethods->xDeviceCharacteristics(REAL(file));
}

static int index_map(sqlite3_file *file, int page, int size, int extend, void volatile **out) {
    return PASS_ON(file, xShmMap, page, size, extend, out);
}

static int index_lock(sqlite3_file *file, int first, int count, int flags) {
    return PASS_ON(file, xShmLock, first, count, flags);
}

static void index_barrier(sqlite3_file *file) {
    REAL(file)->pMethods->xShmBarrier(REAL(file));
}

static int index_unmap(sqlite3_file *file, int delete) {
    return PASS_ON(file, xShmUnmap, delete);
}

static const sqlite3_io_methods methods = {
    .iVersion = 2,
    .xClose = file_close,
    .xRead = file_read,
    .xWrite = file_write,
    .xTruncate = resize,
    .xSync = file_sync,
    .xFileSize = file_size,
    .xLock = file_lock,
    .xUnlock = file_unlock,
    .xCheckReservedLock = file_is_reserved,
    .xFileControl = file_control,
    .xSectorSize = file_sector_size,
    .xDeviceCharacteristics = file_traits,
    .xShmMap = index_map,
    .xShmLock = index_lock,
    .xShmBarrier = index_barrier,
    .xShmUnmap = index_unmap,
};

static known_file *find_inode(test_disk *disk, ino_t inode) {
    for (known_file *known = disk->files; known < disk->files + MOST_FILES; known++)
        if (known->inode == inode) return known;
    return NULL;
}

static known_file *know(test_disk *disk, const char *path) {
    struct stat status;
    if (stat(path, &status) != 0) abort();
    known_file *known = find_inode(disk, status.st_ino);
    if (known) return known;
    known = find_inode(disk, 0);
    if (!known) abort();
    *known = (known_file){status.st_ino, 0, platter_open(open(path, O_RDWR | O_CLOEXEC))};
    return known;
}

static int open_file(sqlite3_vfs *vfs, const char *path, sqlite3_file *file, int flags, int *got) {
    test_disk *disk = (test_disk *)vfs;
    handle *h = (handle *)file;
    *h = (handle){.disk = disk};
    if (enter(disk, DISK_OPEN) != WORKS || !path) return leave(disk, SQLITE_IOERR);
    int code = disk->real->xOpen(disk->real, path, h->real, flags, got);
    if (code) return leave(disk, code);
    h->known = know(disk, path);
    h->known->handles++;
    h->base.pMethods = &methods;
    return leave(disk, SQLITE_OK);
}

test_disk *disk_new(uint64_t seed) {
    test_disk *disk = malloc(sizeof *disk);
    sqlite3_vfs *real = sqlite3_vfs_find("unix-excl");
    if (!disk || !real) fail_at(HERE, "cannot make a disk");
    *disk = (test_disk){
        .vfs = *real, .real = real, .folder = folder_make(), .luck = {seed}, .room = DISK_ENDLESS};
    snprintf(disk->name, sizeof disk->name, "test-%p", (void *)disk);
    disk->vfs.zName = disk->name;
    disk->vfs.szOsFile += (int)sizeof(handle);
    disk->vfs.xOpen = open_file;
    pthread_mutex_init(&disk->lock, NULL);
    pthread_cond_init(&disk->changed, NULL);
    assert_int_equal(sqlite3_vfs_register(&disk->vfs, 0), SQLITE_OK);
    return disk;
}

void disk_free(test_disk *disk) {
    if (!disk) return;
    sqlite3_vfs_unregister(&disk->vfs);
    for (int i = 0; i < MOST_FILES; i++)
        if (disk->files[i].inode) forget(&disk->files[i]);
    folder_remove(&disk->folder);
    pthread_cond_destroy(&disk->changed);
    pthread_mutex_destroy(&disk->lock);
    free(disk);
}

const char *disk_folder(const test_disk *disk) {
    return disk->folder.path;
}

bsk_err disk_open_store(test_disk *disk, const bsk_sqlite_options *options, bsk_store **out) {
    bsk_sqlite_options chosen = options ? *options : (bsk_sqlite_options){.size = sizeof chosen};
    chosen.vfs = disk->name;
    if (!chosen.min_free_bytes) chosen.min_free_bytes = 1;
    return bsk_sqlite_open(disk->folder.path, &chosen, out);
}

void disk_fault_at(test_disk *disk, disk_fault fault, disk_calls calls, long nth) {
    pthread_mutex_lock(&disk->lock);
    disk->fault = fault;
    disk->fault_calls = calls;
    disk->calls_to_fault = nth;
    disk->faulted = false;
    pthread_mutex_unlock(&disk->lock);
}

bool disk_faulted(test_disk *disk) {
    bool faulted;
    LOCKED(disk, faulted = disk->faulted);
    return faulted;
}

void disk_cut_power(test_disk *disk) {
    LOCKED(disk, disk->down = disk->unpowered = true);
}

void disk_reboot(test_disk *disk) {
    bool in_use = false;
    pthread_mutex_lock(&disk->lock);
    for (known_file *known = disk->files; known < disk->files + MOST_FILES; known++) {
        in_use |= known->handles > 0;
        if (!known->inode || known->handles || !disk->unpowered) continue;
        platter_lose_power(&known->platter, &disk->luck);
        forget(known);
    }
    disk->down = disk->unpowered = false;
    disk->calls_to_fault = 0;
    pthread_mutex_unlock(&disk->lock);
    if (in_use) fail_at(HERE, "close the store before a reboot");
}

long disk_count(test_disk *disk, disk_calls calls) {
    long count = 0;
    for (unsigned call = 1; call < DISK_ANY; call *= 2)
        if (calls & call) LOCKED(disk, count += disk->counts[call]);
    return count;
}

int64_t disk_size(const test_disk *disk, const char *name) {
    char path[sizeof disk->folder.path + 32];
    struct stat status;
    snprintf(path, sizeof path, "%s/%s", disk->folder.path, name);
    return stat(path, &status) == 0 ? status.st_size : 0;
}

bsk_bytes disk_content(const test_disk *disk, const char *name) {
    static uint8_t content[32 << 20];
    char path[sizeof disk->folder.path + 32];
    snprintf(path, sizeof path, "%s/%s", disk->folder.path, name);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return (bsk_bytes){content, 0};
    ssize_t size = read(fd, content, sizeof content);
    assert_in_range(size, 0, sizeof content - 1);
    close(fd);
    return (bsk_bytes){content, (size_t)size};
}

bool disk_holds(const test_disk *disk, bsk_bytes bytes) {
    for (int wal = 0; wal < 2; wal++) {
        bsk_bytes all = disk_content(disk, wal ? "store.db-wal" : "store.db");
        if (memmem(all.data, all.size, bytes.data, bytes.size)) return true;
    }
    return false;
}

int64_t disk_sql(const test_disk *disk, const char *statements) {
    char path[sizeof disk->folder.path + 32];
    snprintf(path, sizeof path, "%s/store.db", disk->folder.path);
    sqlite3 *db;
    int64_t last = 0;
    assert_int_equal(sqlite3_open(path, &db), SQLITE_OK);
    for (sqlite3_stmt *each; *statements; sqlite3_finalize(each)) {
        assert_int_equal(sqlite3_prepare_v2(db, statements, -1, &each, &statements), SQLITE_OK);
        int code;
        while ((code = sqlite3_step(each)) == SQLITE_ROW) last = sqlite3_column_int64(each, 0);
        assert_int_equal(code, SQLITE_DONE);
    }
    sqlite3_close(db);
    return last;
}

void disk_pause(int tries, const char *condition) {
    if (tries > PATIENCE_SECONDS * 1000) fail_at(HERE, "never came true: %s", condition);
    usleep(1000);
}

void disk_set_room(test_disk *disk, int64_t bytes) {
    LOCKED(disk, disk->room = bytes);
}

void disk_set_sync_delay(test_disk *disk, int microseconds) {
    LOCKED(disk, disk->sync_delay_us = microseconds);
}

void disk_hold(test_disk *disk, disk_calls calls) {
    LOCKED(disk, disk->held_calls = calls; pthread_cond_broadcast(&disk->changed));
}

void disk_await_held(test_disk *disk) {
    struct timespec deadline = {time(NULL) + PATIENCE_SECONDS, 0};
    int late = 0;
    pthread_mutex_lock(&disk->lock);
    while (!disk->held && !late)
        late = pthread_cond_timedwait(&disk->changed, &disk->lock, &deadline);
    pthread_mutex_unlock(&disk->lock);
    if (late) fail_at(HERE, "no call came to be held");
}
