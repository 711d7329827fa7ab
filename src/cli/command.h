/* The commands of `busker`. To add one, define it in a file of its own and list it in main.c. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "program/options.h"

typedef struct command {
    const char *name;
    const char *summary; /* for the list of commands */
    const char *usage;   /* what follows the name */
    const char *about;
    const char *examples;
    const option *options;        /* may be NULL */
    const option *shared_options; /* may be NULL */
    const char *needs[4];         /* the names of the operands that it cannot do without */
    size_t max_operands;
    /* Returns the exit status, having said why if it is not 0. The operands end in NULL. */
    int (*run)(char **operands);
    /* In place of `run`: commands named by a second word, such as "space put". Ends in NULL. */
    const struct command *const *family;
} command;

extern const command pub_command;
extern const command sub_command;
extern const command call_command;
extern const command work_command;
extern const command retain_command;
extern const command space_command;
extern const command keygen_command;

#endif
