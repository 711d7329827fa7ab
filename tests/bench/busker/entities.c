/* The workloads of an application, which runs in this process over a SQLite store. */
#include "peer.h"

#include <busker/sqlite.h>
#include <sys/resource.h>
#include <unistd.h>

enum { IN_FLIGHT = 1000, EVENTS_AT_ONCE = 10, TIMERS_PER_MS = 50, PAST_READS = 1000 };
enum { DAY_MS = 24 * 3600 * 1000 };

typedef struct {
    int64_t events;
    int64_t timers, first_timer, delay_ms; /* only the first is due in that time */
} order;

typedef struct {
    int64_t words[BROKER_SIZE / 8]; /* the first is the entity's version after it */
} happening;

typedef struct {
    int64_t events;
} tally;
BSK_FLAT_MESSAGE(order);
BSK_FLAT_MESSAGE(happening);
BSK_FLAT_MESSAGE(tally);

static bsk_err decide(bsk_decision *out, const tally *state, const order *command) {
    for (int64_t i = 1; i <= command->events; i++)
        OK(bsk_emit_event(out, BSK_MSG(happening, &(happening){{state->events + i}})));
    for (int64_t i = 0; i < command->timers; i++) {
        char name[24];
        snprintf(name, sizeof name, "%d", (int)(command->first_timer + i));
        int64_t delay_ms = i ? DAY_MS : command->delay_ms;
        OK(bsk_set_timer(out, name, delay_ms, BSK_MSG(order, &(order){.events = 1})));
    }
    return BSK_OK;
}

static bsk_err apply(const bsk_event *event, tally *state, const happening *msg) {
    CHECK(msg->words[0] == ++state->events && event->version == (uint64_t)state->events);
    return BSK_OK;
}
BSK_ENTITY(thing, tally, (order, decide), (happening, apply));

/* Command n goes to entity n % entities, once command n - IN_FLIGHT has been answered. */
typedef struct {
    bsk_app *app;
    int64_t commands, entities, answered;
    order each;
} driver;
static BSK_MESSAGE(driver);

static bsk_err send_command(bsk_ctx *ctx, const driver *self, int64_t n) {
    if (n >= self->commands) return BSK_OK;
    char id[24];
    snprintf(id, sizeof id, "%d", (int)(n % self->entities));
    order command = self->each;
    command.first_timer = n * command.timers;
    return bsk_request_command(ctx, self->app, "thing", id, BSK_MSG(order, &command), NULL,
                               TIMEOUT_MS, (uint64_t)n);
}

static bsk_err on_started(bsk_ctx *ctx, driver *self, const bsk_started *started) {
    (void)started;
    for (int64_t n = 0; n < IN_FLIGHT; n++) OK(send_command(ctx, self, n));
    return BSK_OK;
}

static bsk_err on_receipt(bsk_ctx *ctx, driver *self, const bsk_receipt *receipt) {
    int64_t n = (int64_t)bsk_tag(ctx);
    CHECK(!receipt->refusal);
    CHECK(self->each.timers ||
          (int64_t)receipt->version == (n / self->entities + 1) * self->each.events);
    if (++self->answered == self->commands) return bsk_stop(ctx, bsk_self(ctx));
    OK(send_command(ctx, self, n + IN_FLIGHT));
    return BSK_OK;
}

static bsk_err on_error(bsk_ctx *ctx, driver *self, const bsk_error *error) {
    (void)ctx, (void)self;
    OK(bsk_fail(error->code, "%s", error->text));
    return BSK_OK;
}
BSK_ACTOR(commander, driver, (bsk_started, on_started), (bsk_receipt, on_receipt),
          (bsk_error, on_error));

static void drive(const setting *run, driver plan) {
    bsk_pid pid;
    OK(bsk_spawn(run->rt, BSK_STATE(commander, &plan), BSK_NO_MSG, NULL, &pid));
    await_success(run->rt, pid);
}

static bsk_bus *open_bus(const setting *run) {
    bsk_store *store;
    bsk_bus *bus;
    CHECK(run->n % (IN_FLIGHT * EVENTS_AT_ONCE) == 0);
    OK(bsk_sqlite_open("data", NULL, &store));
    OK(bsk_bus_open(run->rt, BSK_OPTIONS(bsk_bus_options, .store = store), &bus));
    return bus;
}

static bsk_app *open_app(bsk_bus *bus, const bsk_view *view) {
    bsk_app *app;
    OK(bsk_app_open(
        bus, BSK_OPTIONS(bsk_schema, "b", BSK_ENTITIES(thing), .views = BSK_LIST(bsk_view, view)),
        &app));
    return app;
}

