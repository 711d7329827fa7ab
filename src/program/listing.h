/* What the library's visitors show, gathered as JSON objects: the fields of `--json`. */
#ifndef PROGRAM_LISTING_H
#define PROGRAM_LISTING_H

#include "program/document.h"

#include <busker/admin.h>
#include <busker/app.h>

/* Its root is an array of rows. Start from a zeroed one. */
typedef document listing;

/* Visitors, whose `user` is a listing. A group or a client joins the last channel. */
void list_channel(void *user, const bsk_channel_info *channel);
void list_group(void *user, const bsk_group_info *group);
void list_client(void *user, const bsk_client_info *client);
void list_node(void *user, const bsk_node_info *node);
void list_actor(void *user, const bsk_actor_info *actor);
void list_projection(void *user, const bsk_projection_info *projection);

/* By the text of that field. After a dot the shorter comes first, so PIDs go by their value. */
void listing_sort(listing *self, const char *field);

/* `err` if it is one, else BSK_ENOMEM if something is missing. */
bsk_err listing_check(const listing *self, bsk_err err);
void listing_free(listing *self);

#endif
