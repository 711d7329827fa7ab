#include "bus/client/outcomes.h"

#include "base/options.h"
#include "base/text.h"
#include "bus/protocol/messages.h"
#include "bus/protocol/results.h"
#include <stdio.h>

/* However small the window, this much may be unread in each form. */
enum { LEAST_ROOM = 1 << 20 };

typedef struct bsk_outcome_record {
    bsk_item item;
    bsk_outcome outcome;
    size_t weight;
    char data[];
} record;

const char *bsk_outcome_name(bsk_outcome_kind kind) {
    return kind == BSK_ACKED ? "acked" : kind == BSK_FAILED ? "failed" : "unknown";
}

void bsk_losses_add(bsk_losses *losses, bsk_outcome_kind kind, uint64_t count, bsk_bytes reason) {
    if (!losses->counts[kind]) bsk_copy_line(losses->reasons[kind], BSK_TEXT_MAX, reason);
    losses->counts[kind] += count;
}

void bsk_losses_merge(bsk_losses *losses, const char *address, const bsk_losses *more) {
    for (int kind = BSK_FAILED; kind <= BSK_UNKNOWN; kind++) {
        char reason[BSK_DETAIL_MAX];
        snprintf(reason, sizeof reason, "%s%s%s", address ? address : "", address ? ": " : "",
                 more->reasons[kind]);
        bsk_losses_add(losses, (bsk_outcome_kind)kind, more->counts[kind], bsk_text(reason));
    }
}

bsk_err bsk_losses_error(const bsk_losses *losses) {
    char text[BSK_DETAIL_MAX] = "";
    for (int kind = BSK_FAILED; kind <= BSK_UNKNOWN; kind++) {
        uintmax_t count = losses->counts[kind];
        size_t length = strlen(text);
        if (count)
            snprintf(text + length, sizeof text - length, "%s%ju message%s %s: %s",
                     length ? "; " : "", count, count == 1 ? "" : "s",
                     kind == BSK_FAILED ? "failed" : "ended unknown", losses->reasons[kind]);
    }
    return *text ? bsk_fail(losses->counts[BSK_UNKNOWN] ? BSK_EUNKNOWN : BSK_EFAILED, "%s", text)
                 : BSK_OK;
}

static size_t *bytes_for(bsk_outcomes *unread, const bsk_outcome *outcome) {
    return outcome->reply.size ? &unread->reply_bytes : &unread->other_bytes;
}

static bool extends_last(bsk_outcomes *unread, bsk_range numbers, const bsk_ending *ack) {
    record *newest = BSK_OWNER(unread->records.last, record, item);
    bsk_outcome *last = newest ? &newest->outcome : NULL;
    if (!last || last->kind != BSK_ACKED || last->reply.size || last->duplicate != ack->duplicate ||
        last->first + last->count != numbers.first ||
        bsk_offset_after(last->offset, last->count) != ack->offset)
        return false;
    last->count += numbers.end - numbers.first;
    return true;
}

bsk_err bsk_outcomes_add(bsk_outcomes *unread, const bsk_allocator *mem, bsk_range numbers,
                         bsk_ending how) {
    bsk_outcome_kind kind = how.kind;
    bsk_bytes data = how.data;
    if (kind == BSK_ACKED && data.size == 0) {
        if (how.offset == BSK_NO_OFFSET && !how.duplicate)
            return bsk_ranges_add(&unread->bare[BSK_ACKED], mem, numbers);
        if (extends_last(unread, numbers, &how)) return BSK_OK;
    }
    if (kind != BSK_ACKED) data.size = BSK_MIN(data.size, BSK_REASON_MAX);
    size_t weight = sizeof(record) + data.size + 1;
    record *kept = bsk_alloc(mem, weight);
    if (!kept) return bsk_no_memory();
    kept->weight = weight;
    kept->outcome = (bsk_outcome){.kind = kind,
                                  .first = numbers.first,
                                  .count = numbers.end - numbers.first,
                                  .reason = kind == BSK_ACKED ? "" : kept->data,
                                  .offset = how.offset,
                                  .duplicate = how.duplicate,
                                  .conflict = how.conflict};
    if (kind == BSK_ACKED) {
        *bsk_put(kept->data, data) = '\0';
        kept->outcome.reply = (bsk_bytes){kept->data, data.size};
    } else {
        bsk_copy_line(kept->data, data.size + 1, data);
    }
    bsk_list_append(&unread->records, &kept->item);
    *bytes_for(unread, &kept->outcome) += weight;
    return BSK_OK;
}

