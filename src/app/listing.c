/* Listing projections: a survey names the applications, each application's supervisor its
 * projectors, and each actualizer gives its status. */
#include "actor/internal.h"
#include "app/app.h"
#include "app/supervisor.h"
#include <busker/admin.h>

/* A silent partition may take this share of the time that is left, so the rest are still listed. */
enum { TIMEOUT_DIVISOR = 4 };

typedef struct {
    bsk_bus *bus;
    void (*visit)(void *user, const bsk_projection_info *projection);
    void *user;
    int64_t deadline_ms;
    bsk_error failure;
} listing;

static int64_t time_left_ms(const listing *self) {
    return BSK_MAX(self->deadline_ms - bsk_now_ms(self->bus->rt), 0);
}

static void list_partitions(const listing *self, bsk_app *app, const Busker__V1__Projector *of) {
    char name[BSK_PART_MAX + 1];
    bsk_copy_line(name, sizeof name, bsk_from_proto(of->name));
    for (uint32_t i = 0; i < BSK_MIN(of->partitions, BSK_MOST_PARTITIONS); i++) {
        bsk_projection_status status = {.size = sizeof status, .partitions = of->partitions};
        bsk_err err =
            bsk_projection_get_status(app, name, i, time_left_ms(self) / TIMEOUT_DIVISOR, &status);
        if (err) {
            status.error = err;
            bsk_copy_line(status.error_text, sizeof status.error_text, bsk_text(bsk_detail()));
        }
        self->visit(self->user, &(bsk_projection_info){app->name, name, i, !err, &status});
    }
}

static bsk_err list_app(const listing *self, const char *name) {
    bsk_bus *bus = self->bus;
    bsk_pid supervisor;
    if (bus->local && !bus->served && /* it has no app server to say so */
        bsk_lookup(bus->rt, bsk_app_supervisor_name_of(bus, bsk_text(name)).text, &supervisor))
        return bsk_fail(BSK_ENOTFOUND, "no node hosts '%s'", name);
    bsk_app *app;
    bsk_reply_mail *reply = NULL;
    bsk_err err = bsk_app_connect(bus, name, &app);
    if (!err) err = bsk_app_ask_projectors(app, time_left_ms(self), &reply);
    for (size_t i = 0; !err && i < reply->n_projectors; i++)
        list_partitions(self, app, reply->projectors[i]);
    bsk_release(reply);
    bsk_app_close(app);
    return err;
}

static void list_if_hosted(void *user, const bsk_app_info *app) {
    listing *self = user;
    bsk_err err = self->failure.code ? BSK_OK : list_app(self, app->name);
    if (err && err != BSK_ENOTFOUND) self->failure = bsk_error_of(bsk_wrap(err, "%s", app->name));
}

bsk_err bsk_list_projections(bsk_bus *bus, const char *app, int64_t timeout_ms,
                             void (*visit)(void *user, const bsk_projection_info *projection),
                             void *user) {
    listing self = {bus, visit, user, .deadline_ms = bsk_later(bsk_now_ms(bus->rt), timeout_ms, 1)};
    if (app) return list_app(&self, app);
    bsk_err err = bsk_survey(
        bus, BSK_OPTIONS(bsk_survey_options, .user = &self, .app = list_if_hosted), timeout_ms);
    return err || !self.failure.code ? err : bsk_fail(self.failure.code, "%s", self.failure.text);
}
