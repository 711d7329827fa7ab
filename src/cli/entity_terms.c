#include "cli/entity_terms.h"

#include "base/text.h"
#include "cli/output.h"
#include "program/report.h"
#include "program/times.h"
#include "program/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/random.h>

bsk_err parse_moment(const char *flag, const char *text, bsk_as_of *out) {
    out->has_version = parse_count(text, &out->version) == BSK_OK;
    if (out->has_version) return BSK_OK;
    if (parse_time_ns(text, &out->time_ns))
        return bsk_fail(BSK_EINVAL,
                        "%s: '%s' is neither a version nor a time such as 2024-06-01T12:00:00Z",
                        flag, text);
    out->has_version = out->time_ns <= 0; /* 0 would mean now, and nothing is that old */
    return BSK_OK;
}

bsk_err command_terms_read(const char *id, const char *base, command_terms *out) {
    out->options = (bsk_command_options){
        .size = sizeof out->options, .id = id ? id : out->drawn_id, .has_base = base != NULL};
    if (base && parse_count(base, &out->options.base)) return bsk_wrap(BSK_EINVAL, "--base");
    if (id) return bsk_check_name("command's id", bsk_text(id));
    uint64_t bits[2];
    if (getrandom(bits, sizeof bits, 0) < 0) return fail_errno("cannot draw an id");
    snprintf(out->drawn_id, sizeof out->drawn_id, "%016" PRIx64 "%016" PRIx64, bits[0], bits[1]);
    return BSK_OK;
}

bsk_err command_terms_explain(const command_terms *terms, bsk_err err, const char *doubt) {
    if (err != BSK_ETIMEOUT && err != BSK_EUNKNOWN) return err;
    return bsk_wrap(err, "%s; to be sure, repeat it with --id %s", doubt, terms->options.id);
}

bsk_err print_history(history_reader *read, void *user, uint64_t after,
                      json_t *(*to_json)(const bsk_event *event), uint64_t *end) {
    bsk_history_options next = {.size = sizeof next, .after = after};
    *end = UINT64_MAX;
    for (;;) {
        bsk_history *page;
        bsk_err err = read(user, &next, &page);
        if (err) return err;
        if (page->version < *end) *end = page->version;
        for (size_t i = 0; !err && i < page->count && next.after < *end; i++) {
            err = output_json(to_json(page->events[i]));
            next.after = page->events[i]->version;
        }
        bool ended = !page->count || next.after >= *end;
        bsk_release(page);
        if (err || ended) return err;
    }
}
