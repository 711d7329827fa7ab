#include "effects/syntax.h"

#include "base/error.h"
#include "base/text.h"
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool bsk_is_plain(uint8_t byte, const char *marks) {
    return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
           (byte >= '0' && byte <= '9') || (byte && strchr(marks, byte));
}

bool bsk_is_word(bsk_bytes text, const char *marks) {
    const uint8_t *bytes = text.data;
    for (size_t i = 0; i < text.size; i++)
        if (!bsk_is_plain(bytes[i], marks)) return false;
    return text.size > 0;
}

bool bsk_has_controls(bsk_bytes text) {
    const uint8_t *bytes = text.data;
    for (size_t i = 0; i < text.size; i++)
        if ((bytes[i] < ' ' && bytes[i] != '\t') || bytes[i] == 0x7f) return true;
    return false;
}

bsk_err bsk_add_line(struct curl_slist **list, const char *format, ...) {
    char *line;
    va_list arguments;
    va_start(arguments, format);
    int size = vasprintf(&line, format, arguments);
    va_end(arguments);
    if (size < 0) return bsk_no_memory();
    struct curl_slist *longer = curl_slist_append(*list, line);
    free(line);
    if (!longer) return bsk_no_memory();
    *list = longer;
    return BSK_OK;
}

bsk_excerpt bsk_excerpt_of(bsk_bytes text) {
    bsk_excerpt excerpt;
    bsk_copy_line(excerpt.text, sizeof excerpt.text, text);
    return excerpt;
}
