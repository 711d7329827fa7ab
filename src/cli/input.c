#include "cli/input.h"

#include "program/report.h"
#include "program/units.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <sys/stat.h>
#include <unistd.h>

enum { READ_BYTES = 256 * 1024 };

bsk_err input_open(input *self, const char *path, bool whole) {
    bool standard = strcmp(path, "-") == 0;
    *self = (input){.name = standard ? "standard input" : path, .whole = whole};
    self->fd = standard ? STDIN_FILENO : open(path, O_RDONLY | O_CLOEXEC);
    struct stat info;
    if (self->fd < 0 || fstat(self->fd, &info) != 0)
        return fail_errno("cannot read %s", self->name);
    if (S_ISREG(info.st_mode)) self->total_bytes = (uint64_t)info.st_size;
    return bsk_buffer_reserve(&self->held, NULL, READ_BYTES) ? BSK_OK : bsk_no_memory();
}

void input_close(input *self) {
    if (self->fd > STDIN_FILENO) close(self->fd);
    bsk_buffer_free(&self->held, NULL);
}

bsk_err input_read(input *self) {
    bsk_buffer *held = &self->held;
    if (self->start) {
        held->size -= self->start;
        memmove(held->data, held->data + self->start, held->size);
        self->start = 0;
    }
    uint8_t *room = bsk_buffer_reserve(held, NULL, READ_BYTES);
    if (!room) return bsk_no_memory();
    ssize_t got = read(self->fd, room, READ_BYTES);
    if (got < 0 && (errno == EINTR || errno == EAGAIN)) return BSK_OK;
    if (got < 0) return fail_errno("cannot read %s", self->name);
    held->size += (size_t)got;
    self->ended = got == 0;
    return BSK_OK;
}

static bsk_err too_big(const input *self) {
    quantity_text limit = print_size(self->limit);
    if (self->whole)
        return bsk_fail(BSK_ETOOBIG, "%s is too large: the limit is %s", self->name, limit.text);
    return bsk_fail(BSK_ETOOBIG, "line %" PRIu64 " of %s is too large: the limit is %s",
                    self->records + 1, self->name, limit.text);
}

bsk_err input_next(input *self, bsk_bytes *out) {
    const char *begin = (const char *)self->held.data + self->start;
    size_t left = self->held.size - self->start;
    const char *end =
        self->whole ? NULL : memchr(begin + self->scanned, '\n', left - self->scanned);
    size_t size = end ? (size_t)(end - begin) : left;
    if (size > self->limit) return too_big(self);
    if (!end && !self->ended) {
        self->scanned = left;
        return BSK_ETIMEOUT;
    }
    /* An empty file is one empty record when taken whole, but has no lines. */
    if (self->whole ? self->records > 0 : left == 0) return BSK_ECLOSED;
    *out = (bsk_bytes){begin, size};
    size_t taken = end ? size + 1 : size;
    self->start += taken;
    self->taken_bytes += taken;
    self->scanned = 0;
    self->records++;
    return BSK_OK;
}
