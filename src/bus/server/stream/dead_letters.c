/* A dead letter is published by an ordinary producer, and its message is acked only once that is
 * synced: after a crash the message is a dead letter, or still pending, or both.
 *
 * A full store takes dead letters into its reserve, which is small. After a refusal they go singly
 * at first, lowest offset first, so that retention by acks can make room for the rest. */
#include "bus/server/stream/dead_letters.h"

#include "base/wire.h"
#include "bus/server/stream/group.h"
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { RETRY_MS = 1000 };

typedef struct {
    bsk_due queued;
    bsk_item writing;
    bsk_span *span;  /* of one message */
    uint64_t number; /* given by the producer */
    size_t weight;
    char reason[];
} dead_letter;

/* 0 unless it is a number, which may be too large for bsk_read_integer. */
static uint64_t read_identity(bsk_bytes text) {
    char digits[24], *end;
    bsk_copy_line(digits, sizeof digits, text);
    uint64_t identity = strtoull(digits, &end, 10);
    return *end ? 0 : identity;
}

/* The headers that `publish` added give the message's original place, sender, producer and
 * expiry. */
static bsk_err read_added_headers(bsk_bytes headers, bsk_batch *message, bsk_message_place *place) {
    bsk_header header;
    bsk_bytes producer = {0};
    for (size_t cursor = 0; bsk_meta_next_header(headers, &cursor, &header);) {
        int64_t number;
        if (bsk_bytes_equal(header.name, bsk_text("busker-offset")) &&
            bsk_read_integer(header.value, &number) && number >= 0)
            place->offset = (uint64_t)number;
        else if (bsk_bytes_equal(header.name, bsk_text("busker-identity")))
            place->identity = BSK_OR(read_identity(header.value), place->identity);
        else if (bsk_bytes_equal(header.name, bsk_text("busker-expires")) &&
                 bsk_read_integer(header.value, &number) && number > 0)
            message->expires_ms = number;
        else if (bsk_bytes_equal(header.name, bsk_text("busker-sender")) && !*message->sender)
            bsk_copy_line(message->sender, sizeof message->sender, header.value);
        else if (bsk_bytes_equal(header.name, bsk_text("busker-producer"))) producer = header.value;
    }
    bsk_err err = bsk_producer_name_new(message->mem, producer, &message->producer);
    return err == BSK_ENOMEM ? err : BSK_OK; /* a malformed name is left out */
}

bsk_err bsk_dead_letter_restore(const bsk_allocator *mem, const bsk_batch *dead, uint32_t index,
                                bsk_message_place letter, bsk_batch **out,
                                bsk_message_place *original) {
    *out = NULL;
    /* Identities are random and odd, so this is as unlikely to be a stream's as a new one. */
    *original = (bsk_message_place){.identity = letter.identity + 2 * (letter.offset + 1)};
    bsk_bytes whole = bsk_batch_meta(dead, index), meta = bsk_meta_before(whole, "busker-origin");
    bsk_open_batch alone = {0};
    uint8_t *meta_out = bsk_open_batch_add(&alone, mem, meta.size, bsk_batch_payload(dead, index));
    if (meta_out) bsk_put(meta_out, meta);
    bsk_err err = meta_out ? bsk_open_batch_seal(&alone, mem, out) : bsk_no_memory();
    bsk_open_batch_free(&alone, mem);
    if (!*out) return err;
    memcpy((*out)->sender, dead->sender, sizeof dead->sender);
    bsk_bytes added = {(const char *)whole.data + meta.size, whole.size - meta.size};
    err = read_added_headers(added, *out, original);
    if (!err) return BSK_OK;
    bsk_batch_unref(*out);
    *out = NULL;
    return err;
}

/* Returns the letter's span. */
static bsk_span *free_letter(bsk_group *group, dead_letter *letter) {
    bsk_span *span = letter->span;
    group->dead_letters.weight -= letter->weight;
    bsk_free(group->tracker.channel->mem, letter);
    return span;
}

static bsk_err publish(bsk_group *group, dead_letter *letter) {
    const bsk_channel *channel = group->tracker.channel;
    const bsk_dead_letter_client *client = channel->config.dead_letter_client;
    bsk_producer **producer = &group->dead_letters.producer;
    if (!*producer) {
        char address[BSK_DEAD_ADDRESS_SIZE];
        bsk_dead_letter_address(group->cursor.stream->address, group->entry.key, address);
        bsk_err err = client->open(channel->ctx, address, channel->config.max_payload, producer);
        if (err) return err;
    }
    bsk_slice message = letter->span->slice;
    char identity[24], offset[24], attempts[16];
    snprintf(identity, sizeof identity, "%" PRIu64,
             BSK_OR(letter->span->identity, group->cursor.stream->identity));
    snprintf(offset, sizeof offset, "%" PRIu64, letter->span->number);
    snprintf(attempts, sizeof attempts, "%" PRIu32, letter->span->failures);
    /* Only a header has the expiry: the letter itself must reach whoever watches for failures. */
    bsk_digits digits;
    int64_t expires_ms = message.batch->expires_ms;
    bsk_bytes expiry = expires_ms ? bsk_write_integer(expires_ms, &digits) : (bsk_bytes){0};
    bsk_header added[] = {{bsk_text("busker-origin"), group->cursor.stream->address},
                          {bsk_text("busker-offset"), bsk_text(offset)},
                          {bsk_text("busker-identity"), bsk_text(identity)},
                          {bsk_text("busker-attempts"), bsk_text(attempts)},
                          {bsk_text("busker-reason"), bsk_text(letter->reason)},
                          {bsk_text("busker-sender"), bsk_text(message.batch->sender)},
                          {bsk_text("busker-producer"), bsk_buf_bytes(message.batch->producer)},
                          {bsk_text("busker-expires"), expiry}};
    bsk_meta meta = {.headers = added, .header_count = BSK_COUNT_OF(added) - 3};
    for (size_t i = meta.header_count; i < BSK_COUNT_OF(added); i++) /* the rest, unless empty */
        if (added[i].value.size) added[meta.header_count++] = added[i];
    return client->publish(*producer, bsk_batch_meta(message.batch, message.first),
                           bsk_batch_payload(message.batch, message.first), &meta, &letter->number);
}

