/* What the commands for entities and for Spaces read and report alike. */
#ifndef CLI_ENTITY_TERMS_H
#define CLI_ENTITY_TERMS_H

#include <busker/app.h>
#include <jansson.h>

/* Reads VERSION|TIME, the value of that flag. */
bsk_err parse_moment(const char *flag, const char *text, bsk_as_of *out);

/* `options` may point into `drawn_id`, so it must not be copied. */
typedef struct {
    bsk_command_options options;
    char drawn_id[33];
} command_terms;

/* From --id and --base, which may be NULL. With no id it draws one, so that the command can be sent
 * again if its host restarts. */
bsk_err command_terms_read(const char *id, const char *base, command_terms *out);

/* Passes the result on. If that leaves a doubt, the detail is `doubt` and how to settle it. */
bsk_err command_terms_explain(const command_terms *terms, bsk_err err, const char *doubt);

/* Reads a page of somebody's history. */
typedef bsk_err history_reader(void *user, const bsk_history_options *options, bsk_history **out);

/* Prints the events after a version. It stops at the version that the first page had, so that a
 * busy entity's log still ends, and sets `end` to that: 0 if there never was an event. */
bsk_err print_history(history_reader *read, void *user, uint64_t after,
                      json_t *(*to_json)(const bsk_event *event), uint64_t *end);

#endif
