/* busker keygen: a new CURVE key in a pair of files. */
#include "cli/command.h"
#include "program/keyfile.h"
#include "program/report.h"

static int run(char **operands) {
    const char *path = operands[0];
    bsk_keypair pair;
    bsk_err err = bsk_keypair_generate(&pair);
    if (!err) err = keyfile_create(path, &pair);
    if (!err) say("wrote %s, to share, and %s" BSK_SECRET_SUFFIX ", to keep", path, path);
    return exit_status(err);
}

const command keygen_command = {
    .name = "keygen",
    .summary = "make a key for encrypted links",
    .usage = "FILE",
    .about = "Writes a new key as a pair of ZeroMQ certificates: FILE, which is public, and\n"
             "FILE_secret, which only its owner can read. It never replaces a file.",
    .examples = "  busker keygen broker\n"
                "  busker keygen alice\n"
                "  buskerd --key broker --allow alice &\n"
                "  busker --identity alice --server-key broker pub topic:news hello",
    .needs = {"FILE"},
    .max_operands = 1,
    .run = run,
};
