#include "app/projection/timer_rows.h"

#include <endian.h>
#include <xxhash.h>

typedef struct {
    uint8_t bytes[sizeof(uint64_t) + sizeof(bsk_entity_row_key)];
    bsk_bytes by_time, by_name;
} keys;

static void make_keys(keys *out, bsk_timer_key key) {
    uint64_t due = htobe64((uint64_t)key.due_ns);
    bsk_entity_row_key space;
    bsk_bytes by_name = bsk_entity_row_key_of(&space, key.entity, key.name);
    bsk_put(bsk_put(out->bytes, BSK_KEY(due)), by_name);
    out->by_time = (bsk_bytes){out->bytes, sizeof due + by_name.size};
    out->by_name = (bsk_bytes){out->bytes + sizeof due, by_name.size};
}

bool bsk_timer_key_of(const bsk_app_table_row *row, bsk_timer_key *out) {
    if (row->key.size <= sizeof(uint64_t)) return false;
    const char *entity = (const char *)row->key.data + sizeof(uint64_t);
    size_t size = row->key.size - sizeof(uint64_t), entity_size = strnlen(entity, size);
    if (entity_size == size) return false;
    *out = (bsk_timer_key){
        {entity, entity_size}, {entity + entity_size + 1, size - entity_size - 1}, row->time_ns};
    return entity_size <= BSK_ENTITY_NAME_MAX && out->name.size <= BSK_NAME_MAX;
}

uint64_t bsk_timer_sum(bsk_bytes value) {
    return XXH3_64bits(value.data, value.size);
}

bsk_err bsk_timer_add(bsk_rows *rows, uint32_t partition, bsk_timer_key key,
                      const bsk_timer_row *timer) {
    const bsk_compiled_schema *schema = rows->schema;
    keys both;
    make_keys(&both, key);
    bsk_err err =
        bsk_rows_set_in(rows, partition, &schema->due, both.by_time, &timer->base, key.due_ns);
    return err ? err
               : bsk_rows_set_in(rows, partition, &schema->timers, both.by_name, NULL, key.due_ns);
}

bsk_err bsk_timer_remove(bsk_rows *rows, bsk_timer_key key) {
    keys both;
    make_keys(&both, key);
    bsk_err err = bsk_rows_set(rows, &rows->schema->due, both.by_time, NULL, 0);
    return err ? err : bsk_rows_set(rows, &rows->schema->timers, both.by_name, NULL, 0);
}

bsk_err bsk_timer_cancel(bsk_rows *rows, bsk_bytes entity, bsk_bytes name) {
    bsk_entity_row_key space;
    const bsk_cached_row *cached;
    bsk_err err = bsk_rows_get(rows, &rows->schema->timers,
                               bsk_entity_row_key_of(&space, entity, name), &cached);
    if (err) return err;
    bool present = cached->present;
    bsk_timer_key key = {entity, name, cached->row.time_ns};
    bsk_rows_release(rows, cached);
    return present ? bsk_timer_remove(rows, key) : BSK_OK;
}

bsk_err bsk_timer_bring_forward(bsk_rows *rows, bsk_timer_key key, int64_t due_ns, bool *changed) {
    keys both;
    make_keys(&both, key);
    bsk_arena arena;
    bsk_arena_init(&arena, rows->schema->mem);
    void *timer;
    bsk_err err = bsk_rows_get_message(rows, &rows->schema->due, both.by_time,
                                       &busker__v1__timer_row__descriptor, &arena, &timer);
    *changed = err == BSK_EDAMAGED || (!err && (!timer || key.due_ns > due_ns));
    if (err) timer = NULL;
    if (*changed) err = bsk_timer_remove(rows, key);
    key.due_ns = due_ns;
    if (*changed && !err && timer) err = bsk_timer_add(rows, rows->partition, key, timer);
    bsk_arena_free(&arena);
    return err;
}

bsk_err bsk_timer_get(bsk_rows *rows, bsk_timer_key key, uint64_t sum, bsk_arena *arena,
                      bsk_timer_row **out) {
    keys both;
    make_keys(&both, key);
    const bsk_cached_row *cached;
    void *row = NULL;
    *out = NULL;
    bsk_err err = bsk_rows_get(rows, &rows->schema->due, both.by_time, &cached);
    if (err) return err;
    if (cached->present && bsk_timer_sum(cached->row.value) == sum)
        err = bsk_row_unpack(cached->row.value, &busker__v1__timer_row__descriptor, arena, &row);
    bsk_rows_release(rows, cached);
    if (!err) *out = row;
    return err;
}
