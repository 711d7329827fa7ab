/* busker: finds the command, reads its options and runs it. */
#include "cli/command.h"
#include "program/client.h"
#include "program/program.h"
#include "program/report.h"

#include <stdio.h>
#include <stdlib.h>

static const command *const commands[] = {
    &pub_command,
    &sub_command,
    &call_command,
    &work_command,
    &get_command,
    &scheduled_command,
    &cancel_command,
    &retain_command,
    &forward_command,
    &space_command,
    &entity_command,
    &view_command,
    &keygen_command,
    &token_command,
    &ls_command,
    &info_command,
    &pending_command,
    &actors_command,
    &nodes_command,
    &projections_command,
    &seek_command,
    &pause_command,
    &resume_command,
    &retry_command,
    &redrive_command,
    &trim_command,
    &rm_command,
    &projection_command,
    NULL,
};

static const option_group global_groups[] = {
    {"Options, before or after the command", client_options},
    {NULL, program_options},
    {0},
};

static bsk_err print_help(void) {
    puts("Usage: busker [OPTION...] COMMAND [ARGUMENT...]\n\n"
         "Sends and receives messages through a Busker broker. An address is topic:NAME,\n"
         "where every subscriber gets a message; queue:NAME, where one consumer does; or\n"
         "stream:NAME, which stores it for any number of readers and groups.");
    commands_print(commands);
    options_print(global_groups);
    puts("\nExamples:\n"
         "  busker sub 'topic:logs.>'\n"
         "  busker pub topic:logs.dpkg < /var/log/dpkg.log\n"
         "  busker work queue:shout -- tr a-z A-Z\n"
         "  busker call queue:shout hello\n"
         "  busker pub stream:orders '2 lamps'\n"
         "  busker sub stream:orders --group billing\n"
         "  busker space put house door colour=red\n"
         "  busker ls\n\n"
         "`busker COMMAND --help` says more. Exit status: 0 done, 1 failed, 2 wrong usage.");
    return program_flush();
}

/* Reads the options up to the next word, which names a member of the family, or with NULL any
 * command. argv[0] is the word before. */
static int dispatch(const command *family, int argc, char **argv);

static int choose(const command *family, const text_list *words) {
    char parent[32];
    snprintf(parent, sizeof parent, "busker%s%s", family ? " " : "", family ? family->name : "");
    if (!words->count) {
        if (program.help)
            return exit_status(family ? command_print_help(family, global_groups) : print_help());
        if (program.version) return exit_status(program_print_version());
        return exit_status(bsk_fail(BSK_EINVAL, "missing COMMAND; see %s --help", parent));
    }
    const command *chosen = command_find(family ? family->family : commands, words->items[0]);
    if (!chosen)
        return exit_status(
            bsk_fail(BSK_EINVAL, "unknown command '%s'; see %s --help", words->items[0], parent));
    return chosen->family ? dispatch(chosen, (int)words->count, words->items)
                          : command_run(chosen, global_groups, (int)words->count, words->items);
}

static int dispatch(const command *family, int argc, char **argv) {
    text_list words = {0};
    bsk_err err = options_parse(argc, argv, global_groups, OPTIONS_FIRST, &words);
    int status = err ? exit_status(err) : choose(family, &words);
    free(words.items);
    return status;
}

int main(int argc, char **argv) {
    program_begin("busker");
    return dispatch(NULL, argc, argv);
}
