/* A service, such as buskerd: a runtime that serves its bus, its applications and a directory until
 * it is told to stop. This folder is libbusker-service. It holds the settings, access rules, store
 * commands and console, and uses only the public headers, src/base and src/program. The main thread
 * starts the runtime, and then waits for signals. */
#include "access.h"
#include "base/options.h"
#include "notify.h"
#include "program/program.h"
#include "program/report.h"
#include "program/signals.h"
#include "settings.h"
#include "store_commands.h"
#include "trimmer.h"

#include <busker/busker.h>
#include <busker/postgres.h>
#include <busker/service.h>
#include <busker/sqlite.h>
#include <stdio.h>
#include <stdlib.h>

enum { DRAIN_STEP_MS = 100, SHUTDOWN_MS = 5000 };

typedef struct {
    bsk_service service;
    bsk_keypair keypair;
    access_rules rules; /* as they were at the start */
    token_store tokens;
    config_file reloaded; /* the last that was valid; it has no name before the first reload */
    bsk_log_level log_level;
    bsk_store *store;
    bsk_runtime *rt;
    bsk_bus *bus;
    bsk_spaces *spaces;
    bsk_app **apps;
    size_t app_count;
    bsk_service_node node; /* zeroed until the service's own `open` is due */
    bsk_net *net;
    bsk_cluster *cluster;
    console *console;
    trimmer trimmer;
    api_server *api;
} broker;

static bsk_net_options net_options(const broker *self) {
    return (bsk_net_options){
        .size = sizeof(bsk_net_options),
        .listen = settings.listen.count ? NULL : BSK_DEFAULT_URL,
        .also_listen = (const char *const *)settings.listen.items,
        .also_listen_count = settings.listen.count,
        .socket_mode = settings_socket_mode(),
        .advertise = settings.advertise,
        .name = settings.name,
        .serve_directory = true,
        .keypair = settings.key ? &self->keypair : NULL,
        .rights = settings.key ? self->rules.keys : NULL,
        .insecure = settings.insecure,
        .heartbeat_ms = settings.heartbeat_ms,
        .link_timeout_ms = settings.link_timeout_ms,
    };
}

/* Checks one address alone, so that a mistake is reported with its own line of the file. */
static bsk_err check_address(bsk_net_options net, const char *url) {
    net.listen = url;
    net.also_listen_count = 0;
    bsk_err err = bsk_net_check(&net);
    if (err == BSK_EDENIED)
        err = bsk_fail(BSK_EINVAL,
                       "%s is not loopback, so it needs --key and --allow, or --insecure", url);
    return settings_blame_value("listen", url, err);
}

/* All that can be done with the settings before anything is opened. */
static bsk_err prepare(broker *self) {
    bsk_err err = BSK_OK;
    if (settings.key) err = settings_blame("key", bsk_keypair_read(settings.key, &self->keypair));
    if (!err) err = access_read(&settings.file, false, &self->rules);
    if (!err) err = settings_blame("http", console_check(&settings.http));
    if (!err) err = settings_blame("api", api_check(&settings.api, self->rules.token_count));
    if (err) return err;
    bsk_net_options net = net_options(self);
    for (size_t i = 0; !err && i < settings.listen.count; i++)
        err = check_address(net, settings.listen.items[i]);
    return err ? err : settings_blame("listen", bsk_net_check(&net));
}

static bsk_err start(broker *self) {
    uint64_t largest =
        settings.max_payload > settings.max_space ? settings.max_payload : settings.max_space;
    const bsk_runtime_options runtime = {
        .size = sizeof runtime,
        .workers = (uint32_t)settings.workers,
        .blocking_threads = (uint32_t)settings.blocking_threads,
        .cycle = (uint32_t)settings.cycle,
        .mailbox = (uint32_t)settings.mailbox,
        .spin_us = settings.spin_us,
        .slow_handler_ms = settings.slow_handler_ms,
        .max_message_bytes = (size_t)(largest + ENVELOPE_BYTES),
        .logger = report_logger(&self->log_level),
    };
    bsk_net_options net = net_options(self);
    bsk_err err = bsk_start(&runtime, &self->rt);
    return err ? err : bsk_net_start(self->rt, &net, &self->net);
}

