/* A hosted application's schema. It does not change once its actors run, and outlives them. */
#ifndef BSK_APP_HOSTED_APP_H
#define BSK_APP_HOSTED_APP_H

#include "app/projection/entity_log.h"
#include <busker/app.h>

typedef struct {
    bsk_compiled_schema schema;
    bsk_schema settings; /* with the defaults filled in; of its lists, only `entities` is kept */
} bsk_hosted_app;

static inline const bsk_hosted_app *bsk_host_of(const bsk_compiled_schema *schema) {
    return BSK_CONTAINER(schema, bsk_hosted_app, schema);
}

/* Checks the schema, and that the store agrees with it.
 * Owner: the caller, until bsk_release. Blocks. */
bsk_err bsk_hosted_app_new(const bsk_bus *bus, const bsk_schema *schema, bsk_hosted_app **out);

bsk_err bsk_check_entity_type_name(const char *name);

/* Finds the type of the entity named TYPE/ID. Fails for an unknown type or an invalid id. */
bsk_err bsk_entity_type_of(const bsk_hosted_app *host, bsk_bytes entity,
                           const bsk_entity_type **out);

/* Stored data depends on this hash, so it must never change. */
uint32_t bsk_partition_of(const bsk_hosted_app *host, bsk_bytes entity);

#endif
