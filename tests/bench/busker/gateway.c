/* A plain ZeroMQ program in front of busker-gateway. */
#include "peer.h"
#include <zmq.h>

enum { HWM = 100000 }; /* as in zmq_peer.c */

void gateway_push(const setting *run) {
    char url[64];
    snprintf(url, sizeof url, "tcp://127.0.0.1:%s", run->second_port);
    void *context = zmq_ctx_new(), *socket = zmq_socket(context, ZMQ_PUSH);
    CHECK(zmq_setsockopt(socket, ZMQ_SNDHWM, &(int){HWM}, sizeof(int)) == 0);
    CHECK(zmq_setsockopt(socket, ZMQ_IMMEDIATE, &(int){1}, sizeof(int)) == 0);
    CHECK(zmq_connect(socket, url) == 0);
    zmq_pollitem_t connected = {.socket = socket, .events = ZMQ_POLLOUT};
    CHECK(zmq_poll(&connected, 1, TIMEOUT_MS) == 1);
    int64_t payload[BROKER_SIZE / 8] = {0, now()};
    for (; payload[0] < run->n; payload[0]++)
        CHECK(zmq_send(socket, payload, sizeof payload, 0) == sizeof payload);
    zmq_close(socket);
    CHECK(zmq_ctx_term(context) == 0); /* waits until all are sent */
}
