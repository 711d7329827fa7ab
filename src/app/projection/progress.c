#include "app/projection/progress.h"

#include <stdio.h>

bsk_err bsk_progress_unpack(const bsk_compiled_schema *schema, bsk_bytes value, bsk_progress *out) {
    bsk_arena arena;
    bsk_arena_init(&arena, schema->mem);
    void *row;
    bsk_err err = bsk_row_unpack(value, &busker__v1__progress_row__descriptor, &arena, &row);
    if (!err) *out = *(bsk_progress *)row;
    out->base = (ProtobufCMessage)PROTOBUF_C_MESSAGE_INIT(&busker__v1__progress_row__descriptor);
    bsk_arena_free(&arena);
    return err;
}

bsk_err bsk_progress_get(bsk_rows *rows, const bsk_compiled_projector *projector,
                         bsk_progress *out) {
    const char *name = projector->projector.name;
    const bsk_cached_row *cached;
    busker__v1__progress_row__init(out);
    out->sync = projector->intake.sync;
    bsk_err err = bsk_rows_get(rows, &rows->schema->progress, bsk_text(name), &cached);
    if (!err && cached->present) err = bsk_progress_unpack(rows->schema, cached->row.value, out);
    if (err || (bool)out->sync == projector->intake.sync) return err;
    return bsk_fail(BSK_EINVAL, "projector %s was %s: give it a new name to change that", name,
                    out->sync ? "sync" : "async");
}

bsk_err bsk_progress_set(bsk_rows *rows, bsk_bytes projector, const bsk_progress *progress) {
    return bsk_rows_set_message(rows, &rows->schema->progress, projector, &progress->base, 0);
}

typedef struct {
    const bsk_compiled_schema *schema;
    bsk_progress *all;
    bool any;
    bsk_err err;
} gathering;

static bool gather(void *user, const bsk_app_table_row *row) {
    gathering *pass = user;
    pass->any = true;
    if (!pass->err)
        pass->err = bsk_progress_unpack(pass->schema, row->value, &pass->all[row->partition]);
    return true;
}

bsk_err bsk_progress_get_all(const bsk_compiled_schema *schema, bsk_bytes projector, uint32_t count,
                             bsk_progress **out, bool *any) {
    gathering pass = {.schema = schema, .all = *out = bsk_alloc(schema->mem, count * sizeof **out)};
    *any = false;
    if (!pass.all) return bsk_no_memory();
    for (uint32_t i = 0; i < count; i++) busker__v1__progress_row__init(&pass.all[i]);
    bsk_err err =
        bsk_app_table_get_each(schema, &schema->progress, count, projector, gather, &pass);
    *any = pass.any;
    return err ? err : pass.err;
}

bsk_lease_name bsk_projector_lease(const bsk_compiled_schema *schema,
                                   const bsk_compiled_projector *projector, uint32_t partition) {
    bsk_lease_name name;
    snprintf(name.text, sizeof name.text, "projector:@%s.%s.%u", schema->name,
             projector->projector.name, partition);
    return name;
}
