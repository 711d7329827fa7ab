#include "net/settings.h"

#include "base/memory.h"
#include "base/options.h"
#include "base/table.h"

enum { LONGEST_TIMEOUT_MS = 24 * 3600 * 1000 };

bool bsk_key_allowed(const bsk_net_settings *settings, bsk_bytes key) {
    bsk_buf *grant = settings->keyring ? bsk_keyring_find(settings->keyring, key) : NULL;
    bool allowed = grant;
    bsk_buf_unref(grant);
    return allowed;
}

bsk_err bsk_destination_of(const bsk_net_settings *settings, bsk_bytes url,
                           const bsk_curve_key *key, bsk_destination *out) {
    *out = (bsk_destination){0};
    bsk_url parsed;
    bsk_err err = bsk_url_parse(url, &parsed);
    if (err) return err;
    bsk_put(out->url, url);
    if (!parsed.ipc && (parsed.port == 0 || strcmp(parsed.host, "*") == 0))
        return bsk_fail(BSK_EINVAL, "bad URL '%s': port 0 and host * are only for listening",
                        out->url);
    for (size_t i = 0; !key && i < settings->peer_count; i++)
        if (settings->peers[i].has_key && strcmp(settings->peers[i].url, out->url) == 0)
            key = &settings->peers[i].key;
    if (!key && settings->has_server_key) key = &settings->server_key;
    if (!key && settings->encrypted)
        return bsk_fail(BSK_EINVAL, "no server key is known for %s", out->url);
    if (key && !settings->encrypted)
        return bsk_fail(BSK_EINVAL, "%s has a key, so this node needs a keypair too", out->url);
    out->has_key = key;
    if (key) out->key = *key;
    return BSK_OK;
}

static bsk_err copy_url(char out[static BSK_URL_MAX], const char *url) {
    bsk_err err = url ? bsk_url_check(url) : BSK_OK;
    if (!err) bsk_put(out, bsk_text(url));
    return err;
}

static bsk_err add_listen_url(bsk_net_settings *settings, const char *url) {
    if (settings->listen_count == BSK_LISTEN_MAX)
        return bsk_fail(BSK_EINVAL, "a node listens on at most %d addresses", BSK_LISTEN_MAX);
    return copy_url(settings->listen[settings->listen_count++], url ? url : "");
}

static bsk_err read_listen(bsk_net_settings *settings, const bsk_net_options *given) {
    if (given->socket_mode > 0777) return bsk_fail(BSK_EINVAL, "socket_mode is at most 0777");
    settings->socket_mode = given->socket_mode;
    bsk_err err = given->listen ? add_listen_url(settings, given->listen) : BSK_OK;
    for (size_t i = 0; !err && given->also_listen && i < given->also_listen_count; i++)
        err = add_listen_url(settings, given->also_listen[i]);
    return err;
}

static bsk_err check_advertised(const char *url) {
    return bsk_destination_of(&(bsk_net_settings){0}, bsk_text(url), NULL, &(bsk_destination){0});
}

static bsk_err read_keys(bsk_net_settings *settings, const bsk_net_options *given) {
    settings->insecure = given->insecure;
    settings->has_server_key = given->server_key;
    if (given->server_key) settings->server_key = *given->server_key;
    if (!given->keypair) {
        if (!given->server_key && !given->allowed_count && !given->rights) return BSK_OK;
        return bsk_fail(BSK_EINVAL, "a server key or allowed keys need a keypair of our own");
    }
    size_t count = given->allowed ? given->allowed_count : 0;
    if (settings->listen_count && !count && !given->rights)
        return bsk_fail(BSK_EINVAL, "listening with a keypair needs at least one allowed key");
    settings->encrypted = true;
    settings->keypair = *given->keypair;
    settings->keyring = bsk_zalloc(settings->mem, sizeof *settings->keyring);
    if (settings->keyring) settings->keyring->mem = settings->mem;
    settings->trusted = bsk_alloc(settings->mem, (count + 1) * sizeof(bsk_curve_key));
    if (!settings->keyring || !settings->trusted) return bsk_no_memory();
    bsk_put(settings->trusted, (bsk_bytes){given->allowed, count * sizeof(bsk_curve_key)});
    settings->trusted[count] = given->keypair->public_key;
    settings->trusted_count = count + 1;
    bsk_err err =
        bsk_keyring_replace(settings->keyring, given->rights, settings->trusted, count + 1);
    return err ? err : bsk_keypair_check(given->keypair);
}

static bsk_err read_directory(bsk_net_settings *settings, const bsk_net_options *given) {
    settings->serve_directory = given->serve_directory;
    if (given->serve_directory && given->directory)
        return bsk_fail(BSK_EINVAL, "a node that serves the directory cannot use another");
    settings->peers = bsk_zalloc(settings->mem, given->peer_count * sizeof(bsk_destination));
    if (!settings->peers) return bsk_no_memory();
    for (size_t i = 0; i < given->peer_count; i++, settings->peer_count++) {
        const bsk_endpoint *peer = &given->peers[i];
        bsk_err err =
            bsk_destination_of(settings, bsk_text(peer->url), peer->key, &settings->peers[i]);
        if (err) return err;
    }
    if (!given->directory) return BSK_OK;
    bsk_destination directory;
    bsk_err err = bsk_destination_of(settings, bsk_text(given->directory), NULL, &directory);
    memcpy(settings->directory, directory.url, sizeof directory.url);
    return err;
}

static bsk_err read_pace(bsk_net_settings *settings, const bsk_net_options *given) {
    settings->link_timeout_ms = BSK_OR(given->link_timeout_ms, 10000);
    settings->heartbeat_ms = BSK_OR(given->heartbeat_ms, 1000);
    settings->piece_bytes = BSK_OR(given->piece_bytes, (size_t)128 << 10);
    if (settings->link_timeout_ms < 0 || settings->link_timeout_ms > LONGEST_TIMEOUT_MS ||
        settings->heartbeat_ms < 0 || settings->heartbeat_ms > LONGEST_TIMEOUT_MS)
        return bsk_fail(BSK_EINVAL, "the heartbeat and the link timeout are from 1 ms to a day");
    if (settings->piece_bytes > BSK_PIECE_MAX)
        return bsk_fail(BSK_EINVAL, "piece_bytes is at most 1 MiB");
    return BSK_OK;
}

bsk_err bsk_settings_read(bsk_net_settings *settings, const bsk_allocator *mem,
                          const bsk_net_options *options) {
    *settings = (bsk_net_settings){.mem = mem};
    bsk_net_options given;
    bsk_err err = BSK_READ_OPTIONS(&given, options);
    if (!err && given.name) err = bsk_check_name("node's name", bsk_text(given.name));
    if (!err) bsk_put(settings->name, bsk_text(given.name));
    if (!err) err = read_listen(settings, &given);
    if (!err) err = copy_url(settings->advertise, given.advertise);
    if (!err) err = read_keys(settings, &given);
    if (!err && given.advertise) err = check_advertised(given.advertise);
    if (!err) err = read_directory(settings, &given);
    return err ? err : read_pace(settings, &given);
}

void bsk_settings_free(bsk_net_settings *settings) {
    bsk_free(settings->mem, settings->peers);
    bsk_free(settings->mem, settings->trusted);
    bsk_rights_free(settings->keyring);
    explicit_bzero(&settings->keypair, sizeof settings->keypair);
}
