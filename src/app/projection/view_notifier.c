#include "app/projection/view_notifier.h"

#include "base/clock.h"
#include "base/text.h"
#include "bus/client/producer.h"

enum { RETRY_MS = 100 };

typedef struct bsk_view_publisher {
    const char *topic; /* NULL if another notifier publishes this view */
    bsk_producer *producer;
    bool owes_warning;
} view_publisher;

static bsk_err open_producer(const bsk_compiled_schema *schema, view_publisher *publisher) {
    bsk_bus bus = schema->bus;
    bsk_producer_close(publisher->producer);
    return bsk_producer_open(&bus, publisher->topic,
                             BSK_OPTIONS(bsk_producer_options, .counts_only = true), 0,
                             &publisher->producer);
}

bsk_err bsk_view_notifier_open(bsk_view_notifier *notifier, const bsk_compiled_schema *schema,
                               const bsk_compiled_projector *owner) {
    *notifier = (bsk_view_notifier){
        schema, bsk_zalloc(schema->mem, (schema->view_count + 1) * sizeof(view_publisher))};
    bsk_err err = notifier->publishers ? BSK_OK : bsk_no_memory();
    for (size_t i = 0; !err && i < schema->view_count; i++) {
        const bsk_app_table *table = &schema->views[i].table;
        if (owner ? table->owner != owner : !table->owner->intake.sync) continue;
        notifier->publishers[i].topic = table->topic;
        err = open_producer(schema, &notifier->publishers[i]);
    }
    return err;
}

void bsk_view_notifier_close(bsk_view_notifier *notifier) {
    if (!notifier->publishers) return;
    for (size_t i = 0; i < notifier->schema->view_count; i++)
        bsk_producer_close(notifier->publishers[i].producer);
    bsk_free(notifier->schema->mem, notifier->publishers);
    notifier->publishers = NULL;
}

void bsk_view_notifier_announce(bsk_view_notifier *notifier, const bsk_rows *stored) {
    bsk_digits digits;
    bsk_header header = {bsk_text("partition"), bsk_write_integer(stored->partition, &digits)};
    BSK_FOR_EACH (bsk_cached_row, cached, &stored->changed, changed) {
        if (!cached->table->topic || !*cached->table->topic) continue;
        view_publisher *publisher =
            &notifier->publishers[BSK_CONTAINER(cached->table, bsk_compiled_view, table) -
                                  notifier->schema->views];
        bsk_meta meta = {cached->row.key, bsk_text(cached->present ? "put" : "delete"), &header, 1};
        if (!publisher->producer ||
            bsk_publish_copy(publisher->producer, (bsk_bytes){0}, cached->row.value, &meta, NULL))
            publisher->owes_warning = true;
    }
}

/* A producer that the bus has refused never recovers, so it is replaced. */
static void give_warning(const bsk_compiled_schema *schema, view_publisher *publisher) {
    bsk_err err = publisher->producer ? BSK_OK : open_producer(schema, publisher);
    if (!err)
        err = bsk_publish_error(publisher->producer, "changes were missed: read the view again", 0);
    if (err && err != BSK_EFULL) open_producer(schema, publisher);
    publisher->owes_warning = err;
}

int64_t bsk_view_notifier_tick(bsk_view_notifier *notifier) {
    bool owes = false;
    for (size_t i = 0; notifier->publishers && i < notifier->schema->view_count; i++) {
        if (notifier->publishers[i].owes_warning)
            give_warning(notifier->schema, &notifier->publishers[i]);
        owes |= notifier->publishers[i].owes_warning;
    }
    return owes ? bsk_now_ms(notifier->schema->bus.rt) + RETRY_MS : BSK_NEVER;
}

void bsk_view_notifier_warn(bsk_view_notifier *notifier) {
    for (size_t i = 0; notifier->publishers && i < notifier->schema->view_count; i++)
        notifier->publishers[i].owes_warning = notifier->publishers[i].topic;
    bsk_view_notifier_tick(notifier);
}
