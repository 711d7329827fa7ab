/* The address of an actor: a plain value to copy, compare, print and send. */
#ifndef BUSKER_PID_H
#define BUSKER_PID_H

#include <busker/bytes.h>

/* A runtime's identity, drawn afresh each time one starts. Never 0. */
typedef uint64_t bsk_node;

typedef struct {
    bsk_node node;
    uint64_t id; /* never reused within a node */
} bsk_pid;

#define BSK_NO_PID BSK_LITERAL_(bsk_pid, 0, 0)

static inline bool bsk_pid_equal(bsk_pid a, bsk_pid b) {
    return a.node == b.node && a.id == b.id;
}

/* Orders PIDs, as strcmp does strings. */
BSK_API int bsk_pid_compare(bsk_pid a, bsk_pid b);

/* "NODE.ID" in hexadecimal: printf("%s", bsk_pid_print(pid).text). */
typedef struct {
    char text[34];
} bsk_pid_text;

BSK_API bsk_pid_text bsk_pid_print(bsk_pid pid);
BSK_API bsk_err bsk_pid_parse(const char *text, bsk_pid *out);

/* The form for a protobuf `bytes` field: node, then id, both little-endian. */
typedef struct {
    uint8_t data[16];
} bsk_pid_wire;

BSK_API bsk_pid_wire bsk_pid_pack(bsk_pid pid);
BSK_API bsk_err bsk_pid_unpack(bsk_bytes wire, bsk_pid *out);

#endif
