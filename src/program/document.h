/* Building a value in JSON. A failed allocation is remembered, and reported once at the end. */
#ifndef PROGRAM_DOCUMENT_H
#define PROGRAM_DOCUMENT_H

#include "base/buffer.h"

#include <jansson.h>

#if JANSSON_VERSION_HEX < 0x020e00
/* Jansson has these since 2.14. Before, a name cannot hold a NUL, so U+FFFD stands for one. */
json_t *json_object_getn(const json_t *object, const char *name, size_t size);
int json_object_setn_new(json_t *object, const char *name, size_t size, json_t *value);
#endif

/* Start from {.root = json_object()}, or an array. */
typedef struct {
    json_t *root;
    bool incomplete;
} document;

/* These take `value`, and give it back borrowed, or NULL. */
json_t *put(document *doc, json_t *object, const char *name, json_t *value);
json_t *push(document *doc, json_t *array, json_t *value);

/* These set a field of `object`. NULL text is empty. */
void put_text(document *doc, json_t *object, const char *name, const char *text);
void put_count(document *doc, json_t *object, const char *name, uint64_t count);
void put_flag(document *doc, json_t *object, const char *name, bool flag);

/* Milliseconds since 1970, as JavaScript counts time. */
void put_time_ms(document *doc, json_t *object, const char *name, int64_t ns);

/* Frees the document, having printed it unless there is an error, which it passes on. */
bsk_err document_finish(document *doc, bsk_err err, bsk_buffer *out);

/* Appends any value, with no line end. NULL, from a failed allocation, is an error. */
bsk_err json_print(const json_t *value, bsk_buffer *out);

#endif
