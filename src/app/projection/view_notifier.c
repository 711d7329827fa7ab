#include "app/projection/view_notifier.h"

#include "base/clock.h"
#include "base/text.h"
#include "bus/client/producer.h"

enum { RETRY_MS = 100 };

typedef struct bsk_crier {
    const char *topic; /* NULL if the view is another's */
    bsk_producer *producer;
    bool owes_warning;
} crier;

static bsk_err open_producer(const bsk_plan *plan, crier *its) {
    bsk_bus bus = plan->bus;
    bsk_producer_close(its->producer);
    return bsk_producer_open(&bus, its->topic,
                             BSK_OPTIONS(bsk_producer_options, .counts_only = true), 0,
                             &its->producer);
}

bsk_err bsk_herald_open(bsk_herald *herald, const bsk_plan *plan, const bsk_projector_plan *owner) {
    *herald = (bsk_herald){plan, bsk_zalloc(plan->mem, (plan->view_count + 1) * sizeof(crier))};
    bsk_err err = herald->criers ? BSK_OK : bsk_no_memory();
    for (size_t i = 0; !err && i < plan->view_count; i++) {
        const bsk_sheet *sheet = &plan->views[i].sheet;
        if (owner ? sheet->owner != owner : !sheet->owner->intake.sync) continue;
        herald->criers[i].topic = sheet->topic;
        err = open_producer(plan, &herald->criers[i]);
    }
    return err;
}

void bsk_herald_close(bsk_herald *herald) {
    if (!herald->criers) return;
    for (size_t i = 0; i < herald->plan->view_count; i++)
        bsk_producer_close(herald->criers[i].producer);
    bsk_free(herald->plan->mem, herald->criers);
    herald->criers = NULL;
}

void bsk_herald_announce(bsk_herald *herald, const bsk_rows *stored) {
    bsk_digits digits;
    bsk_header header = {bsk_text("partition"), bsk_write_integer(stored->partition, &digits)};
    BSK_FOR_EACH (bsk_cell, cell, &stored->changed, changed) {
        if (!cell->sheet->topic) continue;
        crier *its =
            &herald->criers[BSK_CONTAINER(cell->sheet, bsk_view_plan, sheet) - herald->plan->views];
        bsk_meta meta = {cell->row.key, bsk_text(cell->present ? "put" : "delete"), &header, 1};
        if (!its->producer ||
            bsk_publish_copy(its->producer, (bsk_bytes){0}, cell->row.value, &meta, NULL))
            its->owes_warning = true;
    }
}

/* A producer that the bus has turned away stays so, and is replaced. */
static void give_warning(const bsk_plan *plan, crier *its) {
    bsk_err err = its->producer ? BSK_OK : open_producer(plan, its);
    if (!err) err = bsk_publish_error(its->producer, "changes were missed: read the view again", 0);
    if (err && err != BSK_EFULL) open_producer(plan, its);
    its->owes_warning = err;
}

int64_t bsk_herald_tend(bsk_herald *herald) {
    bool owes = false;
    for (size_t i = 0; herald->criers && i < herald->plan->view_count; i++) {
        if (herald->criers[i].owes_warning) give_warning(herald->plan, &herald->criers[i]);
        owes |= herald->criers[i].owes_warning;
    }
    return owes ? bsk_now_ms(herald->plan->bus.rt) + RETRY_MS : BSK_NEVER;
}

void bsk_herald_warn(bsk_herald *herald) {
    for (size_t i = 0; herald->criers && i < herald->plan->view_count; i++)
        herald->criers[i].owes_warning = herald->criers[i].topic;
    bsk_herald_tend(herald);
}
