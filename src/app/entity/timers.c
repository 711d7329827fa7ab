/* A processor's changes to timers: see projection/timer_rows.h. */
#include "app/entity/processor.h"
#include "base/clock.h"

static const bsk_backoff put_off = {.attempts = BSK_UNBOUNDED};

static bsk_err get_timer(bsk_processor *self, const bsk_proposal *proposal, bsk_arena *arena,
                         bsk_timer_row **out) {
    return bsk_timer_get(&self->rows, bsk_timer_key_in(proposal->timer), proposal->timer->timer_sum,
                         arena, out);
}

bsk_err bsk_processor_recognise_timer(bsk_processor *self, bsk_proposal *proposal) {
    bsk_arena arena;
    bsk_arena_init(&arena, self->schema->mem);
    bsk_timer_row *timer;
    bsk_err err = get_timer(self, proposal, &arena, &timer);
    bsk_arena_free(&arena);
    if (err || timer) return err;
    proposal->receipt = (bsk_receipt){.duplicate = true};
    proposal->events.size = 0;
    return BSK_OK;
}

/* It has the refused command's name and a mark, so that it is unique and lies beside it. */
static bsk_err add_compensation(bsk_processor *self, const bsk_proposal *proposal,
                                const bsk_timer_row *refused) {
    bsk_timer_key key = bsk_timer_key_in(proposal->timer);
    char name[BSK_NAME_MAX];
    key.entity = bsk_from_proto(refused->compensation_entity);
    if (key.name.size == sizeof name || key.entity.size > BSK_ENTITY_NAME_MAX)
        return bsk_fail(BSK_EDAMAGED, "a TimerRow is damaged");
    *bsk_put(name, key.name) = '!';
    key.name = (bsk_bytes){name, key.name.size + 1};
    bsk_timer_row timer = BUSKER__V1__TIMER_ROW__INIT;
    timer.type = refused->compensation_type;
    timer.payload = refused->compensation_payload;
    timer.cause = bsk_to_proto(bsk_text(proposal->receipt.text));
    return bsk_timer_add(&self->rows, bsk_partition_of(self->host, key.entity), key, &timer);
}

static bsk_err end_timer(bsk_processor *self, const bsk_proposal *proposal) {
    bsk_arena arena;
    bsk_arena_init(&arena, self->schema->mem);
    bsk_timer_row *refused = NULL;
    bsk_err err = proposal->receipt.refusal ? get_timer(self, proposal, &arena, &refused) : BSK_OK;
    if (!err) err = bsk_timer_remove(&self->rows, bsk_timer_key_in(proposal->timer));
    if (!err && refused && refused->compensation_entity.len)
        err = add_compensation(self, proposal, refused);
    bsk_arena_free(&arena);
    return err;
}

bsk_err bsk_processor_change_timers(bsk_processor *self, const bsk_proposal *proposal) {
    bsk_err err = proposal->timer ? end_timer(self, proposal) : BSK_OK;
    for (size_t done = 0; !err && done < proposal->timers.size;) {
        bsk_timer_change change;
        memcpy(&change, proposal->timers.data + done, sizeof change);
        const uint8_t *name = proposal->timers.data + done + sizeof change;
        done += sizeof change + change.name_size + change.type_size + change.payload_size;
        bsk_timer_key key = {bsk_text(proposal->entity), {name, change.name_size}, change.due_ns};
        bsk_timer_row timer = BUSKER__V1__TIMER_ROW__INIT;
        timer.type = bsk_to_proto((bsk_bytes){name + change.name_size, change.type_size});
        timer.payload =
            bsk_to_proto((bsk_bytes){timer.type.data + change.type_size, change.payload_size});
        err = bsk_timer_cancel(&self->rows, key.entity, key.name);
        if (!err && change.type_size)
            err = bsk_timer_add(&self->rows, self->rows.partition, key, &timer);
    }
    return err;
}

bsk_err bsk_processor_delay_timer(bsk_processor *self, bsk_proposal *proposal) {
    bsk_timer_key key = bsk_timer_key_in(proposal->timer);
    bsk_arena arena;
    bsk_arena_init(&arena, self->schema->mem);
    bsk_timer_row *timer;
    bsk_err err = get_timer(self, proposal, &arena, &timer);
    if (err) bsk_proposal_refuse(proposal, err);
    proposal->depends_on_write = timer;
    err = timer ? bsk_timer_remove(&self->rows, key) : BSK_OK;
    if (!err && timer) {
        key.due_ns = bsk_later(bsk_wall_ns(self->schema->bus.rt),
                               bsk_backoff_ms(&put_off, ++timer->failures), BSK_MS_NS);
        err = bsk_timer_add(&self->rows, self->rows.partition, key, timer);
    }
    bsk_arena_free(&arena);
    return err;
}
