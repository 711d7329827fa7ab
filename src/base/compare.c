/* Apart from text.c, so that an engine can link it without libunistring. */
#include "base/text.h"

int bsk_bytes_compare(bsk_bytes a, bsk_bytes b) {
    size_t common = a.size < b.size ? a.size : b.size;
    int order = common ? memcmp(a.data, b.data, common) : 0;
    return order ? order : (a.size > b.size) - (a.size < b.size);
}
