/* The results of a survey as JSON objects, for `busker --json` and the console's API alike. Their
 * fields are in stats.c. */
#ifndef PROGRAM_LISTING_H
#define PROGRAM_LISTING_H

#include "program/document.h"
#include "program/stats.h"

/* Start from a zeroed one. */
typedef struct {
    document doc;    /* an array of rows; NULL until the first is added */
    json_t *row;     /* the one that is being filled */
    bool store_full; /* shown with each stream */
    bool omits_keys; /* and filters, since a message's key and type are part of its content */
} listing;

/* Callbacks of bsk_survey and bsk_list_projections, whose `user` is a listing. Each adds a row, but
 * a group or a client is added to the last channel's, and list_store only sets `store_full`. */
void list_channel(void *user, const bsk_channel_info *channel);
void list_group(void *user, const bsk_group_info *group);
void list_client(void *user, const bsk_client_info *client);
void list_node(void *user, const bsk_node_info *node);
void list_actor(void *user, const bsk_actor_info *actor);
void list_dead_letter(void *user, const bsk_dead_letter *dead);
void list_store(void *user, const bsk_store_usage *usage);
void list_projection(void *user, const bsk_projection_info *projection);

/* Adds a group as a row of its own, with its stream's address. */
void list_group_alone(listing *self, const bsk_group_info *group);

/* A visitor that sets the fields of `row`. */
stats_visitor listing_fill(listing *self, json_t *row);

/* The last row, or NULL. */
json_t *listing_last(const listing *self);

/* Sorts by a text field. After a dot the shorter text comes first, so PIDs go by their value. */
void listing_sort(listing *self, const char *field);

/* `err` if it is one, else BSK_ENOMEM if something is missing. */
bsk_err listing_check(const listing *self, bsk_err err);
void listing_free(listing *self);

#endif
