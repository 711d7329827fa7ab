/* A service with a setting of each kind. It hosts "listed", and from `open` an application named by
 * --app, in which it adds --step to a counter. It prints its settings and the counter's version.
 * $FLAW is the name of a mistake to make in its declaration. With $SPACES it hosts Spaces. */
#include <busker/service.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TIMEOUT_MS = 30000, MOST_SETTINGS = 32 };

typedef struct {
    uint64_t amount;
} add, added, total;
BSK_FLAT_MESSAGE(add);
BSK_FLAT_MESSAGE(added);
BSK_FLAT_MESSAGE(total);

static bsk_err decide(bsk_decision *out, const total *state, const add *command) {
    (void)state;
    return bsk_emit_event(out, BSK_MSG(added, command));
}

static bsk_err apply(const bsk_event *event, total *state, const added *msg) {
    (void)event;
    state->amount += msg->amount;
    return BSK_OK;
}
BSK_ENTITY(counter, total, (add, decide), (added, apply));

static const bsk_view changes = {sizeof changes, "changes", .fold = BSK_COUNT};
static const bsk_schema listed = {sizeof listed, "listed", BSK_ENTITIES(counter),
                                  .views = BSK_LIST(bsk_view, &changes), .partitions = 1};

typedef struct {
    const char *app_name, *notes;
    bool loud;
    uint64_t step;
    int64_t wait_ms;
    bsk_app *app;
} program;

static bsk_err open_app(void *user, const bsk_service_node *node) {
    program *self = user;
    printf("open %s %s %d %" PRIu64 " %" PRId64 "\n", self->app_name, self->notes, self->loud,
           self->step, self->wait_ms);
    bsk_schema schema = listed;
    schema.name = self->app_name;
    bsk_receipt receipt;
    bsk_err err = bsk_app_open(node->bus, &schema, &self->app);
    if (!err)
        err = bsk_command(self->app, "counter", "a", BSK_MSG(add, &(add){self->step}), NULL,
                          TIMEOUT_MS, &receipt);
    if (!err) printf("version %" PRIu64 "\n", receipt.version);
    return err;
}

static void close_app(void *user) {
    bsk_app_close(((program *)user)->app);
    puts("closed");
}

static bool flawed(const char *flaw) {
    const char *wanted = getenv("FLAW");
    return wanted && strcmp(wanted, flaw) == 0;
}

/* Fills the list with switches, to as many settings as a service may have and `excess` more. */
static void pad(const bsk_service_setting **list, size_t excess) {
    static bsk_service_setting switches[MOST_SETTINGS + 1];
    static char names[MOST_SETTINGS + 1][32];
    static bool unused;
    for (size_t i = 0; i < MOST_SETTINGS + excess; i++) {
        if (list[i]) continue;
        snprintf(names[i], sizeof names[i], "switch-%zu", i);
        switches[i] = (bsk_service_setting){sizeof *switches, names[i], .flag = &unused};
        list[i] = &switches[i];
    }
}

int main(int argc, char **argv) {
    program self = {"own", "none", .step = 1, .wait_ms = 1000};
    bsk_service_setting loud = {sizeof loud, "loud", "a switch", .flag = &self.loud};
    const bsk_service_setting *settings[MOST_SETTINGS + 2] = {
        BSK_OPTIONS(bsk_service_setting, "app", "the application's name", .text = &self.app_name),
        BSK_OPTIONS(bsk_service_setting, "notes", "a file", .path = &self.notes),
        BSK_OPTIONS(bsk_service_setting, "step", "what to add", .count = &self.step),
        BSK_OPTIONS(bsk_service_setting, "wait", "a duration", .ms = &self.wait_ms),
        &loud,
    };
    pad(settings, flawed("too many"));
    if (flawed("taken")) loud.name = "listen";
    if (flawed("twice")) loud.name = "step";
    if (flawed("malformed")) loud.name = "a=b";
    if (flawed("two targets")) loud.count = &self.step;
    bsk_service service = {
        .size = sizeof service,
        .name = flawed("unnamed") ? NULL : "tally",
        .about = "Counts for the tests.",
        .version = "4.5",
        .apps = BSK_LIST(bsk_schema, &listed, flawed("app twice") ? &listed : NULL),
        .spaces = getenv("SPACES") != NULL,
        .settings = settings,
        .open = open_app,
        .close = close_app,
        .user = &self,
    };
    return bsk_service_main(argc, argv, &service);
}
