/* The commands of `busker`. To add one, define it in a file of its own and list it in main.c. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "program/command.h"

extern const command pub_command;
extern const command sub_command;
extern const command call_command;
extern const command work_command;
extern const command retain_command;
extern const command forward_command;
extern const command space_command;
extern const command keygen_command;

#endif
