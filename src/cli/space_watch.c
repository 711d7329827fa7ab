/* busker space watch: prints a proxy's snapshots. */
#include "cli/output.h"
#include "cli/space.h"
#include "program/report.h"
#include "program/signals.h"

#include <unistd.h>

enum { PROXY_SLOT = SIGNALS_SLOT + 1, OUTPUT_SLOT, SLOT_COUNT };

static uint64_t count = UINT64_MAX;

static const option options[] = {
    {"count", "N", "exit after N lines", .count = &count},
    {0},
};

typedef struct {
    bsk_proxy *proxy;
    uint64_t printed, version;
    bool cut_off;
} watch;

static bsk_err report(watch *self) {
    bsk_err status = bsk_proxy_status(self->proxy);
    if (status == BSK_ENOTFOUND) return status; /* it was erased */
    if (status && !self->cut_off) complain("cut off from %s", bsk_detail());
    if (!status && self->cut_off) say("subscribed again");
    self->cut_off = status != BSK_OK;
    const bsk_snapshot *snapshot = bsk_proxy_snapshot(self->proxy);
    bsk_err err = BSK_OK;
    if (!self->printed || bsk_snapshot_version(snapshot) > self->version) {
        err = output_json(space_versioned_json(snapshot, "things", space_json(snapshot)));
        self->version = bsk_snapshot_version(snapshot);
        self->printed++;
    }
    bsk_snapshot_unref(snapshot);
    return err;
}

static bsk_err follow(watch *self) {
    struct pollfd fds[SLOT_COUNT] = {
        [PROXY_SLOT] = {.events = POLLIN},
        [OUTPUT_SLOT] = {.fd = STDOUT_FILENO}, /* reports only that its reader has gone */
    };
    bsk_err err = bsk_proxy_fd(self->proxy, &fds[PROXY_SLOT].fd);
    if (!err) err = signals_catch();
    if (!err) err = report(self);
    if (!err) say("subscribed");
    while (!err && self->printed < count && !stop_requests()) {
        signals_poll(fds, SLOT_COUNT, BSK_FOREVER);
        err = fds[OUTPUT_SLOT].revents ? output_check() : bsk_proxy_wait(self->proxy, 0);
        if (!err) err = report(self);
        else if (err == BSK_ETIMEOUT) err = BSK_OK;
    }
    return err;
}

static int run(char **operands) {
    space_client connection = {0};
    watch self = {0};
    bsk_err err = output_check();
    if (!err) err = space_open(&connection);
    if (!err)
        err = bsk_proxy_open(connection.spaces, operands[0], NULL, STORE_WAIT_MS, &self.proxy);
    if (!err) err = follow(&self);
    bsk_proxy_close(self.proxy);
    return space_close(&connection, err);
}

const command space_watch_command = {
    .name = "space watch",
    .summary = "print a Space whenever it changes",
    .usage = "SPACE [OPTION...]",
    .about = "Prints the whole Space as a JSON object with its version, time and things: at\n"
             "once, and whenever it has changed. Edits in quick succession may share a line.\n"
             "Says `subscribed` on standard error, and also when it is cut off and is back.\n"
             "Exits 1 if the Space is erased.",
    .examples = "  busker space watch house\n"
                "  busker space watch house --count 2 | tail -1    # waits for a change",
    .options = options,
    .needs = {"SPACE"},
    .max_operands = 1,
    .run = run,
};
