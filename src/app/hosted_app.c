#include "app/hosted_app.h"

#include "actor/internal.h"
#include "app/registration.h"
#include <xxhash.h>

enum {
    DEFAULT_PARTITIONS = 16,
    DEFAULT_SNAPSHOT_EVERY = 100,
    DEFAULT_MAX_LOADED = 100000,
    DEFAULT_IDLE_MS = 15 * 60 * 1000,
    DEFAULT_REMEMBER_MS = 24 * 3600 * 1000,
};

static void drop_hosted_app(void *host) {
    bsk_schema_free(&((bsk_hosted_app *)host)->schema);
}
static BSK_MESSAGE(bsk_hosted_app, .drop = drop_hosted_app);

uint32_t bsk_partition_of(const bsk_hosted_app *host, bsk_bytes entity) {
    return (uint32_t)(XXH64(entity.data, entity.size, 0) % host->schema.partitions);
}

bsk_err bsk_check_entity_type_name(const char *name) {
    bsk_err err = bsk_schema_check_name("entity type's name", bsk_text(name));
    if (err || !strchr(name, '/')) return err;
    return bsk_fail(BSK_EINVAL, "the entity type's name '%s' has a slash", name);
}

bsk_err bsk_entity_type_of(const bsk_hosted_app *host, bsk_bytes entity,
                           const bsk_entity_type **out) {
    const char *start = entity.data, *slash = entity.size ? memchr(start, '/', entity.size) : NULL;
    bsk_bytes name = {start, slash ? (size_t)(slash - start) : entity.size};
    for (const bsk_entity_type *const *type = host->settings.entities; slash && *type; type++) {
        if (!bsk_bytes_equal(bsk_text((*type)->name), name)) continue;
        *out = *type;
        return bsk_check_name("entity's id", (bsk_bytes){slash + 1, entity.size - name.size - 1});
    }
    bsk_fail(BSK_ENOTFOUND, "%s has no entity type '%.*s'", host->schema.name, BSK_SHOW(name));
    return BSK_ENOTFOUND;
}

static bsk_err add_rules(bsk_compiled_schema *schema, const bsk_entity_type *type) {
    bsk_err err = BSK_OK;
    for (const bsk_rule *rule = type->rules; !err && rule < type->rules + type->rule_count;
         rule++) {
        if (!rule->decides)
            err = bsk_catalog_add(&schema->catalog, &schema->arena, rule->type, NULL);
        else if (!bsk_wire_name(rule->type))
            err = bsk_fail(BSK_EINVAL, "the command type %s has no codec", rule->type->name);
    }
    return err ? bsk_wrap(err, "entity type %s", type->name) : BSK_OK;
}

static bsk_err add_entities(bsk_hosted_app *host) {
    size_t count;
    BSK_LIST_COUNT(count, host->settings.entities);
    const bsk_entity_type **kept = bsk_arena_alloc(&host->schema.arena, (count + 1) * sizeof *kept);
    if (!kept) return bsk_no_memory();
    for (size_t i = 0; i < count; i++) {
        const char *name = (kept[i] = host->settings.entities[i])->name;
        bsk_err err = bsk_check_entity_type_name(name);
        for (size_t k = 0; !err && k < i; k++)
            if (strcmp(kept[k]->name, name) == 0)
                err = bsk_fail(BSK_EINVAL, "two entity types are named '%s'", name);
        if (!err) err = add_rules(&host->schema, kept[i]);
        if (err) return err;
    }
    kept[count] = NULL;
    host->settings.entities = kept;
    return BSK_OK;
}

static bsk_err read_schema(const bsk_bus *bus, bsk_schema *settings, const bsk_schema *given) {
    bsk_err err = BSK_READ_OPTIONS(settings, given);
    if (!err && settings->name && !settings->partitions)
        err = bsk_stored_partitions(bus->store, bsk_allocator_of(bus->rt), bsk_text(settings->name),
                                    &settings->partitions);
    settings->snapshot_every = BSK_OR(settings->snapshot_every, DEFAULT_SNAPSHOT_EVERY);
    settings->max_loaded = BSK_OR(settings->max_loaded, DEFAULT_MAX_LOADED);
    settings->idle_ms = bsk_time_or(settings->idle_ms, DEFAULT_IDLE_MS);
    settings->remember_ms = bsk_time_or(settings->remember_ms, DEFAULT_REMEMBER_MS);
    settings->partitions = BSK_OR(settings->partitions, DEFAULT_PARTITIONS);
    if (err || settings->partitions <= BSK_MOST_PARTITIONS) return err;
    return bsk_fail(BSK_EINVAL, "an application has at most %d partitions", BSK_MOST_PARTITIONS);
}

bsk_err bsk_hosted_app_new(const bsk_bus *bus, const bsk_schema *schema, bsk_hosted_app **out) {
    *out = NULL;
    void *shared;
    bsk_err err = bsk_shared_new(bsk_allocator_of(bus->rt),
                                 (bsk_msg){BSK_TYPE(bsk_hosted_app), NULL}, &shared);
    if (err) return err;
    bsk_hosted_app *host = shared;
    const bsk_schema *own = &host->settings;
    err = read_schema(bus, &host->settings, schema);
    if (!err)
        err = bsk_schema_compile(&host->schema, bus,
                                 &(bsk_schema_parts){own->name, own->partitions, own->views,
                                                     own->projectors, own->storages,
                                                     own->converters});
    if (!err) err = add_entities(host);
    if (!err) err = bsk_schema_find_former_tables(&host->schema);
    if (!err) err = bsk_app_register(&host->schema);
    if (err) bsk_release(host);
    else *out = host;
    return err;
}
