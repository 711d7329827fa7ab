#include "cli/space.h"

#include "program/report.h"

bsk_err space_open(space_client *self) {
    bsk_err err = client_open(&self->broker);
    return err ? err : bsk_spaces_connect(self->broker.bus, &self->spaces);
}

int space_close(space_client *self, bsk_err err) {
    int status = exit_status(err);
    bsk_spaces_close(self->spaces);
    client_close(&self->broker);
    return status;
}

bsk_err space_read_version(space_client *self, const char *space, uint64_t *out) {
    const bsk_history_options past_the_end = {.size = sizeof past_the_end, .after = INT64_MAX};
    bsk_history *page;
    bsk_err err = bsk_read_space_history(self->spaces, space, &past_the_end, STORE_WAIT_MS, &page);
    *out = err ? 0 : page->version;
    bsk_release(page);
    return err;
}

bsk_err no_such_space(const char *space) {
    return bsk_fail(BSK_ENOTFOUND, "there is no Space '%s'", space);
}

static const command *const family[] = {
    &space_put_command,  &space_rm_command,    &space_revert_command,
    &space_get_command,  &space_log_command,   &space_watch_command,
    &space_trim_command, &space_erase_command, NULL,
};

const command space_command = {
    .name = "space",
    .summary = "edit, read or watch a Space, a small database with a history",
    .usage = "COMMAND SPACE [ARGUMENT...]",
    .about = "A Space holds Things, which have properties. Each edit makes a new version of\n"
             "it, and every past version can be read. `busker space COMMAND --help` says more.",
    .examples = "  busker space put house door colour=red locked=yes\n"
                "  busker space get house door colour\n"
                "  busker space rm house door --base 1\n"
                "  busker space get house --at 1\n"
                "  busker space revert house --to 1",
    .family = family,
};
