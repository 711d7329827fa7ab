/* The commands of a service that look after a store, and serve nothing. */
#ifndef SERVICE_STORE_COMMANDS_H
#define SERVICE_STORE_COMMANDS_H

#include "program/command.h"

extern const command backup_command;
extern const command restore_command;
extern const command verify_command;
extern const command copy_store_command;

#endif
