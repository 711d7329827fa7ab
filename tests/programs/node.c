/* A node for tests to drive: node [SETTING=VALUE...]. It obeys lines on standard input until that
 * ends, and prints a line for each event.
 *
 *     connect URL | find NAME          done NODE, or failed TEXT
 *     watch PID                        done; later: down PID REASON TEXT
 *     send PID FIRST COUNT PADDING     done; there: got NUMBER SENDER; here: error CODE TEXT
 *     echo PID FIRST COUNT PADDING     the same, and each is sent back
 *     pass PID NEXT LAST NUMBER        NUMBER goes to PID, on to NEXT, and on to LAST */
#include <busker/busker.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { TIMEOUT_MS = 30000, MOST = 8, LINE_MAX_BYTES = 512 };

/* It visits each PID of its route that is set. On the wire, patterned padding follows it. */
typedef struct {
    uint64_t number, padding;
    bsk_pid route[2];
} parcel;

static size_t parcel_size(const void *value) {
    return sizeof(parcel) + ((const parcel *)value)->padding;
}

static void parcel_encode(const void *value, uint8_t *out) {
    memcpy(out, value, sizeof(parcel));
    for (size_t i = sizeof(parcel), size = parcel_size(value); i < size; i++)
        out[i] = (uint8_t)(i % 251);
}

static bsk_err parcel_decode(bsk_bytes wire, const bsk_allocator *allocator, void *value) {
    (void)allocator;
    const uint8_t *in = wire.data;
    if (wire.size < sizeof(parcel)) return bsk_fail(BSK_EBADMSG, "too short");
    memcpy(value, in, sizeof(parcel));
    bool whole = wire.size == parcel_size(value);
    for (size_t i = sizeof(parcel); whole && i < wire.size; i++) whole = in[i] == i % 251;
    return whole ? BSK_OK : bsk_fail(BSK_EBADMSG, "damaged");
}

static const bsk_codec parcel_codec = {"test.parcel", parcel_size, parcel_encode, parcel_decode};
static BSK_MESSAGE(parcel, .codec = &parcel_codec);

/* With no count, it is a watch. */
typedef struct {
    bsk_pid to;
    parcel first;
    uint64_t count;
} order;
static BSK_MESSAGE(order);

static bsk_err on_order(bsk_ctx *ctx, bsk_none *none, const order *given) {
    bsk_err err = given->count ? BSK_OK : bsk_watch(ctx, given->to);
    parcel next = given->first;
    for (uint64_t i = 0; !err && i < given->count; i++, next.number++)
        err = bsk_send(ctx, given->to, BSK_MSG(parcel, &next));
    return err ? bsk_refuse(ctx, bsk_defer(ctx), err) : bsk_reply(ctx, BSK_MSG(bsk_none, none));
}

static bsk_err on_parcel(bsk_ctx *ctx, bsk_none *none, const parcel *got) {
    (void)none;
    printf("got %" PRIu64 " %s\n", got->number, bsk_pid_print(bsk_sender(ctx)).text);
    parcel onward = {got->number, got->padding, {got->route[1]}};
    return got->route[0].node ? bsk_send(ctx, got->route[0], BSK_MSG(parcel, &onward)) : BSK_OK;
}

static bsk_err on_down(bsk_ctx *ctx, bsk_none *none, const bsk_down *down) {
    (void)ctx;
    (void)none;
    printf("down %s %s %s\n", bsk_pid_print(down->pid).text, bsk_end_name(down->reason),
           down->text);
    return BSK_OK;
}

static bsk_err on_error(bsk_ctx *ctx, bsk_none *none, const bsk_error *error) {
    (void)ctx;
    (void)none;
    printf("error %d %s\n", error->code, error->text);
    return BSK_OK;
}
BSK_ACTOR(clerk, bsk_none, (order, on_order), (parcel, on_parcel), (bsk_down, on_down),
          (bsk_error, on_error));

static void print_log(void *user, bsk_log_level level, const char *line) {
    (void)user;
    (void)level;
    printf("log %s\n", line);
}

static uint64_t number(const char *word) {
    return strtoull(word, NULL, 10);
}