static bsk_err open_store(broker *self) {
    bsk_logger logger = report_logger(&self->log_level);
    if (settings.store)
        return bsk_postgres_open(settings.store,
                                 BSK_OPTIONS(bsk_postgres_options, .schema = settings.schema,
                                             .timeout_ms = settings.store_timeout_ms,
                                             .readers = (uint32_t)settings.store_readers,
                                             .logger = logger),
                                 &self->store);
    return bsk_sqlite_open(settings.data,
                           BSK_OPTIONS(bsk_sqlite_options, .max_bytes = settings.max_store,
                                       .min_free_bytes = settings.min_free, .logger = logger),
                           &self->store);
}

static bsk_err join_cluster(broker *self) {
    return bsk_cluster_join(self->rt,
                            BSK_OPTIONS(bsk_cluster_options, .store = self->store, .net = self->net,
                                        .lease_ms = settings.lease_ms),
                            &self->cluster);
}

/* Called once the port is bound, so that a broker that cannot listen makes no store. A client that
 * comes in between keeps asking for the bus. */
static bsk_err open_bus(broker *self) {
    bsk_err err = open_store(self);
    if (!err && settings.store) err = join_cluster(self);
    char *declared = NULL;
    if (!err) err = text_list_join(&settings.declared, &declared);
    if (err) return err;
    const bsk_bus_options bus = {
        .size = sizeof bus,
        .serve = true,
        .store = self->store,
        .cluster = self->cluster,
        .max_payload_bytes = (size_t)settings.max_payload,
        .max_window_bytes = (size_t)settings.max_window,
        .max_channels = (uint32_t)settings.max_channels,
        .max_handles = settings.max_handles,
        .counted_channels = (uint32_t)settings.counted_channels,
        .remembered_producers = (uint32_t)settings.remembered_producers,
        .max_unsettled_bytes = (size_t)settings.max_unsettled,
        .declared = declared,
    };
    err = bsk_bus_open(self->rt, &bus, &self->bus);
    free(declared);
    return err;
}

static bsk_err open_spaces(broker *self) {
    const bsk_spaces_options spaces = {
        .size = sizeof spaces,
        .max_bytes = settings.max_space,
        .partitions = (uint32_t)settings.partitions,
        .snapshot_every = (uint32_t)settings.snapshot_every,
        .max_loaded = (uint32_t)settings.max_loaded,
        .idle_ms = settings.unload_after_ms,
    };
    return bsk_spaces_open(self->bus, &spaces, &self->spaces);
}

static bsk_err open_apps(broker *self) {
    const bsk_schema *const *schemas = self->service.apps;
    size_t count = 0;
    while (schemas && schemas[count]) count++;
    self->apps = (bsk_app **)calloc(count + 1, sizeof(bsk_app *));
    bsk_err err = self->apps ? BSK_OK : bsk_fail(BSK_ENOMEM, "out of memory");
    for (; !err && self->app_count < count; self->app_count++)
        err = bsk_app_open(self->bus, schemas[self->app_count], &self->apps[self->app_count]);
    return err;
}

static bsk_err open_hosted(broker *self) {
    bsk_err err = self->service.spaces ? open_spaces(self) : BSK_OK;
    if (!err) err = open_apps(self);
    if (err) return err;
    self->node = (bsk_service_node){self->rt, self->net, self->bus};
    if (!self->service.open) return BSK_OK;
    bsk_fail(BSK_EFAILED, "it could not start"); /* stands if `open` fails and gives no cause */
    return self->service.open(self->service.user, &self->node);
}

static void close_hosted(broker *self) {
    if (self->node.rt && self->service.close) self->service.close(self->service.user);
    while (self->app_count) bsk_app_close(self->apps[--self->app_count]);
    free((void *)self->apps);
    bsk_spaces_close(self->spaces);
}

