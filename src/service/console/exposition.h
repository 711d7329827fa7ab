/* Prometheus's text format. The format wants each metric's samples together, so they are collected
 * by metric and may be added in any order. */
#ifndef SERVICE_CONSOLE_EXPOSITION_H
#define SERVICE_CONSOLE_EXPOSITION_H

#include "base/buffer.h"

enum { MOST_METRICS = 128 };

/* A name that ends in _total is a counter, and any other a gauge. Each gets the prefix busker_. */
typedef struct {
    const char *name, *help;
} metric;

/* Start from a zeroed one. A failure is remembered, and reported at the end. */
typedef struct {
    struct {
        const char *name;
        bsk_buffer text;
    } metrics[MOST_METRICS];
    bsk_err err;
} exposition;

/* Names and values in turn. */
#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

/* `labels` may be NULL. The metric's name must outlive the exposition. */
void expose(exposition *self, metric what, const char *const *labels, double value);

/* Forgets every sample. */
void exposition_clear(exposition *self);

/* Appends the text to `out`, and frees the exposition. */
bsk_err exposition_finish(exposition *self, bsk_buffer *out);

#endif
