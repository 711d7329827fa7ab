#include "cli/table.h"

#include "program/document.h"
#include "program/program.h"
#include "program/times.h"

#include <stdio.h>
#include <time.h>
#include <uniwidth.h>

enum { CELL_ROOM = 320, GAP = 2 };

bool table_as_json;

const option table_options[] = {
    {"json", NULL, "print one JSON object per line, with every field", .flag = &table_as_json},
    {0},
};

typedef struct {
    char text[CELL_ROOM];
} cell;

static const json_t *value_of(const json_t *row, const column *of) {
    const char *dot = strchr(of->field, '.');
    if (!dot) return json_object_get(row, of->field);
    return json_object_get(json_object_getn(row, of->field, (size_t)(dot - of->field)), dot + 1);
}

static void show_bytes(double size, cell *out) {
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB"};
    size_t unit = 0;
    for (; size >= 1024 && unit + 1 < sizeof units / sizeof *units; unit++) size /= 1024;
    snprintf(out->text, sizeof out->text, "%.*f%s", unit > 0, size, units[unit]);
}

/* In the largest unit of which there are two. The broker's clock may differ from this one. */
static void show_time(const char *moment, cell_kind kind, cell *out) {
    static const struct {
        long long seconds;
        char letter;
    } units[] = {{86400, 'd'}, {3600, 'h'}, {60, 'm'}, {1, 's'}};
    int64_t then_ns = 0;
    if (parse_time_ns(moment, &then_ns)) return;
    long long age = time(NULL) - then_ns / 1000000000;
    if (kind == CELL_WAIT) age = -age;
    if (kind == CELL_WAIT && age <= 0) {
        snprintf(out->text, sizeof out->text, "now");
        return;
    }
    size_t unit = 0;
    while (units[unit].seconds > 1 && age < 2 * units[unit].seconds) unit++;
    snprintf(out->text, sizeof out->text, "%lld%c", age > 0 ? age / units[unit].seconds : 0,
             units[unit].letter);
}

static cell cell_of(const json_t *row, const column *of) {
    const json_t *value = value_of(row, of);
    cell out = {"-"};
    size_t room = sizeof out.text;
    if (!value) return out;
    if (of->kind == CELL_BYTES) show_bytes(json_number_value(value), &out);
    else if (of->kind == CELL_AGE || of->kind == CELL_WAIT)
        show_time(json_string_value(value), of->kind, &out);
    else if (json_is_string(value)) snprintf(out.text, room, "%s", json_string_value(value));
    else if (json_is_boolean(value)) snprintf(out.text, room, json_is_true(value) ? "yes" : "no");
    else if (json_is_array(value)) snprintf(out.text, room, "%zu", json_array_size(value));
    else if (json_is_real(value)) snprintf(out.text, room, "%.1f", json_real_value(value));
    else snprintf(out.text, room, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    return out;
}

static bool is_worth_showing(const json_t *row, const column *of) {
    const json_t *value = value_of(row, of);
    if (of->kind == CELL_COUNT_IF_ANY) return json_integer_value(value) != 0;
    return !of->optional || (value && !json_is_false(value));
}

static int width_of(const char *text) {
    return u8_strwidth((const uint8_t *)text, "UTF-8");
}

static bsk_err add_cell(table *self, size_t i, const char *text) {
    if (width_of(text) > self->widths[i]) self->widths[i] = width_of(text);
    return bsk_buffer_append(&self->cells, NULL, (bsk_bytes){text, strlen(text) + 1});
}

static bsk_err add_titles(table *self) {
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && self->columns[i].title; i++) {
        self->shown[i] = !self->columns[i].optional;
        err = add_cell(self, i, self->columns[i].title);
    }
    return err;
}

/* Returns the next line's first cell. Padding is printed only before text, so no line ends in
 * spaces. */
static const char *print_line(const table *self, const char *text) {
    int owed = 0;
    for (size_t i = 0; self->columns[i].title; i++, text += strlen(text) + 1) {
        if (!self->shown[i]) continue;
        int padding = self->widths[i] - width_of(text);
        bool leftwards = self->columns[i].kind == CELL_TEXT;
        printf("%*s%s", owed + (leftwards ? 0 : padding), "", text);
        owed = GAP + (leftwards ? padding : 0);
    }
    putchar('\n');
    return text;
}

static bsk_err print_object(const json_t *row) {
    bsk_buffer text = {0};
    bsk_err err = json_print(row, &text);
    if (!err) printf("%.*s\n", (int)text.size, (const char *)text.data);
    bsk_buffer_free(&text, NULL);
    return err;
}

bsk_err table_add(table *self, const json_t *row) {
    if (table_as_json) return print_object(row);
    bsk_err err = self->cells.size ? BSK_OK : add_titles(self);
    for (size_t i = 0; !err && self->columns[i].title; i++) {
        self->shown[i] |= is_worth_showing(row, &self->columns[i]);
        err = add_cell(self, i, cell_of(row, &self->columns[i]).text);
    }
    return err;
}

bsk_err table_finish(table *self, bsk_err err) {
    if (!err && !table_as_json && !self->cells.size) err = add_titles(self);
    const char *cells = (const char *)self->cells.data;
    for (size_t at = 0; !err && at < self->cells.size;)
        at = (size_t)(print_line(self, cells + at) - cells);
    bsk_buffer_free(&self->cells, NULL);
    return err ? err : program_flush();
}

bsk_err table_print(const column *columns, const json_t *rows) {
    table whole = {.columns = columns};
    bsk_err err = BSK_OK;
    for (size_t i = 0; !err && i < json_array_size(rows); i++)
        err = table_add(&whole, json_array_get(rows, i));
    return table_finish(&whole, err);
}

bsk_err table_print_record(const column *fields, const json_t *row) {
    bsk_err err = table_as_json ? print_object(row) : BSK_OK;
    int width = 0;
    for (const column *each = fields; each->title; each++)
        if (width_of(each->title) > width) width = width_of(each->title);
    for (const column *each = fields; !table_as_json && each->title; each++)
        if (is_worth_showing(row, each))
            printf("%-*s%s\n", width + GAP, each->title, cell_of(row, each).text);
    return err ? err : program_flush();
}