/* A redriven message holds back no retention, so it goes last. */
static void enqueue(bsk_dead_letters *letters, dead_letter *letter) {
    const bsk_span *span = letter->span;
    bsk_heap_add(&letters->queued, &letter->queued,
                 span->origin ? INT64_MAX : (int64_t)span->number);
}

static void end_write(bsk_dead_letters *letters, dead_letter *letter) {
    bsk_list_remove(&letters->writing, &letter->writing);
    letters->writing_count--;
}

static void slow_down(bsk_group *group) {
    group->dead_letters.writing_limit = 1;
    group->dead_letters.resume_ms = group->tracker.channel->now_ms + RETRY_MS;
}

/* What the producer has not settled is queued again. */
static void close_producer(bsk_dead_letters *letters) {
    bsk_producer_abandon(letters->producer);
    letters->producer = NULL;
    BSK_FOR_EACH (dead_letter, each, &letters->writing, writing) {
        end_write(letters, each);
        enqueue(letters, each);
    }
}

static void publish_queued(bsk_group *group) {
    bsk_channel *channel = group->tracker.channel;
    bsk_dead_letters *letters = &group->dead_letters;
    while (letters->queued.top && channel->now_ms >= letters->resume_ms &&
           letters->writing_count < BSK_OR(letters->writing_limit, SIZE_MAX)) {
        dead_letter *next = BSK_CONTAINER(letters->queued.top, dead_letter, queued);
        bsk_err err = publish(group, next);
        if (err == BSK_EFULL && letters->writing.first) break; /* an outcome will make room */
        if (err) {
            bsk_log(channel->ctx, BSK_LOG_ERROR, "cannot keep a dead letter: %s",
                    bsk_detail_of(err));
            close_producer(letters);
            slow_down(group);
            break;
        }
        bsk_heap_remove(&letters->queued, &next->queued);
        bsk_list_append(&letters->writing, &next->writing);
        letters->writing_count++;
    }
    if (letters->writing.first) bsk_channel_wake_by(channel, channel->now_ms + RETRY_MS);
    else if (letters->queued.top) bsk_channel_wake_by(channel, letters->resume_ms);
    else if (letters->producer) bsk_channel_wake_by(channel, channel->now_ms); /* to close it */
}

void bsk_dead_letters_add(bsk_group *group, bsk_span *span, bsk_bytes reason) {
    bsk_channel *channel = group->tracker.channel;
    bsk_list rest = {0};
    bsk_list_append(&rest, &span->item);
    for (bsk_span *one; (one = bsk_spans_take(channel, &rest, (bsk_portion){1, 0}));) {
        dead_letter *letter = bsk_channel_alloc(channel, sizeof *letter + reason.size + 1);
        if (!letter) {
            bsk_span_free(channel, one);
            break;
        }
        letter->span = one;
        letter->weight = bsk_span_detach(channel, one) + reason.size + 1;
        bsk_copy_line(letter->reason, reason.size + 1, reason);
        group->dead_letters.weight += letter->weight;
        enqueue(&group->dead_letters, letter);
    }
    bsk_spans_free(channel, &rest);
    publish_queued(group);
}

/* An idle producer is closed: it would keep the dead-letter stream loaded, and create it again
 * after a removal. So is one that ran out of memory, since its outcomes may never come. */
void bsk_dead_letters_wake(bsk_group *group) {
    bsk_dead_letters *letters = &group->dead_letters;
    if (!letters->writing.first) {
        close_producer(letters);
    } else if (bsk_producer_flush(letters->producer, 0) == BSK_ENOMEM) {
        close_producer(letters);
        slow_down(group);
    }
    publish_queued(group);
}

void bsk_dead_letters_on_outcome(bsk_group *group, const bsk_outcome *outcome) {
    bsk_channel *channel = group->tracker.channel;
    bsk_dead_letters *letters = &group->dead_letters;
    BSK_FOR_EACH (dead_letter, each, &letters->writing, writing) {
        if (each->number >= outcome->first + outcome->count) break;
        if (each->number < outcome->first) continue;
        end_write(letters, each);
        if (outcome->kind != BSK_ACKED) {
            enqueue(letters, each);
            slow_down(group);
            continue;
        }
        if (letters->writing_limit) letters->writing_limit++; /* so it doubles with each round */
        bsk_channel_count(channel, channel->address, BSK_COUNT_DEAD, 1);
        bsk_group_finish(group, free_letter(group, each));
    }
    publish_queued(group);
}

void bsk_dead_letters_clear(bsk_group *group) {
    close_producer(&group->dead_letters);
    for (bsk_due *next; (next = bsk_heap_pop(&group->dead_letters.queued, BSK_NEVER));)
        bsk_span_free(group->tracker.channel,
                      free_letter(group, BSK_CONTAINER(next, dead_letter, queued)));
}
