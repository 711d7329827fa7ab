/* busker token: a new bearer token, and the line that admits it. */
#include "program/token.h"
#include "cli/command.h"
#include "program/program.h"
#include "program/report.h"

#include <stdio.h>

static int run(char **operands) {
    (void)operands;
    token_text token;
    bsk_err err = token_generate(&token);
    if (err) return exit_status(err);
    bsk_curve_key hash = token_hash(bsk_text(token.text));
    printf("%s\ntoken = %s\n", token.text, token_hash_print(&hash).text);
    err = program_flush();
    if (!err) say("keep the first line secret, and put the second in an [access NAME] section");
    return exit_status(err);
}

const command token_command = {
    .name = "token",
    .summary = "make a token for the HTTP API and the console",
    .usage = "",
    .about = "Prints a new token, and then a line with its hash for an [access NAME] section of\n"
             "the broker's configuration. A request shows the token in the header\n"
             "`Authorization: Bearer TOKEN`, and has that section's rights and name.",
    .examples = "  busker token",
    .run = run,
};
