/* What the `busker space` commands share. */
#ifndef CLI_SPACE_H
#define CLI_SPACE_H

#include "cli/command.h"
#include "program/client.h"

#include <jansson.h>

extern const command space_put_command, space_rm_command, space_revert_command;
extern const command space_get_command, space_log_command, space_watch_command;
extern const command space_trim_command, space_erase_command;

typedef struct {
    client broker;
    bsk_spaces *spaces;
} space_client;

/* Call space_close afterwards, whatever the result. That takes a zeroed client too, and returns
 * the exit status for `err`. */
bsk_err space_open(space_client *self);
int space_close(space_client *self, bsk_err err);

/* Without transferring the Space, and whatever has been trimmed. */
bsk_err space_read_version(space_client *self, const char *space, uint64_t *out);

bsk_err no_such_space(const char *space);

/* These give NULL if there is no memory, and take over the values that they are given. */
json_t *space_json(const bsk_snapshot *snapshot);
json_t *space_thing_json(const bsk_thing *thing);
json_t *space_edit_json(const bsk_event *edit);

/* {"version": …, "time": …, FIELD: value} */
json_t *space_versioned_json(const bsk_snapshot *snapshot, const char *field, json_t *value);

#endif
