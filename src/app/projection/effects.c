#include "app/projection/effects.h"

#include <inttypes.h>
#include <stdio.h>
#include <xxhash.h>

/* The event's time is hashed in, so that the same offset in another store gives another key. */
bsk_stable_key bsk_stable_key_of(const bsk_compiled_schema *schema,
                                 const bsk_compiled_projector *projector, const bsk_event *event,
                                 uint32_t n) {
    char origin[2 * BSK_PART_MAX + 40];
    int size = snprintf(origin, sizeof origin, "%s %s %u %" PRId64, schema->name,
                        projector->projector.name, event->partition, event->time_ns);
    XXH128_hash_t hash = XXH3_128bits(origin, (size_t)size);
    bsk_stable_key key;
    snprintf(key.text, sizeof key.text, "%016" PRIx64 "%016" PRIx64 "-%" PRIu64 "-%u", hash.high64,
             hash.low64, event->offset, n);
    return key;
}

/* Each copy is followed by a NUL. */
static bsk_bytes keep(uint8_t **at, bsk_bytes bytes) {
    bsk_bytes kept = {*at, bytes.size};
    *at = bsk_put(bsk_put(*at, bytes), (bsk_bytes){"", 1});
    return kept;
}

static void append(bsk_effects *effects, bsk_effect *effect) {
    bsk_list_append(&effects->list, &effect->item);
    effects->count++;
    effects->weight += effect->weight;
}

static void take_out(bsk_effects *effects, bsk_effect *effect) {
    bsk_list_remove(&effects->list, &effect->item);
    effects->count--;
    effects->weight -= effect->weight;
}

bsk_err bsk_effects_add(bsk_effects *effects, const bsk_storage *storage, const bsk_intent *intent,
                        const bsk_meta *meta, const bsk_event *event) {
    size_t meta_size = 0;
    bsk_err err = meta ? bsk_meta_measure(meta, &meta_size) : BSK_OK;
    if (err) return err;
    bsk_bytes stable_key = bsk_text(intent->stable_key);
    bsk_bytes type = bsk_text(event->entity_type);
    size_t entity_size = type.size ? type.size + 1 + event->key.size : 0;
    size_t weight = sizeof(bsk_effect) + intent->key.size + intent->value.size + stable_key.size +
                    3 + entity_size + meta_size;
    bsk_effect *effect = bsk_alloc(effects->mem, weight);
    if (!effect) return bsk_no_memory();
    *effect = (bsk_effect){
        .storage = storage, .intent.kind = intent->kind, .offset = event->offset, .weight = weight};
    uint8_t *at = (uint8_t *)effect->data;
    effect->intent.key = keep(&at, intent->key);
    effect->intent.value = keep(&at, intent->value);
    effect->intent.stable_key = keep(&at, stable_key).data;
    effect->entity = (bsk_bytes){at, entity_size};
    if (entity_size) at = bsk_put(bsk_put(bsk_put(at, type), bsk_text("/")), event->key);
    effect->meta = (bsk_bytes){at, meta_size};
    if (meta) bsk_meta_put(at, meta);
    append(effects, effect);
    return BSK_OK;
}

void bsk_effects_move(bsk_effects *from, bsk_effects *to) {
    BSK_FOR_EACH (bsk_effect, each, &from->list, item) {
        take_out(from, each);
        append(to, each);
    }
}

bsk_err bsk_effects_set_aside(bsk_effects *from, bsk_effect *effect, const char *reason,
                              bsk_effects *refused) {
    if (!(effect->refusal = bsk_duplicate(from->mem, bsk_text(reason)))) return bsk_no_memory();
    take_out(from, effect);
    append(refused, effect);
    return BSK_OK;
}

void bsk_effects_remove(bsk_effects *effects, bsk_effect *effect) {
    take_out(effects, effect);
    bsk_free(effects->mem, effect->refusal);
    bsk_free(effects->mem, effect);
}

void bsk_effects_clear(bsk_effects *effects) {
    BSK_FOR_EACH (bsk_effect, each, &effects->list, item) bsk_effects_remove(effects, each);
}
