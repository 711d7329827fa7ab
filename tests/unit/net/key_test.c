/* Keys, and what is said when they do not agree. */
#include "net/key_pins.h"
#include "support/net_node.h"

/* Which end of a failing handshake closes first is a race, and must not change the verdict. */
enum { ROUNDS = 50 };

typedef struct {
    bsk_keypair server, client, stranger;
} cast;

static cast new_cast(void) {
    return (cast){net_keypair(), net_keypair(), net_keypair()};
}

static net_node *locked_server(world *w, const cast *keys) {
    return net_node_new(w, NET(.listen = net_free_url(), .serve_directory = true,
                               .keypair = &keys->server, .allowed = &keys->client.public_key,
                               .allowed_count = 1));
}

static net_node *client_with(world *w, const bsk_keypair *own, const bsk_keypair *server) {
    return net_node_new(w, NET(.keypair = own, .server_key = &server->public_key));
}

static void assert_always_denied(const net_node *client, const net_node *server, const char *why) {
    for (int i = 0; i < ROUNDS; i++) {
        assert_err(bsk_net_connect(client->net, server->url, PATIENCE_MS, NULL), BSK_EDENIED);
        assert_contains(bsk_detail(), why);
    }
    expect_nothing(server->probe);
}

static void a_key_survives_printing_and_bad_text_is_refused(void **state) {
    (void)state;
    bsk_keypair pair = net_keypair();
    assert_ok(bsk_keypair_check(&pair));
    bsk_key_text printed = bsk_key_print(&pair.public_key);
    bsk_curve_key parsed;
    assert_ok(bsk_key_parse(printed.text, &parsed));
    assert_memory_equal(&parsed, &pair.public_key, sizeof parsed);
    assert_err(bsk_key_parse(printed.text + 5, &parsed), BSK_EINVAL);
    assert_err(bsk_key_parse(NULL, &parsed), BSK_EINVAL);
    for (const char *bad = " ~\"\n\x80\xff"; *bad; bad++) {
        printed.text[9] = *bad;
        assert_err(bsk_key_parse(printed.text, &parsed), BSK_EINVAL);
    }
}

static void an_unlisted_key_is_refused_and_logged(void **state) {
    world *w = *state;
    cast keys = new_cast();
    net_node *server = locked_server(w, &keys);
    net_node *client = client_with(w, &keys.client, &keys.server);
    net_connect(client, server);
    assert_always_denied(client_with(w, &keys.stranger, &keys.server), server, "key was refused");
    assert_non_null(
        log_find(&w->log, BSK_LOG_WARNING, bsk_key_print(&keys.stranger.public_key).text));
    net_assert_talks(client, server);
    net_assert_talks(server, client);
}

static void a_wrong_server_key_is_named(void **state) {
    world *w = *state;
    cast keys = new_cast();
    assert_always_denied(client_with(w, &keys.client, &keys.stranger), locked_server(w, &keys),
                         "wrong server key");
}

static void a_plain_client_on_an_encrypted_port_is_told_so(void **state) {
    world *w = *state;
    cast keys = new_cast();
    assert_always_denied(net_node_new(w, NULL), locked_server(w, &keys), "no key was given");
}

static void an_encrypted_client_on_a_plain_port_is_told_so(void **state) {
    world *w = *state;
    cast keys = new_cast();
    assert_always_denied(client_with(w, &keys.client, &keys.server),
                         net_node_new(w, NET(.listen = net_free_url())), "not encrypted");
}

static void a_peers_own_key_overrides_the_server_key(void **state) {
    world *w = *state;
    cast keys = new_cast();
    net_node *server = locked_server(w, &keys);
    net_node *client = net_node_new(
        w, NET(.keypair = &keys.client, .server_key = &keys.stranger.public_key,
               .peers = &(bsk_endpoint){server->url, &keys.server.public_key}, .peer_count = 1));
    net_assert_talks(client, server);
    net_connect(client, server);
}

static void the_directory_cannot_point_to_a_key_that_is_not_allowed(void **state) {
    world *w = *state;
    cast keys = new_cast();
    net_node *broker = locked_server(w, &keys);
    bsk_net_options options = *NET(.directory = broker->url, .keypair = &keys.server,
                                   .server_key = &keys.server.public_key);
    net_node *wary = net_node_new(w, &options);
    options.keypair = &keys.client;
    options.allowed = &keys.client.public_key;
    options.allowed_count = 1;
    net_node *trusting = net_node_new(w, &options);
    options.listen = net_free_url();
    options.name = "sought";
    net_node *sought = net_node_new(w, &options);

    assert_err(bsk_net_find(wary->net, "sought", PATIENCE_MS, NULL), BSK_EDENIED);
    assert_contains(bsk_detail(), "not among the allowed keys here");
    assert_ok(bsk_net_find(trusting->net, "sought", PATIENCE_MS, NULL));
    net_assert_talks(trusting, sought);
}

static void the_oldest_claims_to_node_ids_give_way_but_only_to_their_like(void **state) {
    (void)state;
    enum { KEPT = 4096, TRUSTED = KEPT + 2 };
    cast keys = new_cast();
    const bsk_curve_key *own = &keys.client.public_key, *other = &keys.stranger.public_key;
    bsk_key_pins claims = {0};
    assert_ok(bsk_key_pins_note(&claims, NULL, TRUSTED, own, true));
    for (bsk_node id = 1; id <= KEPT + 1; id++)
        assert_ok(bsk_key_pins_note(&claims, NULL, id, own, false));
    for (bsk_node id = 1; id <= TRUSTED; id++) {
        assert_true(bsk_key_pins_allow(&claims, id, own));
        assert_int_equal(bsk_key_pins_allow(&claims, id, other), id == 1);
    }
    bsk_key_pins_free(&claims, NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_survives_printing_and_bad_text_is_refused),
        cmocka_unit_test(an_unlisted_key_is_refused_and_logged),
        cmocka_unit_test(a_wrong_server_key_is_named),
        cmocka_unit_test(a_plain_client_on_an_encrypted_port_is_told_so),
        cmocka_unit_test(an_encrypted_client_on_a_plain_port_is_told_so),
        cmocka_unit_test(a_peers_own_key_overrides_the_server_key),
        cmocka_unit_test(the_directory_cannot_point_to_a_key_that_is_not_allowed),
        cmocka_unit_test(the_oldest_claims_to_node_ids_give_way_but_only_to_their_like),
    };
    return RUN_ON_EACH_TRANSPORT(tests);
}
