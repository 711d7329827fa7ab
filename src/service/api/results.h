/* What became of each message of one request, and the answer that tells it. */
#ifndef SERVICE_API_RESULTS_H
#define SERVICE_API_RESULTS_H

#include "request.h"

typedef enum {
    RESULT_NOT_SENT,
    RESULT_UNKNOWN, /* or its outcome has yet to come */
    RESULT_ACKED,
    RESULT_DUPLICATE,
    RESULT_FAILED,
    RESULT_CONFLICT,
    RESULT_EXPIRED, /* before it was published, so it was skipped */
} result_kind;

typedef struct {
    uint64_t offset;
    result_kind kind;
} message_result;

typedef struct {
    message_result *each;
    size_t count;
    bool are_many; /* the body was JSON Lines */
    bool from_stream;
    /* Why the first that failed did, the first that is unknown is, and the rest were not sent. */
    char *failure, *doubt, *refusal;
    bsk_err refusal_code;
} request_results;

/* The message is number `number` of the outcome's producer. */
void results_note(request_results *self, size_t index, const bsk_outcome *outcome, uint64_t number);

/* The rest will not be sent or awaited, for the reason in bsk_detail. */
void results_cut_short(request_results *self, bsk_err why);

void results_answer(const request_results *self, api_request *request);
void results_free(request_results *self);

#endif
