/* The parameters that /v1/read and /v1/take share. */
#ifndef SERVICE_API_CONSUMER_QUERY_H
#define SERVICE_API_CONSUMER_QUERY_H

#include "request.h"

typedef struct {
    const char *address, *from;
    text_list match_keys, match_types;
    int64_t wait_ms; /* set the default first */
    /* From those: */
    bsk_channel_kind kind;
    bsk_consumer_options options;
} consumer_query;

/* Reads these and the route's `own`, and checks the caller's right. Free it whatever the result. */
bsk_err consumer_query_read(consumer_query *self, api_request *request, const option *own);
void consumer_query_free(consumer_query *self);

#endif
