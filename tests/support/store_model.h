/* Random writes, and what a store must hold after them. */
#ifndef SUPPORT_STORE_MODEL_H
#define SUPPORT_STORE_MODEL_H

#include "support/seed.h"
#include "support/store_ops.h"

enum { MODEL_NAMES = 3, MODEL_KEYS = 8, MODEL_RECORDS = 300, MODEL_WRITES = 4, MODEL_OPS = 6 };

typedef struct {
    uint64_t start, end;
    size_t count;
    bsk_record records[MODEL_RECORDS]; /* trimmed ones too */
} model_log;

typedef struct {
    model_log logs[MODEL_NAMES];
    bsk_bytes rows[MODEL_NAMES][MODEL_KEYS]; /* no data: no row */
    struct {
        uint64_t latest, earlier; /* the latest is 0 while nobody knows it */
    } leases[MODEL_NAMES];
} model_state;

/* Start it zeroed, but for the first two fields. */
typedef struct {
    dice luck;
    bool faulty; /* writes may fail or end in doubt, so each leaves a receipt to tell by */
    model_state state;
    size_t accepted, refused, failed, doubts_kept, doubts_lost; /* writes so far */

    uint64_t serial; /* of the latest group, which is the rest */
    size_t count;
    bsk_write writes[MODEL_WRITES];
    uint64_t epochs[MODEL_WRITES]; /* as they were asked for */
    bsk_op ops[MODEL_WRITES][MODEL_OPS + 1];
} store_model;

/* Commits a random group of writes, some of which break a rule. False if one is in doubt: then the
 * model is of no use until model_settle. */
bool model_commit(store_model *model, bsk_store *store);

/* Finds out what became of the writes in doubt, if there are any. */
void model_settle(store_model *model, bsk_store *store);

/* Reads everything, and seeks and reads from a few places. */
void model_check(store_model *model, bsk_store *store);

/* For a store that may be damaged: gives its first error, and fails the test on a wrong answer. */
bsk_err model_compare(store_model *model, bsk_store *store);

#endif
