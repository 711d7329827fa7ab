/* src/cli is the `busker` program: a client of a broker, which uses only the public headers,
 * src/base and src/program. Commands run on the main thread. To add one, define it in a file of its
 * own, declare it here and list it in main.c. */
#ifndef CLI_COMMAND_H
#define CLI_COMMAND_H

#include "program/command.h"

extern const command pub_command;
extern const command sub_command;
extern const command call_command;
extern const command work_command;
extern const command get_command;
extern const command scheduled_command;
extern const command cancel_command;
extern const command retain_command;
extern const command forward_command;
extern const command space_command;
extern const command entity_command;
extern const command view_command;
extern const command keygen_command;
extern const command token_command;
extern const command ls_command;
extern const command info_command;
extern const command pending_command;
extern const command actors_command;
extern const command nodes_command;
extern const command projections_command;
extern const command seek_command;
extern const command pause_command;
extern const command resume_command;
extern const command retry_command;
extern const command redrive_command;
extern const command trim_command;
extern const command rm_command;
extern const command projection_command;
extern const command projection_dead_command;
extern const command projection_redrive_command;
extern const command projection_discard_command;

#endif