static bsk_err read_order(char **words, bsk_pid self, order *out) {
    *out = (order){0};
    bsk_err err = bsk_pid_parse(words[1], &out->to);
    if (err || strcmp(words[0], "watch") == 0) return err;
    if (strcmp(words[0], "pass") == 0) {
        out->count = 1;
        out->first.number = number(words[4]);
        err = bsk_pid_parse(words[2], &out->first.route[0]);
        return err ? err : bsk_pid_parse(words[3], &out->first.route[1]);
    }
    out->first = (parcel){.number = number(words[2]), .padding = number(words[4])};
    out->count = number(words[3]);
    if (strcmp(words[0], "echo") == 0) out->first.route[0] = self;
    return BSK_OK;
}

static void obey(bsk_runtime *rt, bsk_net *net, bsk_pid self, char *line) {
    char *words[5];
    for (size_t i = 0; i < 5; i++) words[i] = line ? strsep(&line, " \n") : "";
    bsk_node node = 0;
    order given;
    bsk_err err;
    if (strcmp(words[0], "connect") == 0) err = bsk_net_connect(net, words[1], TIMEOUT_MS, &node);
    else if (strcmp(words[0], "find") == 0) err = bsk_net_find(net, words[1], TIMEOUT_MS, &node);
    else if (!(err = read_order(words, self, &given)))
        err = bsk_ask(rt, self, BSK_MSG(order, &given), TIMEOUT_MS, BSK_NO_OUT);
    if (err) printf("failed %s\n", bsk_detail());
    else printf("done %" PRIx64 "\n", node);
}

typedef struct {
    bsk_net_options net;
    bsk_endpoint peers[MOST];
    bsk_keypair keypair;
    bsk_curve_key server_key, allowed[MOST];
} settings;

static bsk_err read_key_setting(settings *s, const char *name, const char *value) {
    bsk_curve_key *key;
    if (strcmp(name, "public") == 0) key = &s->keypair.public_key;
    else if (strcmp(name, "secret") == 0) key = &s->keypair.secret_key;
    else if (strcmp(name, "server_key") == 0) s->net.server_key = key = &s->server_key;
    else if (strcmp(name, "allow") == 0 && s->net.allowed_count < MOST)
        key = &s->allowed[s->net.allowed_count++];
    else return bsk_fail(BSK_EINVAL, "bad setting %s", name);
    s->net.keypair = &s->keypair;
    return bsk_key_parse(value, key);
}

static bsk_err read_setting(settings *s, char *value) {
    const char *name = strsep(&value, "=");
    if (!value) return bsk_fail(BSK_EINVAL, "%s has no value", name);
    if (strcmp(name, "listen") == 0) s->net.listen = value;
    else if (strcmp(name, "advertise") == 0) s->net.advertise = value;
    else if (strcmp(name, "name") == 0) s->net.name = value;
    else if (strcmp(name, "directory") == 0) s->net.directory = value;
    else if (strcmp(name, "serve_directory") == 0) s->net.serve_directory = number(value);
    else if (strcmp(name, "insecure") == 0) s->net.insecure = number(value);
    else if (strcmp(name, "heartbeat") == 0) s->net.heartbeat_ms = (int64_t)number(value);
    else if (strcmp(name, "timeout") == 0) s->net.link_timeout_ms = (int64_t)number(value);
    else if (strcmp(name, "piece") == 0) s->net.piece_bytes = number(value);
    else if (strcmp(name, "peer") == 0 && s->net.peer_count < MOST)
        s->peers[s->net.peer_count++].url = value;
    else return read_key_setting(s, name, value);
    return BSK_OK;
}

int main(int argc, char **argv) {
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    settings s = {.net = {.size = sizeof s.net, .peers = s.peers, .allowed = s.allowed}};
    bsk_runtime *rt = NULL;
    bsk_net *net = NULL;
    bsk_pid self = BSK_NO_PID;
    bsk_err err = BSK_OK;
    for (int i = 1; !err && i < argc; i++) err = read_setting(&s, argv[i]);
    if (!err) err = bsk_start(BSK_OPTIONS(bsk_runtime_options, .logger.write = print_log), &rt);
    if (!err) err = bsk_spawn(rt, BSK_ZERO_STATE(clerk), BSK_NO_MSG, NULL, &self);
    if (!err) err = bsk_net_start(rt, &s.net, &net);
    if (err) printf("failed %s\n", bsk_detail());
    else printf("done %s %s\n", bsk_pid_print(self).text, s.net.listen ? bsk_net_url(net) : "-");
    for (char line[LINE_MAX_BYTES]; !err && fgets(line, sizeof line, stdin);)
        obey(rt, net, self, line);
    return bsk_shutdown(rt, TIMEOUT_MS) || err;
}
