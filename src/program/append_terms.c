#include "program/append_terms.h"

#include "program/times.h"
#include "program/units.h"

enum { MS_NS = 1000000 };

bsk_err parse_term_time(const char *text, int64_t *out_ns) {
    bsk_err err = parse_time_ns(text, out_ns);
    if (!err && *out_ns < 1) *out_ns = 1;
    return err;
}

bsk_err append_terms_parse_expect(append_terms *self, const char *text) {
    self->has_expect = true;
    self->expect = BSK_NO_OFFSET;
    if (strcmp(text, "none") == 0) return BSK_OK;
    if (!parse_count(text, &self->expect) && self->expect <= INT64_MAX) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "'%s' is neither an offset nor none", text);
}

static bool has_due_time(const append_terms *self) {
    return self->delay_ms || self->at_ns;
}

void append_terms_inherit(append_terms *self, const append_terms *defaults) {
    if (!self->id.size) self->id = defaults->id;
    if (!has_due_time(self)) {
        self->delay_ms = defaults->delay_ms;
        self->at_ns = defaults->at_ns;
    }
    if (!self->schedule) self->schedule = defaults->schedule;
    if (!self->expires_ms && !self->expires_at_ns) self->expires_ms = defaults->expires_ms;
    if (!self->has_expect) {
        self->has_expect = defaults->has_expect;
        self->expect = defaults->expect;
    }
    self->deletes |= defaults->deletes;
}

static const char *first_for_streams(const append_terms *self) {
    if (self->id.size) return "id";
    if (self->delay_ms) return "delay";
    if (self->at_ns) return "at";
    if (self->schedule) return "schedule";
    if (self->has_expect) return "expect";
    return self->deletes ? "delete" : NULL;
}

bsk_err append_terms_check(const append_terms *self, const char *address, bsk_channel_kind kind,
                           const char *prefix) {
    const char *misplaced = kind == BSK_STREAM ? NULL : first_for_streams(self);
    if (misplaced)
        return bsk_fail(BSK_EINVAL, "%s%s is for streams, and %s is not one", prefix, misplaced,
                        address);
    if (kind == BSK_TOPIC && (self->expires_ms || self->expires_at_ns))
        return bsk_fail(BSK_EINVAL, "%sexpires is for streams and queues, and %s is neither",
                        prefix, address);
    if (self->delay_ms && self->at_ns)
        return bsk_fail(BSK_EINVAL, "give %sdelay or %sat, not both", prefix, prefix);
    if (self->expires_ms && self->expires_at_ns)
        return bsk_fail(BSK_EINVAL, "give expires or expires_at, not both");
    if (self->schedule && !has_due_time(self))
        return bsk_fail(BSK_EINVAL, "%sschedule needs %sdelay or %sat", prefix, prefix, prefix);
    return BSK_OK;
}

/* A delayed message's life counts from when it is due. */
static int64_t life_ms(const append_terms *self) {
    int64_t from_ns = self->at_ns ? self->at_ns : time_now_ns();
    return (self->expires_at_ns - from_ns) / MS_NS - (self->delay_ms > 0 ? self->delay_ms : 0);
}

bool append_terms_apply(const append_terms *self, bsk_publish_options *out) {
    out->id = self->id;
    out->delay_ms = self->delay_ms;
    out->at_ns = self->at_ns;
    out->schedule = self->schedule;
    out->expires_ms = self->expires_at_ns ? life_ms(self) : self->expires_ms;
    out->expect = self->has_expect ? &self->expect : NULL;
    out->deletes = self->deletes;
    return !self->expires_at_ns || out->expires_ms > 0;
}
