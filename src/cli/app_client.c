#include "cli/app_client.h"

#include "program/report.h"

int64_t app_timeout_ms = STORE_WAIT_MS;

const option app_options[] = {
    {"timeout", "DURATION", "how long to wait for each answer (default 15s)", .ms = &app_timeout_ms,
     .forever = true},
    {0},
};

bsk_err app_open(app_client *self, const char *name) {
    bsk_err err = client_open(&self->broker);
    return err ? err : bsk_app_connect(self->broker.bus, name, &self->app);
}

int app_close(app_client *self, bsk_err err) {
    int status = exit_status(err);
    bsk_app_close(self->app);
    client_close(&self->broker);
    return status;
}