/* Waits in short steps, so that a second signal can end the drain. */
static void drain(broker *self) {
    bsk_log(self->rt, BSK_LOG_INFO, "draining");
    api_drain(self->api);
    int64_t deadline = bsk_now_ms(self->rt) + settings.drain_ms;
    bsk_err err = bsk_bus_drain(self->bus, 0);
    while (err == BSK_ETIMEOUT && stop_requests() < 2 && bsk_now_ms(self->rt) < deadline)
        err = bsk_bus_drain(self->bus, DRAIN_STEP_MS);
    if (err) bsk_log(self->rt, BSK_LOG_WARNING, "stopping with work unfinished");
}

static void tell_of_change(void *rt, const char *name) {
    if (strcmp(name, "allow") != 0)
        bsk_log((bsk_runtime *)rt, BSK_LOG_WARNING, "%s has changed, which needs a restart", name);
}

static void apply_tokens(broker *self, access_rules *rules) {
    tokens_replace(&self->tokens, rules->tokens, rules->token_count);
    rules->tokens = NULL;
    api_tokens_changed(self->api);
}

static bsk_err apply_access(broker *self, const config_file *file) {
    access_rules rules;
    bsk_err err = access_read(file, true, &rules);
    if (!err && settings.key) err = bsk_net_set_rights(self->net, rules.keys);
    if (!err) apply_tokens(self, &rules);
    access_free(&rules);
    return err;
}

/* A mistake in the file must not keep a deleted key admitted, so the old rules' key files are
 * read again. */
static void keep_old_rules(broker *self) {
    char mistake[BSK_TEXT_MAX];
    snprintf(mistake, sizeof mistake, "%s", bsk_detail());
    bool keys_read = !apply_access(self, self->reloaded.name ? &self->reloaded : &settings.file);
    bsk_log(self->rt, BSK_LOG_ERROR, "not reloaded, so the old rules stay in force%s: %s",
            keys_read ? "" : ", even for keys whose files have gone", mistake);
}

static void reload(broker *self) {
    config_file file = {0};
    bsk_err err = settings.config ? config_read(settings.config, &file) : BSK_OK;
    if (!err) err = settings_try(&file);
    if (!err) err = apply_access(self, &file);
    if (err) {
        keep_old_rules(self);
        config_free(&file);
        return;
    }
    settings_compare(&file, tell_of_change, self->rt);
    config_free(&self->reloaded);
    self->reloaded = file;
    bsk_log(self->rt, BSK_LOG_INFO, "reloaded%s",
            settings.key                   ? " keys and rights"
            : tokens_in_use(&self->tokens) ? " tokens and rights"
                                           : ", but this broker uses no keys");
}

/* NULL if it listens only on ipc://, where file permissions guard the bus. */
static const char *first_tcp_url(const bsk_net *net) {
    for (size_t i = 0; bsk_net_url_at(net, i); i++)
        if (strncmp(bsk_net_url_at(net, i), "tcp://", strlen("tcp://")) == 0)
            return bsk_net_url_at(net, i);
    return NULL;
}

static bsk_err serve_http(broker *self) {
    const char *tcp_url = first_tcp_url(self->net);
    const console_broker shown = {self->rt,
                                  self->bus,
                                  self->store,
                                  settings.name,
                                  .url = BSK_OR(tcp_url, bsk_net_url(self->net)),
                                  .keyed = settings.key,
                                  .only_ipc = !tcp_url,
                                  .tokens = &self->tokens};
    const api_broker used = {self->rt, self->cluster, &self->tokens, (size_t)settings.max_payload,
                             .guarded = settings.key || !tcp_url};
    bsk_err err = self->console ? console_serve(self->console, shown) : BSK_OK;
    return err || !self->api ? err : api_serve(self->api, used);
}

