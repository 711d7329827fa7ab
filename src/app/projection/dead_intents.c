#include "app/projection/dead_intents.h"

#include "actor/internal.h"
#include "app/projection/storage_call.h"
#include "busker/v1/store.pb-c.h"
#include <endian.h>
#include <inttypes.h>
#include <stdio.h>

enum { MOST_COUNTED = 10000 };

typedef Busker__V1__DeadLetterRow letter_row;

typedef struct {
    uint8_t bytes[BSK_PART_MAX + 1 + sizeof(uint64_t) + 1 + sizeof(bsk_stable_key)];
} key_space;

/* The projector, a NUL, the offset, and the stable key after its length. The stable keys of one
 * event differ only in a decimal number at their end, so the length keeps them in order. */
static bsk_bytes key_of(key_space *space, bsk_bytes projector, uint64_t offset,
                        bsk_bytes stable_key) {
    uint64_t ordered = htobe64(offset);
    uint8_t *end = bsk_put(bsk_put(space->bytes, projector), (bsk_bytes){"", 1});
    end = bsk_put(end, BSK_KEY(ordered));
    *end++ = (uint8_t)stable_key.size;
    return (bsk_bytes){space->bytes, (size_t)(bsk_put(end, stable_key) - space->bytes)};
}

static bool belongs_to(const bsk_app_table_row *row, bsk_bytes projector) {
    const char *key = row->key.data;
    return row->key.size > projector.size && key[projector.size] == '\0' &&
           memcmp(key, projector.data, projector.size) == 0;
}

static bsk_err unpack(bsk_bytes value, bsk_arena *arena, letter_row **out) {
    void *row = NULL;
    bsk_err err = bsk_row_unpack(value, &busker__v1__dead_letter_row__descriptor, arena, &row);
    *out = row;
    return err;
}

static bsk_err add_row(bsk_ctx *ctx, bsk_rows *rows, const char *projector,
                       const bsk_effect *effect) {
    letter_row row = BUSKER__V1__DEAD_LETTER_ROW__INIT;
    row.entity = bsk_to_proto(effect->entity);
    row.offset = effect->offset;
    row.stable_key = bsk_to_proto(bsk_text(effect->intent.stable_key));
    row.storage = bsk_to_proto(bsk_text(effect->storage->name));
    row.reason = bsk_to_proto(bsk_text(effect->refusal));
    row.kind = effect->intent.kind;
    row.key = bsk_to_proto(effect->intent.key);
    row.value = bsk_to_proto(effect->intent.value);
    key_space space;
    bsk_bytes key = key_of(&space, bsk_text(projector), row.offset, bsk_from_proto(row.stable_key));
    return bsk_rows_set_message(rows, &rows->schema->dead_letters, key, &row.base,
                                bsk_wall_ns(ctx->rt));
}

/* The log leaves out the server's words: they may quote a secret, or what an erasure must remove.
 */
bsk_err bsk_dead_intents_add(bsk_ctx *ctx, bsk_rows *rows, const bsk_compiled_projector *projector,
                             bsk_effects *refused) {
    const char *name = projector->projector.name;
    BSK_FOR_EACH (bsk_effect, each, &refused->list, item) {
        bsk_err err = add_row(ctx, rows, name, each);
        if (err) return err;
        bsk_log(ctx, BSK_LOG_WARNING,
                "%s refused an intent for offset %" PRIu64
                " of partition %u, which is now a dead letter: see `busker projection dead %s %s`",
                each->storage->name, each->offset, rows->partition, rows->schema->name, name);
        bsk_effects_remove(refused, each);
    }
    return BSK_OK;
}

typedef struct {
    bsk_bytes projector;
    uint64_t count;
} counting;

static bool count_row(void *user, const bsk_app_table_row *row) {
    counting *pass = user;
    return belongs_to(row, pass->projector) && ++pass->count < MOST_COUNTED;
}

bsk_err bsk_dead_intents_count(const bsk_compiled_schema *schema,
                               const bsk_compiled_projector *projector, uint32_t partition,
                               uint64_t *out) {
    counting pass = {bsk_text(projector->projector.name), 0};
    bsk_err err = bsk_app_table_scan(schema, &schema->dead_letters, partition, pass.projector,
                                     count_row, &pass);
    *out = pass.count;
    return err;
}

typedef struct {
    const bsk_compiled_schema *schema;
    bsk_bytes entity;
    bsk_change *change;
    bsk_err err;
} erasing;

static bool erase_if_of_entity(void *user, const bsk_app_table_row *row) {
    erasing *pass = user;
    bsk_arena arena;
    letter_row *letter;
    bsk_arena_init(&arena, pass->schema->mem);
    pass->err = unpack(row->value, &arena, &letter);
    if (!pass->err && bsk_bytes_equal(bsk_from_proto(letter->entity), pass->entity))
        bsk_app_table_erase(&pass->schema->dead_letters, pass->change, row);
    bsk_arena_free(&arena);
    return !pass->err;
}

