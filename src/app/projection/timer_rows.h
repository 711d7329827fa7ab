/* Commands that wait in the store: entities' timers, and the commands that projectors intend, which
 * are timers that are due at once. The commit that causes one writes it, and the commit that holds
 * its outcome deletes it, so each is given exactly once.
 *
 * A timer is a TimerRow of the table `due`, by time, and an empty row of `timers`, by name. */
#ifndef BSK_APP_PROJECTION_TIMER_ROWS_H
#define BSK_APP_PROJECTION_TIMER_ROWS_H

#include "app/projection/entity_log.h"
#include "busker/v1/store.pb-c.h"

typedef Busker__V1__TimerRow bsk_timer_row;

/* An intended command's name begins with this, which no name that decide gives can have. */
#define BSK_INTENDED "\001"

static inline bool bsk_timer_is_intended(bsk_bytes name) {
    return name.size && *(const char *)name.data == *BSK_INTENDED;
}

typedef struct {
    bsk_bytes entity, name;
    int64_t due_ns;
} bsk_timer_key;

/* False if the key of that row of `due` is damaged. */
bool bsk_timer_key_of(const bsk_app_table_row *row, bsk_timer_key *out);

/* Tells a timer's row from one that has replaced it. */
uint64_t bsk_timer_sum(bsk_bytes value);

/* The entity must have no other timer of that name. */
bsk_err bsk_timer_add(bsk_rows *rows, uint32_t partition, bsk_timer_key key,
                      const bsk_timer_row *timer);

/* The rest are for the entity's own partition. */
bsk_err bsk_timer_remove(bsk_rows *rows, bsk_timer_key key);

/* Removes the timer of that name, if there is one, whenever it is due. Blocks. */
bsk_err bsk_timer_cancel(bsk_rows *rows, bsk_bytes entity, bsk_bytes name);

/* Makes the timer due at that time, if it is due later. A damaged one, which could never be given,
 * is removed. Blocks. */
bsk_err bsk_timer_bring_forward(bsk_rows *rows, bsk_timer_key key, int64_t due_ns, bool *changed);

/* Gives NULL unless the timer is there, with that sum. Blocks. */
bsk_err bsk_timer_get(bsk_rows *rows, bsk_timer_key key, uint64_t sum, bsk_arena *arena,
                      bsk_timer_row **out);

#endif