static bsk_err serve(broker *self) {
    bsk_err err = serve_http(self);
    if (err) return err;
    printf("%s ready on %s\n", program.name, bsk_net_url(self->net));
    for (size_t i = 1; bsk_net_url_at(self->net, i); i++)
        printf("also on %s\n", bsk_net_url_at(self->net, i));
    if (self->console) printf("console on %s\n", console_url(self->console));
    if (self->api) printf("api on %s\n", api_url(self->api));
    err = program_flush();
    if (err) return err;
    notify_ready(self->rt);
    struct pollfd fds[1];
    while (!stop_requests()) {
        if (take_reload_request()) {
            notify_reloading(self->rt);
            reload(self);
            notify_ready(self->rt);
        } else {
            signals_poll(fds, 1, trimmer_tick(&self->trimmer, self->rt));
        }
    }
    notify_stopping(self->rt, settings.drain_ms);
    drain(self);
    return BSK_OK;
}

static int run(const bsk_service *service) {
    /* Static, since threads may still log after a shutdown that timed out. */
    static broker self = {.tokens.lock = PTHREAD_MUTEX_INITIALIZER};
    self.service = *service;
    program_raise_descriptor_limit();
    trimmer_begin(&self.trimmer);
    bsk_err err = settings_complete();
    self.log_level = (bsk_log_level)settings.log_level;
    if (settings.log_format == LOG_JSON) report_as_json();
    if (!err) err = prepare(&self);
    if (!err) apply_tokens(&self, &self.rules);
    if (!err) err = signals_catch();
    if (!err) signals_catch_reload();
    if (!err) err = start(&self);
    if (!err) err = console_open(self.rt, &settings.http, &self.console);
    if (!err) err = api_open(&settings.api, &self.api);
    if (!err) err = open_bus(&self);
    if (!err) err = open_hosted(&self);
    if (!err) err = serve(&self);
    int status = exit_status(err);
    api_close(self.api);
    console_close(self.console);
    close_hosted(&self);
    bsk_bus_close(self.bus);
    bsk_cluster_close(self.cluster);
    if (exit_status(bsk_shutdown(self.rt, SHUTDOWN_MS))) status = EXIT_FAILED;
    else bsk_store_close(self.store);
    access_free(&self.rules);
    tokens_replace(&self.tokens, NULL, false);
    config_free(&self.reloaded);
    trimmer_end(&self.trimmer);
    return status;
}

static int run_check(char **operands) {
    (void)operands;
    broker self = {0};
    bsk_err err = settings.config ? settings_complete()
                                  : bsk_fail(BSK_EINVAL, "check takes --config FILE; see --help");
    if (!err) err = prepare(&self);
    if (!err) say("%s is valid", settings.config);
    access_free(&self.rules);
    settings_free();
    return exit_status(err);
}

static const command check_command = {
    .name = "check",
    .summary = "check a configuration file, and the keys that it names",
    .usage = "--config FILE",
    .about = "Reads the file as a broker would, and names the first mistake with its line.\n"
             "It opens no port and no store, so a broker may be running.",
    .examples = "  $PROGRAM check --config /etc/busker/$PROGRAM.ini",
    .options =
        (const option[]){
            {"config", "FILE", "the file to check", .text = &settings.config, .letter = 'c'}, {0}},
    .run = run_check,
};

static const command *const commands[] = {
    &check_command, &backup_command, &restore_command, &verify_command, &copy_store_command, NULL,
};

static bsk_err begin(const bsk_service *given, bsk_service *service) {
    bsk_err err = BSK_READ_OPTIONS(service, given);
    bool named = service->name && *service->name;
    program_begin(named ? service->name : "bsk_service_main");
    program.own_version = service->version;
    if (!err && !named) err = bsk_fail(BSK_EINVAL, "a service needs a name");
    return err ? err : settings_define(service);
}

int bsk_service_main(int argc, char **argv, const bsk_service *service) {
    bsk_service own;
    bsk_err err = begin(service, &own);
    if (err) return exit_status(err);
    static const option_group common[] = {{"Other options", program_options}, {0}};
    const command *chosen = argc > 1 ? command_find(commands, argv[1]) : NULL;
    if (chosen) return command_run(chosen, common, argc - 1, argv + 1);
    int status = exit_status(settings_parse(argc, argv));
    if (status == EXIT_DONE) {
        if (program.help) status = exit_status(settings_print_help(own.about, commands));
        else if (program.version) status = exit_status(program_print_version());
        else status = run(&own);
    }
    settings_free();
    return status;
}
