/* The latest snapshot of the bus, which all requests share. A survey of very many streams takes
 * seconds, and longer while the database is silent, so a thread takes it and requests wait only
 * briefly. The thread starts with the first request. It frees the snapshot and ends once nobody
 * has asked for a minute. */
#ifndef SERVICE_CONSOLE_SURVEY_CACHE_H
#define SERVICE_CONSOLE_SURVEY_CACHE_H

#include "snapshot.h"

typedef struct survey_cache survey_cache;

typedef struct {
    snapshot *latest; /* NULL until a survey has succeeded */
    bsk_err err;      /* of the last survey, which may be later than `latest` */
    char detail[512];
    bool overdue; /* a survey is under way, and is taking much longer than the last */
} survey_state;

bsk_err survey_cache_open(bsk_runtime *rt, bsk_bus *bus, survey_cache **out);

/* Waits for a survey that is under way. No request may be using the cache. Accepts NULL. */
void survey_cache_close(survey_cache *self);

/* Starts a survey if one is due, and waits up to a second for it unless surveys are slow.
 * Owner: the caller has `latest` until survey_cache_release, which accepts NULL. */
survey_state survey_cache_get(survey_cache *self);
void survey_cache_release(survey_cache *self, snapshot *latest);

#endif
