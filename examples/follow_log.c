/* Follows a growing log file into a stream, a message for each line, until it is interrupted.
 *
 *     follow_log tcp://127.0.0.1:7460 /var/log/app.log stream:app
 *
 * Each line is stored together with the place where it ends, so after any crash the next run goes
 * on from exactly there. A line waits until it is whole; one of over 1 MiB goes in pieces. */
#include <busker/busker.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

enum { TAIL = 64, LONGEST_LINE = 1 << 20, POLL_MS = 50, TIMEOUT_MS = 60000 };

/* The bytes before the offset give away a file that was cut, even if it has grown again. */
typedef struct {
    uint64_t inode;
    uint64_t offset;
    char tail[TAIL];
} place;

typedef struct {
    const char *path;
    int fd;
    place at;
    char buffer[TAIL + LONGEST_LINE + 1];
} follower;

static size_t tail_size(const place *at) {
    return at->offset < TAIL ? at->offset : TAIL;
}

static bsk_err file_failure(const follower *log) {
    return bsk_fail(BSK_ESYSTEM, "%s: %s", log->path, strerror(errno));
}

static void start_over(follower *log, uint64_t inode, const char *why) {
    if (log->at.inode) fprintf(stderr, "follow_log: %s was %s\n", log->path, why);
    log->at = (place){.inode = inode};
}

static bsk_err open_file(follower *log) {
    struct stat file;
    if (log->fd >= 0) close(log->fd);
    log->fd = open(log->path, O_RDONLY | O_CLOEXEC);
    if (log->fd < 0 || fstat(log->fd, &file)) return file_failure(log);
    if (file.st_ino != log->at.inode) start_over(log, file.st_ino, "replaced");
    return BSK_OK;
}

static bsk_err on_open(void *user, bsk_bytes position) {
    follower *log = user;
    if (position.size == sizeof log->at) memcpy(&log->at, position.data, sizeof log->at);
    else if (position.size) return bsk_fail(BSK_EINVAL, "another program stored the position");
    return open_file(log);
}

/* Until the new file has something, its writer may still be adding to the old one. */
static bool has_successor(const follower *log) {
    struct stat file;
    return stat(log->path, &file) == 0 && file.st_ino != log->at.inode && file.st_size > 0;
}

/* The line is in the buffer, after its tail, and takes `length` bytes of the file. */
static bsk_err emit_line(follower *log, bsk_source *source, bsk_bytes line, size_t length) {
    place after = {.inode = log->at.inode, .offset = log->at.offset + length};
    memcpy(after.tail, (const char *)line.data + length - tail_size(&after), tail_size(&after));
    bsk_bytes position = {&after, sizeof after};
    bsk_err err = bsk_emit(source, line, BSK_OPTIONS(bsk_publish_options, .position = position));
    if (!err) log->at = after;
    return err;
}

static bsk_err on_next(void *user, bsk_source *source) {
    follower *log = user;
    bool retired = has_successor(log); /* before the read, which then misses nothing */
    size_t seen = tail_size(&log->at);
    ssize_t got =
        pread(log->fd, log->buffer, seen + LONGEST_LINE + 1, (off_t)(log->at.offset - seen));
    if (got < 0) return file_failure(log);
    if ((size_t)got < seen || memcmp(log->buffer, log->at.tail, seen) != 0) {
        start_over(log, log->at.inode, "truncated");
        return BSK_OK;
    }

    const char *start = log->buffer + seen, *line = start, *end = log->buffer + got;
    for (const char *lf; (lf = memchr(line, '\n', (size_t)(end - line))); line = lf + 1) {
        size_t size = (size_t)(lf - line);
        bsk_err err = emit_line(log, source, (bsk_bytes){line, size}, size + 1);
        if (err) return err; /* after BSK_EFULL, we are called again when there is room */
    }
    if (line > start) return BSK_OK;

    size_t rest = (size_t)(end - line);
    if (rest > LONGEST_LINE)
        return emit_line(log, source, (bsk_bytes){line, LONGEST_LINE}, LONGEST_LINE);
    if (!retired) return bsk_source_idle(source, POLL_MS, -1);
    return rest ? emit_line(log, source, (bsk_bytes){line, rest}, rest) : open_file(log);
}

static void on_close(void *user) {
    const follower *log = user;
    if (log->fd >= 0) close(log->fd);
}

static bsk_err follow(bsk_coordinator *sources, const char *path, const char *stream,
                      const sigset_t *interrupts) {
    static const bsk_source_type type = {sizeof type, .open = on_open, .next = on_next,
                                         .close = on_close};
    static follower log = {.fd = -1};
    log.path = path;
    /* The position is kept under the producer's name, so a stream takes one file. */
    bsk_producer_options *producer =
        BSK_OPTIONS(bsk_producer_options, .name = "follow_log", .unknown_after_ms = BSK_FOREVER);
    bsk_err err = bsk_source_add(sources, "log", stream, &type, &log,
                                 BSK_OPTIONS(bsk_source_options, .producer = producer));
    if (err) return err;
    const struct timespec a_while = {.tv_nsec = POLL_MS * 1000000L};
    while (bsk_source_wait(sources, "log", 0, NULL) == BSK_ETIMEOUT)
        if (sigtimedwait(interrupts, NULL, &a_while) > 0) break;
    return bsk_source_remove(sources, "log", TIMEOUT_MS, NULL);
}

int main(int argc, char **argv) {
    if (argc != 4) {
        fputs("usage: follow_log BROKER_URL FILE stream:NAME\n", stderr);
        return 2;
    }
    sigset_t interrupts;
    sigemptyset(&interrupts);
    sigaddset(&interrupts, SIGINT);
    sigaddset(&interrupts, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &interrupts, NULL);

    bsk_runtime *rt;
    bsk_net *net;
    bsk_bus *bus = NULL;
    bsk_coordinator *sources = NULL;
    bsk_err err = bsk_start(NULL, &rt);
    if (!err) err = bsk_net_start(rt, NULL, &net);
    if (!err) err = bsk_bus_connect(net, argv[1], 3000, &bus);
    if (!err) err = bsk_coordinator_open(bus, NULL, &sources);
    if (!err) err = follow(sources, argv[2], argv[3], &interrupts);
    if (err) fprintf(stderr, "follow_log: %s\n", bsk_detail());
    if (bsk_coordinator_close(sources, TIMEOUT_MS)) return 1;
    bsk_bus_close(bus);
    bsk_shutdown(rt, TIMEOUT_MS);
    return err != BSK_OK;
}
