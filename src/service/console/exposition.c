#include "exposition.h"

#include <assert.h>
#include <stdio.h>

static void write_bytes(exposition *self, bsk_buffer *to, bsk_bytes bytes) {
    if (!self->err) self->err = bsk_buffer_append(to, NULL, bytes);
}

static void write_texts(exposition *self, bsk_buffer *to, const char *const *texts) {
    while (*texts) write_bytes(self, to, bsk_text(*texts++));
}
#define WRITE(self, to, ...) write_texts(self, to, (const char *const[]){__VA_ARGS__, NULL})

static void write_escaped(exposition *self, bsk_buffer *to, const char *text) {
    for (;; text++) {
        size_t plain = strcspn(text, "\\\"\n");
        write_bytes(self, to, (bsk_bytes){text, plain});
        text += plain;
        if (!*text) return;
        WRITE(self, to, *text == '\n' ? "\\n" : *text == '"' ? "\\\"" : "\\\\");
    }
}

static bsk_buffer *text_of(exposition *self, metric what) {
    size_t i = 0;
    while (self->metrics[i].name && strcmp(self->metrics[i].name, what.name) != 0) i++;
    assert(i + 1 < MOST_METRICS);
    bsk_buffer *text = &self->metrics[i].text;
    if (self->metrics[i].name) return text;
    self->metrics[i].name = what.name;
    const char *suffix = strrchr(what.name, '_');
    WRITE(self, text, "# HELP busker_", what.name, " ", what.help, "\n# TYPE busker_", what.name,
          suffix && strcmp(suffix, "_total") == 0 ? " counter\n" : " gauge\n");
    return text;
}

void expose(exposition *self, metric what, const char *const *labels, double value) {
    bsk_buffer *text = text_of(self, what);
    WRITE(self, text, "busker_", what.name);
    for (size_t i = 0; labels && labels[i]; i += 2) {
        WRITE(self, text, i ? "," : "{", labels[i], "=\"");
        write_escaped(self, text, labels[i + 1]);
        WRITE(self, text, labels[i + 2] ? "\"" : "\"}");
    }
    char number[32];
    snprintf(number, sizeof number, " %.15g\n", value);
    WRITE(self, text, number);
}

void exposition_clear(exposition *self) {
    for (size_t i = 0; self->metrics[i].name; i++) bsk_buffer_free(&self->metrics[i].text, NULL);
    *self = (exposition){0};
}

bsk_err exposition_finish(exposition *self, bsk_buffer *out) {
    bsk_err err = self->err ? bsk_fail(self->err, "out of memory for metrics") : BSK_OK;
    for (size_t i = 0; self->metrics[i].name; i++) {
        if (!err) err = bsk_buffer_append(out, NULL, bsk_buffer_bytes(&self->metrics[i].text));
        bsk_buffer_free(&self->metrics[i].text, NULL);
    }
    return err;
}