static const bsk_intake sync_intake = {sizeof sync_intake, .sync = true};
static const bsk_view sync_counts = {sizeof sync_counts, "v", BSK_COUNT, .intake = &sync_intake};
static const bsk_view async_counts = {sizeof async_counts, "v", .fold = BSK_COUNT};

static void check_counts(bsk_app *app, size_t rows, int64_t each) {
    bsk_view_rows *page;
    OK(bsk_read_view(app, "v", NULL, TIMEOUT_MS, &page));
    CHECK(page->count == rows);
    for (size_t i = 0; i < rows; i++) CHECK(page->rows[i].number == each);
    bsk_release(page);
}

void entity_commands(const setting *run) {
    bsk_app *app = open_app(open_bus(run), &sync_counts);
    check_counts(app, 0, 0); /* which waits for every partition to start */
    int64_t t0 = now();
    drive(run, (driver){app, run->n, IN_FLIGHT, .each.events = 1});
    report_rate(run->n, t0);
    check_counts(app, IN_FLIGHT, run->n / IN_FLIGHT);
}

void async_projection(const setting *run) {
    bsk_bus *bus = open_bus(run);
    bsk_app *app = open_app(bus, NULL);
    drive(run, (driver){app, run->n / EVENTS_AT_ONCE, IN_FLIGHT, .each.events = EVENTS_AT_ONCE});
    bsk_app_close(app);
    int64_t t0 = now();
    app = open_app(bus, &async_counts);
    bsk_projection_status status = {sizeof status, .partitions = 1};
    for (uint32_t i = 0; i < status.partitions; i++) {
        bsk_view_rows *page;
        OK(bsk_projection_get_status(app, "v", i, TIMEOUT_MS, &status));
        bsk_position end = {i, status.offset + status.lag};
        OK(bsk_read_view(app, "v", BSK_OPTIONS(bsk_query, .limit = 1, .after = &end), TIMEOUT_MS,
                         &page));
        bsk_release(page);
    }
    report_rate(run->n, t0);
    check_counts(app, IN_FLIGHT, run->n / IN_FLIGHT);
}

static void report_peak_memory(void) {
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    report((double)usage.ru_maxrss / 1024);
}

void many_entities(const setting *run) {
    drive(run, (driver){open_app(open_bus(run), NULL), run->n, run->n, .each.events = 1});
    report_peak_memory();
}

static int64_t count_events(bsk_app *app) {
    bsk_view_rows *page;
    OK(bsk_read_view(app, "v", NULL, TIMEOUT_MS, &page));
    int64_t count = 0;
    for (size_t i = 0; i < page->count; i++) count += page->rows[i].number;
    bsk_release(page);
    return count;
}

void many_timers(const setting *run) {
    bsk_app *app = open_app(open_bus(run), &sync_counts);
    drive(run, (driver){app, run->n / EVENTS_AT_ONCE, IN_FLIGHT,
                        .each = {.timers = EVENTS_AT_ONCE, .delay_ms = run->n / TIMERS_PER_MS}});
    while (count_events(app) < run->n / EVENTS_AT_ONCE) usleep(100000);
    check_counts(app, IN_FLIGHT, run->n / EVENTS_AT_ONCE / IN_FLIGHT);
    report_peak_memory();
}

static int64_t time_past_reads(bsk_app *app, const char *id, int64_t events) {
    for (int64_t i = 0; i < events; i += EVENTS_AT_ONCE)
        OK(bsk_command(app, "thing", id, BSK_MSG(order, &(order){.events = EVENTS_AT_ONCE}), NULL,
                       TIMEOUT_MS, NULL));
    int64_t t0 = now();
    for (uint64_t i = 0; i < PAST_READS; i++) {
        bsk_entity_state *then;
        bsk_as_of as_of = {sizeof as_of, true, .version = scramble(i) % (uint64_t)events};
        OK(bsk_read_entity(app, "thing", id, BSK_TYPE(tally), &as_of, TIMEOUT_MS, &then));
        CHECK((uint64_t)((const tally *)then->state.value)->events == as_of.version);
        bsk_release(then);
    }
    return now() - t0;
}

void past_reads(const setting *run) {
    bsk_app *app = open_app(open_bus(run), NULL);
    int64_t short_log = time_past_reads(app, "short", run->n / 100);
    report((double)time_past_reads(app, "long", run->n) / (double)short_log);
}
