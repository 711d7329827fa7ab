#include <busker/pid.h>

#include <endian.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

int bsk_pid_compare(bsk_pid a, bsk_pid b) {
    if (a.node != b.node) return a.node < b.node ? -1 : 1;
    return (a.id > b.id) - (a.id < b.id);
}

bsk_pid_text bsk_pid_print(bsk_pid pid) {
    bsk_pid_text out;
    snprintf(out.text, sizeof out.text, "%016" PRIx64 ".%" PRIx64, pid.node, pid.id);
    return out;
}

/* Returns what follows the digits, or NULL. */
static const char *parse_hex(const char *text, uint64_t *out) {
    size_t digits = strspn(text, "0123456789abcdefABCDEF");
    *out = strtoull(text, NULL, 16);
    return digits >= 1 && digits <= 16 ? text + digits : NULL;
}

bsk_err bsk_pid_parse(const char *text, bsk_pid *out) {
    const char *rest = text ? parse_hex(text, &out->node) : NULL;
    rest = rest && *rest == '.' ? parse_hex(rest + 1, &out->id) : NULL;
    if (rest && !*rest) return BSK_OK;
    *out = BSK_NO_PID;
    return bsk_fail(BSK_EINVAL, "'%.64s' is not a PID: expected NODE.ID in hexadecimal",
                    text ? text : "");
}

bsk_pid_wire bsk_pid_pack(bsk_pid pid) {
    uint64_t words[] = {htole64(pid.node), htole64(pid.id)};
    bsk_pid_wire out;
    memcpy(out.data, words, sizeof words);
    return out;
}

bsk_err bsk_pid_unpack(bsk_bytes wire, bsk_pid *out) {
    uint64_t words[2];
    *out = BSK_NO_PID;
    if (wire.size != sizeof words)
        return bsk_fail(BSK_EINVAL, "a packed PID has 16 bytes, not %zu", wire.size);
    memcpy(words, wire.data, sizeof words);
    *out = (bsk_pid){le64toh(words[0]), le64toh(words[1])};
    return BSK_OK;
}
