/* Every statistic that the programs show, with its name in JSON and as a Prometheus metric.
 * `busker --json`, the console's API and /metrics all come from the tables in stats.c.
 *
 * To add a figure, carry it from admin.proto to admin.h in bus/client/survey.c, give it one row in
 * stats.c, and list it in docs/operating/inspection.md and docs/operating/console.md. */
#ifndef PROGRAM_STATS_H
#define PROGRAM_STATS_H

#include <busker/admin.h>
#include <busker/app.h>

typedef enum {
    STATS_ABSENT, /* an empty text, a time of 0, or a figure that does not apply */
    STATS_TEXT,
    STATS_COUNT,
    STATS_FLAG,
    STATS_TIME, /* nanoseconds since 1970, in `count` */
    STATS_RATE,
} stats_type;

typedef struct {
    stats_type type;
    union {
        const char *text;
        uint64_t count;
        double rate;
    };
} stats_value;

typedef struct {
    const char *json; /* NULL if it is only a metric */
    stats_value value;
    const char *metric, *help; /* NULL if it is only in JSON */
    const char *json_parent;   /* the nested object that holds it, if any */
} stats_field;

/* `visit` borrows each field that has a value. */
typedef struct {
    void (*visit)(void *user, const stats_field *field);
    void *user;
} stats_visitor;

void stats_of_channel(const bsk_channel_info *channel, stats_visitor to);
void stats_of_group(const bsk_group_info *group, stats_visitor to);
void stats_of_pending(const bsk_pending_info *message, stats_visitor to);
void stats_of_client(const bsk_client_info *client, stats_visitor to);
void stats_of_node(const bsk_node_info *node, stats_visitor to);
void stats_of_actor(const bsk_actor_info *actor, stats_visitor to);
void stats_of_dead_letter(const bsk_dead_letter *dead, stats_visitor to);
void stats_of_store(const bsk_store_usage *usage, stats_visitor to);
void stats_of_projection(const bsk_projection_info *projection, stats_visitor to);

#endif