bsk_err bsk_dead_intents_erase_entity(const bsk_compiled_schema *schema, uint32_t partition,
                                      bsk_bytes entity, bsk_change *change) {
    erasing pass = {schema, entity, change, BSK_OK};
    bsk_err err = bsk_app_table_scan(schema, &schema->dead_letters, partition, bsk_text(""),
                                     erase_if_of_entity, &pass);
    return err ? err : pass.err;
}

typedef struct {
    const bsk_request_mail *request;
    bsk_bytes after;
    bsk_arena *arena;
    bsk_page page;
    bsk_err err;
} listing;

/* The page counts the whole row, since all of it is unpacked into the arena. */
static bool list_row(void *user, const bsk_app_table_row *row) {
    listing *list = user;
    letter_row *letter;
    if (bsk_bytes_equal(row->key, list->after)) return true;
    if (!belongs_to(row, bsk_from_proto(list->request->subject)) ||
        !bsk_page_has_room(&list->page, list->request, row->value.size) ||
        (list->err = unpack(row->value, list->arena, &letter)))
        return false;
    Busker__V1__DeadIntent *added =
        bsk_page_add(&list->page, list->arena, &busker__v1__dead_intent__descriptor);
    if (!added) return list->err = bsk_no_memory(), false;
    added->offset = letter->offset;
    added->stable_key = letter->stable_key;
    added->entity = letter->entity;
    added->storage = letter->storage;
    added->reason = letter->reason;
    added->time_ns = row->time_ns;
    return true;
}

static bsk_err list_after(const bsk_compiled_schema *schema, const bsk_request_mail *request,
                          bsk_bytes key, bsk_arena *arena, bsk_reply_mail *reply) {
    listing list = {.request = request, .after = key, .arena = arena};
    bsk_err err =
        bsk_app_table_scan(schema, &schema->dead_letters, request->partition, key, list_row, &list);
    reply->dead_letters = (Busker__V1__DeadIntent **)list.page.items;
    reply->n_dead_letters = list.page.count;
    reply->partitions = bsk_schema_projector(schema, bsk_from_proto(request->subject))->partitions;
    return err ? err : list.err;
}

/* A storage's failure becomes BSK_EFAILED, which a client does not answer by asking again. */
static bsk_err send_again(const bsk_compiled_schema *schema, bsk_bytes value, bsk_arena *arena) {
    letter_row *letter;
    bsk_err err = unpack(value, arena, &letter);
    if (err) return err;
    const char *name = bsk_arena_text(arena, bsk_from_proto(letter->storage));
    bsk_intent intent = {(bsk_intent_kind)letter->kind,
                         {bsk_arena_text(arena, bsk_from_proto(letter->key)), letter->key.len},
                         {bsk_arena_text(arena, bsk_from_proto(letter->value)), letter->value.len},
                         bsk_arena_text(arena, bsk_from_proto(letter->stable_key))};
    if (arena->exhausted) return bsk_no_memory();
    const bsk_storage *storage = bsk_schema_storage(schema, name);
    if (!storage) return bsk_fail(BSK_EINVAL, "there is no storage named '%s' any more", name);
    err = bsk_storage_apply(&(bsk_storage_call){0}, storage, &intent);
    return err ? bsk_fail(BSK_EFAILED, "%s", bsk_error_of(err).text) : BSK_OK;
}

/* Deleting a row that is never rewritten is safe for anybody, so each write takes a lease that
 * guards nothing, and leaves the actualizer's alone. */
static bsk_err delete_row(const bsk_compiled_schema *schema, const bsk_app_table_row *row) {
    char lease[BSK_ADDRESS_MAX + 1];
    snprintf(lease, sizeof lease, "dead-letters:@%s", schema->name);
    bsk_change *change = bsk_change_new(schema->mem, bsk_text(lease), 0);
    if (!change) return bsk_no_memory();
    bsk_app_table_erase(&schema->dead_letters, change, row);
    bsk_err err = bsk_change_commit(schema->bus.rt, schema->writer, change);
    bsk_change_unref(change);
    return err;
}

bsk_err bsk_dead_intents_serve(const bsk_compiled_schema *schema, const bsk_request_mail *request,
                               bsk_arena *arena, bsk_reply_mail *reply) {
    bsk_bytes stable_key = bsk_from_proto(request->stable_key);
    if (stable_key.size >= sizeof(bsk_stable_key))
        return bsk_fail(BSK_EINVAL, "that is too long for a stable key");
    key_space space;
    bsk_bytes key = key_of(&space, bsk_from_proto(request->subject), request->offset, stable_key);
    if (request->kind == BSK_REQUEST(DEAD_LETTERS))
        return list_after(schema, request, key, arena, reply);
    bsk_rows rows = {.schema = schema, .partition = request->partition};
    const bsk_cached_row *found;
    bsk_err err = bsk_rows_get(&rows, &schema->dead_letters, key, &found);
    if (!err && !found->present)
        err = bsk_fail(BSK_ENOTFOUND, "there is no dead letter '%.*s'", BSK_SHOW(stable_key));
    if (!err && request->kind == BSK_REQUEST(REDRIVE))
        err = send_again(schema, found->row.value, arena);
    if (!err) err = delete_row(schema, &found->row);
    bsk_rows_clear(&rows);
    return err;
}
