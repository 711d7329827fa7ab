/* A broker with rights for two keys, and its clients, over encrypted links. */
#ifndef SUPPORT_RIGHTS_BROKER_H
#define SUPPORT_RIGHTS_BROKER_H

#include "support/bus_world.h"
#include "support/net_node.h"

#include "bus/protocol/messages.h"
#include <busker/app.h>
#include <busker/space.h>

#define ACCESS(...) ((bsk_access){.size = sizeof(bsk_access), __VA_ARGS__})

enum { FIRST, SECOND, KEYS };

typedef struct {
    world *w;
    net_node *node;
    bsk_keypair own, keys[KEYS];
    bsk_bus *bus;
    bsk_spaces *spaces;
    bsk_app *app;
} broker;

typedef struct {
    test_bus b;
    net_node *node;
} client;

broker *start_broker(world *w, bsk_access first, bsk_access second);

void change_rights(broker *s, bsk_access first, bsk_access second);

client *connect_as(broker *s, int key);

#define assert_denied(call, said) \
    (assert_err(call, BSK_EDENIED), assert_contains(bsk_detail(), said))
#define try_consume(b, address) \
    bsk_consumer_open((b)->bus, address, NULL, PATIENCE_MS, &(bsk_consumer *){0})
#define try_publish(b, address) \
    bsk_producer_open((b)->bus, address, NULL, PATIENCE_MS, &(bsk_producer *){0})

bsk_err send_open(const broker *s, const client *from, const bsk_open_mail *open);

#endif
