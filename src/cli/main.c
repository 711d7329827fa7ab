/* busker: finds the command, reads its options and runs it. */
#include "cli/command.h"
#include "program/client.h"
#include "program/program.h"
#include "program/report.h"

#include <stdio.h>
#include <stdlib.h>

static const command *const commands[] = {
    &pub_command,    &sub_command,   &call_command,   &work_command,
    &retain_command, &space_command, &keygen_command, NULL,
};

static const option_group global_groups[] = {
    {"Options, before or after the command", client_options},
    {NULL, program_options},
    {0},
};

/* A name's last word. */
static const char *word_of(const command *named) {
    const char *gap = strrchr(named->name, ' ');
    return gap ? gap + 1 : named->name;
}

static const command *find_command(const command *const *list, const char *word) {
    while (*list && strcmp(word_of(*list), word) != 0) list++;
    return *list;
}

static void print_commands(const command *const *list) {
    puts("\nCommands:");
    for (; *list; list++) printf("  %-8s %s\n", word_of(*list), (*list)->summary);
}

static bsk_err print_help(void) {
    puts("Usage: busker [OPTION...] COMMAND [ARGUMENT...]\n\n"
         "Sends and receives messages through a Busker broker. An address is topic:NAME,\n"
         "where every subscriber gets a message; queue:NAME, where one consumer does; or\n"
         "stream:NAME, which stores it for any number of readers and groups.");
    print_commands(commands);
    options_print(global_groups);
    puts("\nExamples:\n"
         "  busker sub 'topic:logs.>'\n"
         "  busker pub topic:logs.dpkg < /var/log/dpkg.log\n"
         "  busker work queue:shout -- tr a-z A-Z\n"
         "  busker call queue:shout hello\n"
         "  busker pub stream:orders '2 lamps'\n"
         "  busker sub stream:orders --group billing\n"
         "  busker space put house door colour=red\n\n"
         "`busker COMMAND --help` says more. Exit status: 0 done, 1 failed, 2 wrong usage.");
    return program_flush();
}

static bsk_err print_command_help(const command *chosen, const option_group *groups) {
    printf("Usage: busker %s %s\n\n%s\n", chosen->name, chosen->usage, chosen->about);
    if (chosen->family) print_commands(chosen->family);
    options_print(groups);
    printf("\nExamples:\n%s\n", chosen->examples);
    return program_flush();
}

static bsk_err check_operands(const command *chosen, const text_list *operands) {
    size_t needed = 0;
    while (chosen->needs[needed]) needed++;
    if (operands->count < needed)
        return bsk_fail(BSK_EINVAL, "missing %s; usage: busker %s %s",
                        chosen->needs[operands->count], chosen->name, chosen->usage);
    if (operands->count > chosen->max_operands)
        return bsk_fail(BSK_EINVAL, "unexpected argument '%s'; usage: busker %s %s",
                        operands->items[chosen->max_operands], chosen->name, chosen->usage);
    return BSK_OK;
}

static int obey(const command *chosen, const option_group *groups, const text_list *operands) {
    if (program.help) return exit_status(print_command_help(chosen, groups));
    if (program.version) return exit_status(program_print_version());
    bsk_err err = check_operands(chosen, operands);
    return err ? exit_status(err) : chosen->run(operands->items);
}

/* The command's options come first, so its --key hides the global one. */
static int run_command(const command *chosen, const text_list *words) {
    option_group groups[5] = {0};
    size_t count = 0;
    if (chosen->options) groups[count++] = (option_group){"Options", chosen->options};
    if (chosen->shared_options) groups[count++] = (option_group){NULL, chosen->shared_options};
    for (const option_group *global = global_groups; global->table; global++)
        groups[count++] = *global;

    text_list operands = {0};
    bsk_err err =
        options_parse((int)words->count, words->items, groups, OPTIONS_ANYWHERE, &operands);
    int status = err ? exit_status(err) : obey(chosen, groups, &operands);
    options_free(groups);
    free(operands.items);
    return status;
}

/* Reads the options up to the next word, which names a member of the family, or with NULL any
 * command. argv[0] is the word before. */
static int dispatch(const command *family, int argc, char **argv);

static int choose(const command *family, const text_list *words) {
    char parent[32];
    snprintf(parent, sizeof parent, "busker%s%s", family ? " " : "", family ? family->name : "");
    if (!words->count) {
        if (program.help)
            return exit_status(family ? print_command_help(family, global_groups) : print_help());
        if (program.version) return exit_status(program_print_version());
        return exit_status(bsk_fail(BSK_EINVAL, "missing COMMAND; see %s --help", parent));
    }
    const command *chosen = find_command(family ? family->family : commands, words->items[0]);
    if (!chosen)
        return exit_status(
            bsk_fail(BSK_EINVAL, "unknown command '%s'; see %s --help", words->items[0], parent));
    return chosen->family ? dispatch(chosen, (int)words->count, words->items)
                          : run_command(chosen, words);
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
