/* A store engine in memory, with switches for faults. It outlives the buses that use it, so a
 * restart finds what was committed. Any thread may call these. */
#ifndef SUPPORT_MEMORY_STORE_H
#define SUPPORT_MEMORY_STORE_H

#include <busker/store.h>

#define STORE_FULL_REASON "the test's store is full"
#define STORE_DAMAGE_REASON "the test's store is damaged"

/* What becomes of a write. */
typedef enum {
    STORE_WORKS,
    STORE_CAPPED,        /* BSK_EFULL if it has messages, without uses_reserve */
    STORE_FULL,          /* BSK_EFULL, whatever it is */
    STORE_DOUBT_APPLIED, /* BSK_EUNKNOWN, and it happened */
    STORE_DOUBT_LOST,    /* BSK_EUNKNOWN, and it did not */
    STORE_LATE,          /* BSK_ETIMEOUT, and it did not happen */
} store_fault;

/* Close it with bsk_store_close. */
bsk_store *memory_store_new(void);

/* Lets `after` writes pass, then gives the next `count` the fault; BSK_UNBOUNDED has no end. */
void memory_store_fail(bsk_store *store, store_fault fault, uint32_t after, uint32_t count);

/* Refuses messages without uses_reserve that, with the records' data, exceed that; 0 for no cap. */
void memory_store_cap(bsk_store *store, uint64_t max_bytes);

/* Asks `judge` about each write that the switch above lets pass. It runs in the writer, where it
 * may take its time like a slow disk, and on the seeded scheduler let other actors run. */
typedef store_fault store_judge(void *user, const bsk_write *write);
void memory_store_judge(bsk_store *store, store_judge *judge, void *user);

/* Reading the record that holds that offset, or any row of that table, gives BSK_EDAMAGED. */
void memory_store_damage_record(bsk_store *store, const char *log, uint64_t offset);
void memory_store_damage_table(bsk_store *store, const char *table);

/* Undoes all of the above. */
void memory_store_heal(bsk_store *store);

typedef struct {
    uint64_t commits, writes; /* tried */
    uint64_t faults;          /* writes that were given one */
    uint64_t records_read;
} store_counts;
store_counts memory_store_counts(bsk_store *store);

/* How many are taken and not released. */
size_t memory_store_leases(bsk_store *store);

/* Whether the write has an op of that kind on that log or table; with NULL, on any. */
bool write_touches(const bsk_write *write, bsk_op_kind kind, const char *name);

#endif
