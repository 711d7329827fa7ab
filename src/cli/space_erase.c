/* busker space erase, and busker space trim. */
#include "cli/consent.h"
#include "cli/entity_terms.h"
#include "cli/space.h"
#include "program/program.h"

#include <inttypes.h>
#include <stdio.h>

static const char *before;

static const option trim_options[] = {
    {"before", "VERSION|TIME", "the oldest state to keep", .text = &before},
    {0},
};

static bsk_err version_at(space_client *self, const char *space, const bsk_as_of *moment,
                          uint64_t *out) {
    const bsk_snapshot *snapshot;
    bsk_err err = bsk_read_space(self->spaces, space, moment, STORE_WAIT_MS, &snapshot);
    *out = err ? 0 : bsk_snapshot_version(snapshot);
    bsk_snapshot_unref(snapshot);
    return err;
}

static bsk_err explain(bsk_err err) {
    bool goes_on = err == BSK_EUNREACHABLE || err == BSK_ETIMEOUT || err == BSK_EUNKNOWN;
    return goes_on ? bsk_wrap(err, "it is not finished, so run this again") : err;
}

static bsk_err ask_to_erase(space_client *self, const char *space) {
    uint64_t version;
    bsk_err err = space_read_version(self, space, &version);
    if (err || !version) return err ? err : no_such_space(space);
    return consent_ask("erase '%s' and its %" PRIu64
                       " version%s, and its name could not be used again",
                       space, version, plural(version));
}

static bsk_err erase(space_client *self, const char *space) {
    bsk_err err = space_open(self);
    if (err || !consent_given()) return err ? err : ask_to_erase(self, space);
    err = bsk_space_erase(self->spaces, space, STORE_WAIT_MS);
    if (err) return explain(err);
    printf("erased '%s'\n", space);
    return program_flush();
}

static bsk_err trim(space_client *self, const char *space) {
    if (!before) return bsk_fail(BSK_EINVAL, "missing --before VERSION");
    bsk_as_of moment = {.size = sizeof moment};
    bsk_err err = parse_moment("--before", before, &moment);
    uint64_t version = moment.version;
    if (!err) err = space_open(self);
    if (!err && !(moment.has_version && consent_given()))
        err = version_at(self, space, &moment, &version);
    if (err) return err;
    if (!consent_given())
        return consent_ask("drop the history of '%s' before version %" PRIu64, space, version);
    err = bsk_space_trim(self->spaces, space, version, STORE_WAIT_MS);
    if (err) return explain(err);
    printf("dropped the history of '%s' before version %" PRIu64 "\n", space, version);
    return program_flush();
}

static int run_erase(char **operands) {
    space_client self = {0};
    return space_close(&self, erase(&self, operands[0]));
}

static int run_trim(char **operands) {
    space_client self = {0};
    return space_close(&self, trim(&self, operands[0]));
}

const command space_erase_command = {
    .name = "space erase",
    .summary = "erase a Space and its history for good",
    .usage = "SPACE --yes [OPTION...]",
    .about = "Removes every version of the Space from the store. Its name cannot be used\n"
             "again. Without --yes it only says what would go, and exits 1.",
    .examples = "  busker space erase customer-17 --yes",
    .options = consent_options,
    .needs = {"SPACE"},
    .max_operands = 1,
    .run = run_erase,
};

const command space_trim_command = {
    .name = "space trim",
    .summary = "drop the history of a Space before a version",
    .usage = "SPACE --before VERSION|TIME --yes [OPTION...]",
    .about = "Keeps the Space as it was then, and every later edit. Earlier versions can no\n"
             "longer be read. Without --yes it only says what would go, and exits 1.",
    .examples = "  busker space trim house --before 1000 --yes\n"
                "  busker space trim house --before 2024-06-01T00:00:00Z --yes",
    .options = trim_options,
    .shared_options = consent_options,
    .needs = {"SPACE"},
    .max_operands = 1,
    .run = run_trim,
};
