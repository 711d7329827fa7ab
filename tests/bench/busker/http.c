/* A publisher that uses the HTTP API: one connection, and one request at a time. */
#include "peer.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>

static int connect_to(const char *port) {
    struct sockaddr_in address = {.sin_family = AF_INET,
                                  .sin_port = htons((uint16_t)parse_number(port)),
                                  .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    CHECK(fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof address) == 0);
    CHECK(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)) == 0);
    return fd;
}

static void await_offset(int fd) {
    char answer[512];
    size_t size = 0;
    do {
        ssize_t got = read(fd, answer + size, sizeof answer - 1 - size);
        CHECK(got > 0);
        answer[size += (size_t)got] = '\0';
    } while (!strstr(answer, "}\n"));
    CHECK(strstr(answer, "HTTP/1.1 200 ") == answer && strstr(answer, "{\"offset\":"));
}

void http_publish(const setting *run) {
    int fd = connect_to(run->second_port);
    char request[256 + BROKER_SIZE] = "";
    int head = sprintf(request,
                       "POST /v1/publish?address=" STREAM " HTTP/1.1\r\n"
                       "Host: 127.0.0.1:%.5s\r\nContent-Length: %d\r\n\r\n",
                       run->second_port, BROKER_SIZE);
    int64_t t0 = start_together();
    for (int64_t i = 0; i < run->n; i++) {
        memcpy(request + head, &i, sizeof i);
        CHECK(write(fd, request, head + BROKER_SIZE) == head + BROKER_SIZE);
        await_offset(fd);
    }
    report_rate(run->n, t0);
}
