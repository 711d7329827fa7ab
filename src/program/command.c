#include "program/command.h"

#include "program/program.h"
#include "program/report.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A name's last word. */
static const char *word_of(const command *named) {
    const char *gap = strrchr(named->name, ' ');
    return gap ? gap + 1 : named->name;
}

const command *command_find(const command *const *list, const char *word) {
    while (*list && strcmp(word_of(*list), word) != 0) list++;
    return *list;
}

void commands_print(const command *const *list) {
    puts("\nCommands:");
    for (; *list; list++) printf("  %-12s %s\n", word_of(*list), (*list)->summary);
}

bsk_err command_print_help(const command *chosen, const option_group *groups) {
    printf("Usage: %s %s %s\n\n", program.name, chosen->name, chosen->usage);
    program_print(chosen->about);
    if (chosen->family) commands_print(chosen->family);
    options_print(groups);
    puts("\nExamples:");
    program_print(chosen->examples);
    return program_flush();
}

static bsk_err check_operands(const command *chosen, const text_list *operands) {
    size_t needed = 0;
    while (chosen->needs[needed]) needed++;
    if (operands->count < needed)
        return bsk_fail(BSK_EINVAL, "missing %s; usage: %s %s %s", chosen->needs[operands->count],
                        program.name, chosen->name, chosen->usage);
    if (operands->count > chosen->max_operands)
        return bsk_fail(BSK_EINVAL, "unexpected argument '%s'; usage: %s %s %s",
                        operands->items[chosen->max_operands], program.name, chosen->name,
                        chosen->usage);
    return BSK_OK;
}

static int execute(const command *chosen, const option_group *groups, const text_list *operands) {
    if (program.help) return exit_status(command_print_help(chosen, groups));
    if (program.version) return exit_status(program_print_version());
    if (chosen->only_lists) signal(SIGPIPE, SIG_DFL);
    bsk_err err = check_operands(chosen, operands);
    return err ? exit_status(err) : chosen->run(operands->items);
}

int command_run(const command *chosen, const option_group *global_groups, int argc, char **argv) {
    option_group groups[5] = {0};
    size_t count = 0;
    if (chosen->options) groups[count++] = (option_group){"Options", chosen->options};
    if (chosen->shared_options) groups[count++] = (option_group){NULL, chosen->shared_options};
    for (const option_group *global = global_groups; global->table; global++)
        groups[count++] = *global;

    text_list operands = {0};
    bsk_err err = options_parse(argc, argv, groups, OPTIONS_ANYWHERE, &operands);
    int status = err ? exit_status(err) : execute(chosen, groups, &operands);
    options_free(groups);
    free(operands.items);
    return status;
}
