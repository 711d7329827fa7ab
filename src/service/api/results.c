#include "results.h"

#include "base/options.h"
#include "base/text.h"
#include "program/document.h"

#include <microhttpd.h>
#include <stdlib.h>

static void keep_first(char **kept, const char *reason) {
    if (!*kept) *kept = strdup(reason);
}

void results_note(request_results *self, size_t index, const bsk_outcome *outcome,
                  uint64_t number) {
    message_result *result = &self->each[index];
    result->offset = outcome->offset;
    if (outcome->offset != BSK_NO_OFFSET) result->offset += number - outcome->first;
    if (outcome->kind == BSK_ACKED) {
        result->kind = outcome->duplicate ? RESULT_DUPLICATE : RESULT_ACKED;
    } else if (outcome->kind == BSK_FAILED) {
        result->kind = outcome->conflict ? RESULT_CONFLICT : RESULT_FAILED;
        keep_first(&self->failure, outcome->reason);
    } else {
        keep_first(&self->doubt, outcome->reason);
    }
}

void results_cut_short(request_results *self, bsk_err why) {
    keep_first(&self->refusal, bsk_detail());
    if (!self->refusal_code) self->refusal_code = why;
}

/* An error's status says what is safe to assume of every message, so the least certain one decides
 * it. */
static bsk_err overall(const request_results *self, const char **reason) {
    size_t counts[RESULT_EXPIRED + 1] = {0};
    for (size_t i = 0; i < self->count; i++) counts[self->each[i].kind]++;
    *reason = counts[RESULT_UNKNOWN] ? self->doubt : self->failure;
    if (!*reason) *reason = BSK_OR(self->refusal, "out of memory");
    if (counts[RESULT_UNKNOWN]) return BSK_EUNKNOWN;
    if (counts[RESULT_NOT_SENT] && counts[RESULT_NOT_SENT] + counts[RESULT_EXPIRED] == self->count)
        return self->refusal_code;
    if (counts[RESULT_NOT_SENT] || counts[RESULT_FAILED]) return BSK_EFAILED;
    return counts[RESULT_CONFLICT] ? BSK_ECONFLICT : BSK_OK;
}

/* Writes the fields of one message's object, each after a comma. They hold no text of a user's, and
 * jansson would take longer than the publish did. */
static uint8_t *put_fields(uint8_t *out, const request_results *self, message_result result) {
    static const char *const errors[RESULT_EXPIRED + 1] = {
        [RESULT_NOT_SENT] = ",\"error\":\"failed\"",
        [RESULT_UNKNOWN] = ",\"error\":\"unknown\"",
        [RESULT_FAILED] = ",\"error\":\"failed\"",
        [RESULT_CONFLICT] = ",\"error\":\"conflict\""};
    if (self->are_many) out = bsk_put(out, bsk_text(errors[result.kind]));
    if (result.kind == RESULT_EXPIRED) return bsk_put(out, bsk_text(",\"expired\":true"));
    bool acked = result.kind == RESULT_ACKED || result.kind == RESULT_DUPLICATE;
    if (!self->from_stream || !(acked || result.kind == RESULT_CONFLICT)) return out;
    if (result.offset == BSK_NO_OFFSET) {
        out = bsk_put(out, bsk_text(acked ? ",\"delayed\":true" : ",\"offset\":null"));
    } else {
        out = bsk_put(out, bsk_text(",\"offset\":"));
        out = bsk_put(out, bsk_write_integer((int64_t)result.offset, &(bsk_digits){0}));
    }
    return result.kind == RESULT_DUPLICATE ? bsk_put(out, bsk_text(",\"duplicate\":true")) : out;
}

/* Turns the first comma of the fields from `start` into an opening brace. */
static uint8_t *end_object(uint8_t *start, uint8_t *end) {
    *start = '{';
    return bsk_put(end == start ? end + 1 : end, bsk_text("}"));
}

static uint8_t *put_list(uint8_t *out, const request_results *self) {
    out = bsk_put(out, bsk_text(",\"results\":["));
    for (size_t i = 0; i < self->count; i++) {
        if (i) *out++ = ',';
        out = end_object(out, put_fields(out, self, self->each[i]));
    }
    return bsk_put(out, bsk_text("]"));
}

static bsk_err print(const request_results *self, bsk_err err, const char *reason,
                     bsk_buffer *out) {
    enum { MOST_BYTES_EACH = 64 };
    if (err) {
        json_t *error = api_error_json(api_status_of(err), reason);
        err = json_print(error, out);
        json_decref(error);
        if (err) return err;
        out->size--; /* the closing brace */
    }
    uint8_t *end = bsk_buffer_reserve(out, NULL, (self->count + 1) * MOST_BYTES_EACH);
    if (!end) return bsk_no_memory();
    end = self->are_many ? put_list(end, self) : put_fields(end, self, self->each[0]);
    bsk_buffer_end_at(out, bsk_put(end_object(out->data, end), bsk_text("\n")));
    return BSK_OK;
}

void results_answer(const request_results *self, api_request *request) {
    const char *reason;
    bsk_err err = overall(self, &reason);
    bsk_buffer text = {0};
    struct MHD_Response *response = NULL;
    if (!print(self, err, reason, &text))
        response = MHD_create_response_from_buffer(text.size, text.data, MHD_RESPMEM_MUST_FREE);
    if (!response) bsk_buffer_free(&text, NULL);
    api_answer_with(request, err ? api_status_of(err) : MHD_HTTP_OK, "application/json", response);
}

void results_free(request_results *self) {
    free(self->each);
    free(self->failure);
    free(self->doubt);
    free(self->refusal);
}
