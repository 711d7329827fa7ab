/* busker space put, rm and revert. */
#include "cli/entity_terms.h"
#include "cli/space.h"
#include "program/program.h"
#include "program/report.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistr.h>

static struct {
    const char *base;
    const char *id;
    const char *to;
    bool create;
} settings;

#define ID_OPTION                                                                              \
    {                                                                                          \
        "id", "ID",                                                                            \
            "lets the command be run again after a doubt: an\nedit with this id is made once", \
            .text = &settings.id                                                               \
    }

static const option options[] = {
    {"base", "VERSION", "bounce if the Thing has changed since this version\nof the Space",
     .text = &settings.base},
    ID_OPTION,
    {0},
};

static const option put_options[] = {
    {"create", NULL, "fail if the Thing exists", .flag = &settings.create},
    {0},
};

static const option revert_options[] = {
    {"to", "VERSION|TIME", "the state to go back to", .text = &settings.to},
    {"base", "VERSION", "bounce unless the Space is still at this version", .text = &settings.base},
    ID_OPTION,
    {0},
};

static bsk_err report(bsk_err err, const command_terms *terms, const bsk_receipt *receipt) {
    if (err) return command_terms_explain(terms, err, "the edit may have been made");
    printf("%" PRIu64 "\n", receipt->version);
    return program_flush();
}

static bsk_err edit(space_client *self, const char *space, const bsk_space_change *changes,
                    size_t count) {
    command_terms terms;
    bsk_err err = command_terms_read(settings.id, settings.base, &terms);
    if (!err) err = space_open(self);
    if (err) return err;
    bsk_receipt receipt;
    err = bsk_space_edit(self->spaces, space, changes, count, &terms.options, STORE_WAIT_MS,
                         &receipt);
    return report(err, &terms, &receipt);
}

static bsk_err parse_property(const char *thing, const char *word, bsk_space_change *out) {
    const char *equals = strchr(word, '=');
    if (!equals || equals == word) return bsk_fail(BSK_EINVAL, "'%s' is not NAME=VALUE", word);
    bsk_bytes name = {word, (size_t)(equals - word)}, value = bsk_text(equals + 1);
    if (u8_check(value.data, value.size))
        return bsk_fail(BSK_EINVAL, "the value of '%.*s' is not UTF-8", (int)name.size, word);
    *out = (bsk_space_change){BSK_CHANGE_PUT, bsk_text(thing), name, value};
    return BSK_OK;
}

static int put(char **operands) {
    char **words = operands + 2;
    size_t count = 1;
    while (words[count]) count++;
    bsk_space_change *changes = calloc(count + 1, sizeof *changes);
    if (!changes) return exit_status(bsk_fail(BSK_ENOMEM, "out of memory"));
    size_t made = 0;
    if (settings.create) changes[made++] = bsk_space_change_create(operands[1]);
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < count; i++)
        err = parse_property(operands[1], words[i], &changes[made++]);
    space_client self = {0};
    if (!err) err = edit(&self, operands[0], changes, made);
    free(changes);
    return space_close(&self, err);
}

static int delete_thing(char **operands) {
    space_client self = {0};
    bsk_space_change change = bsk_space_change_delete(operands[1]);
    return space_close(&self, edit(&self, operands[0], &change, 1));
}

static bsk_err revert(space_client *self, const char *space) {
    if (!settings.to) return bsk_fail(BSK_EINVAL, "missing --to VERSION");
    command_terms terms;
    bsk_as_of moment = {.size = sizeof moment};
    const bsk_snapshot *old = NULL;
    bsk_err err = parse_moment("--to", settings.to, &moment);
    if (!err) err = command_terms_read(settings.id, settings.base, &terms);
    if (!err) err = space_open(self);
    if (!err) err = bsk_read_space(self->spaces, space, &moment, STORE_WAIT_MS, &old);
    if (err) return err;
    bsk_receipt receipt;
    err = bsk_space_revert(self->spaces, space, old, &terms.options, STORE_WAIT_MS, &receipt);
    bsk_snapshot_unref(old);
    return err || receipt.version ? report(err, &terms, &receipt) : no_such_space(space);
}

static int run_revert(char **operands) {
    space_client self = {0};
    return space_close(&self, revert(&self, operands[0]));
}

const command space_put_command = {
    .name = "space put",
    .summary = "set properties of a Thing",
    .usage = "SPACE THING NAME=VALUE... [OPTION...]",
    .about = "Merges the properties into the Thing, which is made if need be, and prints the\n"
             "Space's new version once that is on disk. The first is 1. A bounce exits 1.",
    .examples = "  busker space put house door colour=red locked=yes\n"
                "  busker space put house door colour=blue --base 1\n"
                "  busker space put seats 12a holder=ann --create",
    .options = put_options,
    .shared_options = options,
    .needs = {"SPACE", "THING", "NAME=VALUE"},
    .max_operands = SIZE_MAX,
    .run = put,
};

const command space_rm_command = {
    .name = "space rm",
    .summary = "delete a Thing",
    .usage = "SPACE THING [OPTION...]",
    .about = "Deletes the Thing, and prints the Space's new version once that is on disk.\n"
             "Past versions keep it. A bounce, or an absent Thing, exits 1.",
    .examples = "  busker space rm house door\n"
                "  busker space rm house door --base 2",
    .options = options,
    .needs = {"SPACE", "THING"},
    .max_operands = 2,
    .run = delete_thing,
};

const command space_revert_command = {
    .name = "space revert",
    .summary = "make an old state of a Space the newest",
    .usage = "SPACE --to VERSION|TIME [OPTION...]",
    .about = "Makes the Space hold what it held then, by one edit of whatever differs, and\n"
             "prints its version once that is on disk. The versions between stay in the\n"
             "history. If nothing differs, there is no new version.",
    .examples = "  busker space revert house --to 1\n"
                "  busker space revert house --to 2024-06-01T12:00:00Z --base 7",
    .options = revert_options,
    .needs = {"SPACE"},
    .max_operands = 1,
    .run = run_revert,
};
