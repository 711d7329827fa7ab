/* A program's commands, described by tables from which they are both run and explained. */
#ifndef PROGRAM_COMMAND_H
#define PROGRAM_COMMAND_H

#include "program/options.h"

typedef struct command {
    const char *name;
    const char *summary; /* for the list of commands */
    const char *usage;   /* what follows the name */
    const char *about;   /* this and the examples go through program_print */
    const char *examples;
    const option *options;        /* may be NULL */
    const option *shared_options; /* may be NULL */
    const char *needs[5];         /* the names of the operands that it cannot do without */
    size_t max_operands;
    /* It only prints a listing, so SIGPIPE may end it, quietly, as in `busker actors | head`. */
    bool only_lists;
    /* Returns the exit status, having said why if it is not 0. The operands end in NULL. */
    int (*run)(char **operands);
    /* In place of `run`: commands named by a second word, such as "space put". Ends in NULL. */
    const struct command *const *family;
} command;

/* A list ends in NULL. A command is found by the last word of its name. */
const command *command_find(const command *const *list, const char *word);
void commands_print(const command *const *list);

bsk_err command_print_help(const command *chosen, const option_group *groups);

/* Reads its options, and those of at most two global groups, runs it, and gives the exit status.
 * argv[0] is its name. Its own options come first, so they hide global ones of the same name. */
int command_run(const command *chosen, const option_group *global_groups, int argc, char **argv);

#endif