static void unlist(bsk_outcomes *unread, record *gone) {
    bsk_list_remove(&unread->records, &gone->item);
    *bytes_for(unread, &gone->outcome) -= gone->weight;
}

static bsk_outcome *take_bare(bsk_outcomes *unread, bsk_outcome_kind kind) {
    bsk_range numbers = bsk_ranges_pop(&unread->bare[kind]);
    unread->bare_in_hand = (bsk_outcome){
        .kind = kind,
        .first = numbers.first,
        .count = numbers.end - numbers.first,
        .reason = kind == BSK_ACKED ? "" : "its reason was dropped, as too many were unread",
        .offset = BSK_NO_OFFSET};
    return &unread->bare_in_hand;
}

bsk_outcome *bsk_outcomes_take(bsk_outcomes *unread, const bsk_allocator *mem) {
    bsk_free(mem, unread->record_in_hand);
    unread->record_in_hand = NULL;
    record *oldest = BSK_OWNER(unread->records.first, record, item);
    uint64_t lowest = oldest ? oldest->outcome.first : UINT64_MAX;
    int bare_kind = -1;
    for (int kind = 0; kind < BSK_OUTCOME_KINDS; kind++) {
        const bsk_ranges *set = &unread->bare[kind];
        if (!bsk_ranges_count(set) || bsk_ranges_at(set, 0)->first >= lowest) continue;
        lowest = bsk_ranges_at(set, 0)->first;
        bare_kind = kind;
    }
    if (bare_kind >= 0) return take_bare(unread, (bsk_outcome_kind)bare_kind);
    if (!oldest) return NULL;
    unlist(unread, unread->record_in_hand = oldest);
    return &oldest->outcome;
}

static void drop_details(bsk_outcomes *unread, const bsk_allocator *mem, size_t kept_bytes) {
    BSK_FOR_EACH (record, each, &unread->records, item) {
        const bsk_outcome *outcome = &each->outcome;
        bsk_range numbers = {outcome->first, outcome->first + outcome->count};
        if (unread->other_bytes <= kept_bytes) return;
        if (outcome->reply.size) continue;
        if (bsk_ranges_add(&unread->bare[outcome->kind], mem, numbers)) return;
        unlist(unread, each);
        bsk_free(mem, each);
    }
}

bool bsk_outcomes_trim(bsk_outcomes *unread, const bsk_allocator *mem, size_t window) {
    size_t room = BSK_MAX(window, LEAST_ROOM), bare_bytes = 0;
    if (unread->other_bytes > room) drop_details(unread, mem, room / 2);
    for (int kind = 0; kind < BSK_OUTCOME_KINDS; kind++)
        bare_bytes += unread->bare[kind].storage.size;
    if (bare_bytes / 2 <= room) return false;
    for (int kind = 0; kind < BSK_OUTCOME_KINDS; kind++) bsk_ranges_clear(&unread->bare[kind]);
    return true;
}

void bsk_outcomes_free(bsk_outcomes *unread, const bsk_allocator *mem) {
    BSK_FOR_EACH (record, each, &unread->records, item) bsk_free(mem, each);
    bsk_free(mem, unread->record_in_hand);
    for (int kind = 0; kind < BSK_OUTCOME_KINDS; kind++) bsk_ranges_free(&unread->bare[kind], mem);
    *unread = (bsk_outcomes){0};
}
