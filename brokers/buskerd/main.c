/* buskerd: a runtime that serves its bus, Spaces and a directory until it is told to stop. */
#include "libpq_loader.h"
#include "program/keyfile.h"
#include "program/program.h"
#include "program/report.h"
#include "program/signals.h"
#include "settings.h"
#include "store_commands.h"

#include <busker/busker.h>
#include <busker/sqlite.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { DRAIN_STEP_MS = 100, SHUTDOWN_MS = 5000 };

typedef struct {
    bsk_keypair keypair;
    key_list allowed;
    bsk_log_level log_level;
    bsk_store *store;
    bsk_runtime *rt;
    bsk_bus *bus;
    bsk_spaces *spaces;
    bsk_net *net;
    bsk_cluster *cluster;
} broker;

static bsk_err read_keys(broker *self) {
    bsk_err err = settings.key ? keyfile_read_pair(settings.key, &self->keypair) : BSK_OK;
    for (size_t i = 0; !err && i < settings.allow.count; i++)
        err = keyfile_collect(settings.allow.items[i], &self->allowed);
    return err;
}

static bsk_err start(broker *self) {
    uint64_t largest =
        settings.max_payload > settings.max_space ? settings.max_payload : settings.max_space;
    const bsk_runtime_options runtime = {
        .size = sizeof runtime,
        .workers = (uint32_t)settings.workers,
        .spin_us = settings.spin_us,
        .max_message_bytes = (size_t)(largest + ENVELOPE_BYTES),
        .logger = report_logger(&self->log_level),
    };
    const bsk_net_options net = {
        .size = sizeof net,
        .listen = settings.listen,
        .advertise = settings.advertise,
        .name = settings.name,
        .serve_directory = true,
        .keypair = settings.key ? &self->keypair : NULL,
        .allowed = self->allowed.keys,
        .allowed_count = self->allowed.count,
        .insecure = settings.insecure,
        .heartbeat_ms = settings.heartbeat_ms,
        .link_timeout_ms = settings.link_timeout_ms,
    };
    bsk_err err = bsk_start(&runtime, &self->rt);
    if (!err) err = bsk_net_start(self->rt, &net, &self->net);
    if (err != BSK_EDENIED) return err;
    return bsk_fail(BSK_EINVAL, "%s is not loopback, so it needs --key and --allow, or --insecure",
                    settings.listen);
}

static bsk_err open_store(broker *self) {
    bsk_logger logger = report_logger(&self->log_level);
    if (settings.store)
        return open_postgres(
            settings.store,
            BSK_OPTIONS(bsk_postgres_options, .schema = settings.schema, .logger = logger),
            &self->store);
    (void)signal(SIGXFSZ, SIG_IGN); /* a file size limit is then one more full disk */
    return bsk_sqlite_open(
        settings.data,
        BSK_OPTIONS(bsk_sqlite_options, .max_bytes = settings.max_store, .logger = logger),
        &self->store);
}

static bsk_err join_cluster(broker *self) {
    return bsk_cluster_join(self->rt,
                            BSK_OPTIONS(bsk_cluster_options, .store = self->store, .net = self->net,
                                        .lease_ms = settings.lease_ms),
                            &self->cluster);
}

/* After the port is ours, so that a broker that cannot listen makes no store. A client that comes
 * in between keeps asking for the bus. */
static bsk_err open_bus(broker *self) {
    bsk_err err = open_store(self);
    if (!err && settings.store) err = join_cluster(self);
    if (err) return err;
    const bsk_bus_options bus = {
        .size = sizeof bus,
        .serve = true,
        .store = self->store,
        .cluster = self->cluster,
        .max_payload = (size_t)settings.max_payload,
        .max_window_bytes = (size_t)settings.max_window,
        .max_channels = (uint32_t)settings.max_channels,
    };
    return bsk_bus_open(self->rt, &bus, &self->bus);
}

static bsk_err open_spaces(broker *self) {
    const bsk_spaces_options spaces = {
        .size = sizeof spaces,
        .max_bytes = settings.max_space,
        .partitions = (uint32_t)settings.partitions,
    };
    return bsk_spaces_open(self->bus, &spaces, &self->spaces);
}

/* In steps, so that a second signal can cut it short. */
static void drain(broker *self) {
    bsk_log(self->rt, BSK_LOG_INFO, "draining");
    int64_t deadline = bsk_now_ms(self->rt) + settings.drain_ms;
    bsk_err err = bsk_bus_drain(self->bus, 0);
    while (err == BSK_ETIMEOUT && stop_requests() < 2 && bsk_now_ms(self->rt) < deadline)
        err = bsk_bus_drain(self->bus, DRAIN_STEP_MS);
    if (err) bsk_log(self->rt, BSK_LOG_WARNING, "stopping with work unfinished");
}

static bsk_err serve(broker *self) {
    printf("buskerd ready on %s\n", bsk_net_url(self->net));
    bsk_err err = program_flush();
    if (err) return err;
    struct pollfd fds[1];
    while (!stop_requests()) signals_poll(fds, 1, BSK_FOREVER);
    drain(self);
    return BSK_OK;
}

static int run(void) {
    static broker self; /* stragglers may still log after a shutdown that timed out */
    self.log_level = program.verbose ? BSK_LOG_DEBUG : BSK_LOG_INFO;
    program_raise_descriptor_limit();
    bsk_err err = read_keys(&self);
    if (!err) err = signals_catch();
    if (!err) err = start(&self);
    if (!err) err = open_bus(&self);
    if (!err) err = open_spaces(&self);
    if (!err) err = serve(&self);
    int status = exit_status(err);
    bsk_spaces_close(self.spaces);
    bsk_bus_close(self.bus);
    bsk_cluster_close(self.cluster);
    if (exit_status(bsk_shutdown(self.rt, SHUTDOWN_MS))) status = EXIT_FAILED;
    else bsk_store_close(self.store);
    free(self.allowed.keys);
    return status;
}

static const command *const commands[] = {
    &backup_command, &restore_command, &verify_command, &copy_store_command, NULL,
};

int main(int argc, char **argv) {
    program_begin("buskerd");
    static const option_group common[] = {{"Other options", program_options}, {0}};
    const command *chosen = argc > 1 ? command_find(commands, argv[1]) : NULL;
    if (chosen) return command_run(chosen, common, argc - 1, argv + 1);
    int status = exit_status(settings_parse(argc, argv));
    if (status == EXIT_DONE) {
        if (program.help) status = exit_status(settings_print_help(commands));
        else if (program.version) status = exit_status(program_print_version());
        else status = run();
    }
    settings_free();
    return status;
}
