/* Surveys and repairs, in every setting. */
#include "support/bank.h"
#include "support/bus_stream.h"

#include <busker/admin.h>
#include <stdio.h>

#define WITH(...) BSK_OPTIONS(bsk_repair_options, __VA_ARGS__)
#define THE_GROUP WITH(.group = "g")
#define QUEUE "queue:q"

static const bsk_backoff once = {.attempts = 1};

/* The last of each kind that a survey showed. Their texts are gone. */
typedef struct {
    size_t channels, groups, clients, actors, addresses_in_names;
    char addresses[512];
    bsk_channel_info channel;
    bsk_count counts[BSK_COUNTS], node_counts[BSK_COUNTS];
    bsk_group_info group;
    uint64_t held_by_clients;
    char last[256];
    bool disordered;
    bsk_store_usage store;
} seen;

static void see_channel(void *user, const bsk_channel_info *channel) {
    seen *s = user;
    s->channels++;
    s->channel = *channel;
    memcpy(s->counts, channel->counts, sizeof s->counts);
    size_t used = strlen(s->addresses);
    (void)snprintf(s->addresses + used, sizeof s->addresses - used, "%s ", channel->address);
    s->disordered |= strcmp(s->last, channel->address) >= 0;
    (void)snprintf(s->last, sizeof s->last, "%s", channel->address);
}

static void see_group(void *user, const bsk_group_info *group) {
    seen *s = user;
    s->groups++;
    s->disordered |= strcmp(s->last, group->address) != 0;
    if (strcmp(group->name, "g") == 0) s->group = *group;
}

static void see_client(void *user, const bsk_client_info *client) {
    seen *s = user;
    s->clients++;
    s->held_by_clients += client->held;
}

static void see_node(void *user, const bsk_node_info *node) {
    memcpy(((seen *)user)->node_counts, node->counts, sizeof(bsk_count[BSK_COUNTS]));
}

static void see_actor(void *user, const bsk_actor_info *actor) {
    ((seen *)user)->actors += actor->name && strcmp(actor->name, "busker.bus") == 0;
    ((seen *)user)->addresses_in_names += actor->name && strstr(actor->name, "0x");
}

static void see_store(void *user, const bsk_store_usage *usage) {
    ((seen *)user)->store = *usage;
}

static bsk_err try_survey(test_bus *b, const char *address, seen *out) {
    *out = (seen){0};
    return bsk_survey(b->bus,
                      BSK_OPTIONS(bsk_survey_options, .address = address, .user = out,
                                  .channel = see_channel, .group = see_group, .client = see_client,
                                  .node = see_node, .actor = see_actor, .store = see_store),
                      PATIENCE_MS);
}

static seen survey(test_bus *b, const char *address) {
    seen s;
    assert_ok(try_survey(b, address, &s));
    assert_false(s.disordered);
    return s;
}

#define repair(call, address, options, wanted_lost, wanted_repeated)     \
    do {                                                                 \
        bsk_repair_result result = {.size = sizeof result};              \
        assert_ok(call(b->bus, address, options, PATIENCE_MS, &result)); \
        assert_int_equal(result.lost, wanted_lost);                      \
        assert_int_equal(result.repeated, wanted_repeated);              \
    } while (0)

static void make_dead_letters(test_bus *b, bsk_consumer *in, int number, uint64_t dead_by_then) {
    assert_ok(bsk_nack(take(in, number, 1), "poison"));
    WAIT_UNTIL(b->w, survey(b, STREAM).counts[BSK_COUNT_DEAD].total == dead_by_then);
}

static void a_survey_shows_each_kind_and_creates_nothing(void **state) {
    test_bus *b = bus_start(*state, NULL);
    seen s;
    assert_err(try_survey(b, STREAM, &s), BSK_ENOTFOUND);
    assert_int_equal(survey(b, NULL).channels, 0);
    store_numbers(b, 0, 10);
    bsk_consumer *member = join_group(b, .hold = 2);
    ack_numbers(member, 0, 3);
    assert_ok(bsk_consumer_flush(member, PATIENCE_MS));
    bsk_delivery *oldest = take(member, 3, 1);
    open_consumer(b, "topic:t.>", NULL);
    bsk_producer *publisher = open_producer(b, "topic:t.x", NULL),
                 *jobs = open_producer(b, QUEUE, NULL);
    publish_numbers(publisher, 0, 4);
    expect_acks(publisher, 0, 4);
    close_producer(b, publisher);
    publish_numbers(jobs, 0, 5);
    WAIT_UNTIL(b->w, survey(b, QUEUE).channel.backlog == 5);

    s = survey(b, NULL);
    assert_string_equal(s.addresses, "queue:q stream:s topic:t.> topic:t.x ");
    assert_int_equal(s.counts[BSK_COUNT_DELIVERED].total, 4);
    assert_int_equal(s.node_counts[BSK_COUNT_PUBLISHED].total, 19);
    assert_int_equal(s.actors, b->setting != IN_PROCESS);
    assert_int_equal(s.addresses_in_names, 0);
    s = survey(b, QUEUE);
    assert_true(s.channel.kind == BSK_QUEUE && s.channel.producers == 1 && s.channel.oldest_ns);
    s = survey(b, STREAM);
    assert_true(s.channels == 1 && s.groups == 1 && s.channel.end == 10 && s.channel.backlog == 7);
    assert_true(s.group.offset == 3 && s.group.held == 2 && s.group.consumers == 1);
    assert_true(s.held_by_clients == 2 && s.counts[BSK_COUNT_ACKED].total == 3);
    assert_int_equal(s.channel.oldest_ns, bsk_time_ns(oldest));
}

static void counts_outlive_a_channel_and_rates_fade(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 50);
    store_numbers(b, 50, 50);
    bsk_count published = survey(b, STREAM).counts[BSK_COUNT_PUBLISHED];
    assert_int_equal(published.total, 100);
    if (!b->w->sim) return;
    assert_true(published.per_second > 15 && published.per_second <= 20);
    world_pass(b->w, 11000);
    published = survey(b, STREAM).counts[BSK_COUNT_PUBLISHED];
    assert_true(published.total == 100 && published.per_second == 0);
}

static void a_long_list_comes_in_pages_with_nothing_missed(void **state) {
    test_bus *b = bus_start(*state, NULL);
    enum { TOPICS = 2100, STREAMS = 2 * TOPICS };
    for (int i = 0; i < TOPICS + STREAMS; i++) {
        char address[32];
        (void)snprintf(address, sizeof address, "%s:n%d", i % 3 ? "stream" : "topic", i);
        bsk_producer *out = open_producer(b, address, NULL);
        publish_numbers(out, 0, 1);
        expect_acks(out, 0, 1);
        close_producer(b, out);
    }
    assert_int_equal(survey(b, NULL).channels, TOPICS + STREAMS);
    bus_restart(b); /* now only the store knows of them */
    assert_int_equal(survey(b, NULL).channels, STREAMS);
}

/* Each source of a page ends it somewhere else: the store, the loaded channels, and the topics,
 * which have no counts here. */
static void every_client_and_group_of_a_long_list_is_shown_once(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .counted_channels = 10));
    enum { QUEUES = 2100, STREAMS = 30, TOPICS = 4100 };
    static bsk_consumer *clients[QUEUES + STREAMS + TOPICS];
    for (int i = 0; i < (int)COUNT_OF(clients); i++) {
        bool stream = i >= QUEUES && i < QUEUES + STREAMS;
        char address[32];
        (void)snprintf(address, sizeof address, "%s:n%d",
                       stream       ? "stream"
                       : i < QUEUES ? "queue"
                                    : "topic",
                       9999 - i);
        assert_ok(bsk_consumer_open(b->bus, address,
                                    CONSUMER_WITH(.group = stream && i % 3 == 0 ? "g" : NULL),
                                    PATIENCE_MS, &clients[i]));
    }
    seen s = survey(b, NULL);
    for (size_t i = 0; i < COUNT_OF(clients); i++) bsk_consumer_close(clients[i]);
    assert_int_equal(s.channels, COUNT_OF(clients));
    assert_int_equal(s.clients, COUNT_OF(clients));
    assert_int_equal(s.groups, STREAMS / 3);
}

static void idle_topics_and_queues_leave_the_list_and_keep_their_counts(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *leaves = open_producer(b, "topic:left", NULL),
                 *stays = open_producer(b, "topic:stays", NULL),
                 *jobs = open_producer(b, QUEUE, NULL);
    bsk_consumer *worker = open_consumer(b, QUEUE, NULL);
    bsk_producer *all[] = {leaves, stays, jobs};
    for (size_t i = 0; i < COUNT_OF(all); i++) publish_numbers(all[i], 0, 1);
    ack_numbers(worker, 0, 1);
    for (size_t i = 0; i < COUNT_OF(all); i++) expect_acks(all[i], 0, 1);
    close_producer(b, leaves);
    close_producer(b, jobs);
    close_consumer(b, worker);
    store_numbers(b, 0, 1);
    assert_string_equal(survey(b, NULL).addresses, "queue:q stream:s topic:left topic:stays ");
    if (!b->w->sim) return;
    world_pass(b->w, 125000);
    seen s = survey(b, NULL);
    assert_string_equal(s.addresses, "stream:s topic:stays ");
    assert_int_equal(s.counts[BSK_COUNT_PUBLISHED].total, 1);
    assert_int_equal(survey(b, "topic:left").counts[BSK_COUNT_PUBLISHED].total, 1);
}

static void a_topics_clients_and_backlog_are_its_own(void **state) {
    test_bus *b = bus_start(*state, NULL);
    open_consumer(b, "topic:a", NULL);
    open_consumer(b, "topic:b", CONSUMER_WITH(.window_bytes = 1, .patience_ms = BSK_FOREVER));
    open_producer(b, "topic:c", NULL);
    bsk_producer *first = open_producer(b, "topic:b", NULL),
                 *second = open_producer(b, "topic:b", NULL);
    publish_numbers(first, 0, 1);
    expect_acks(first, 0, 1);
    publish_numbers(first, 1, 2);
    publish_numbers(second, 0, 3);
    WAIT_UNTIL(b->w, survey(b, "topic:b").channel.backlog == 5);
    seen s = survey(b, "topic:b");
    assert_true(s.clients == 3 && s.channel.producers == 2 && s.channel.consumers == 1);
}

static uint64_t failed_publishes(test_bus *b, const char *address) {
    return survey(b, address).counts[BSK_COUNT_FAILED_PUBLISHES].total;
}

static void publishes_that_the_bus_fails_are_counted_and_a_full_store_shows(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    assert_false(survey(b, NULL).store.full);
    memory_store_cap(b->store, 1);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    publish_numbers(out, 0, 1);
    expect_outcomes(out, BSK_FAILED, 0, 1, STORE_FULL_REASON);
    assert_int_equal(failed_publishes(b, STREAM), 1);
    bsk_store_usage usage = survey(b, NULL).store;
    assert_true(usage.full && usage.limit == 1 && usage.bytes >= 1);

    out = open_producer(b, QUEUE, NULL);
    publish_numbers(out, 0, 3);
    bsk_consumer *in = open_consumer(b, QUEUE, CONSUMER_WITH(.limit = 1));
    assert_ok(bsk_give_up(take(in, 0, 1), "no"));
    expect_outcomes(out, BSK_FAILED, 0, 1, "no");
    WAIT_UNTIL(b->w, survey(b, QUEUE).channel.backlog == 2);
    repair(bsk_trim, QUEUE, NULL, 2, 0);
    assert_int_equal(failed_publishes(b, QUEUE), 2);
    assert_int_equal(survey(b, NULL).node_counts[BSK_COUNT_FAILED_PUBLISHES].total, 3);
}

static void a_nodes_counts_need_no_store(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 4);
    survey(b, NULL);
    memory_store_damage_table(b->store, "streams");
    seen s;
    assert_err(try_survey(b, NULL, &s), BSK_EDAMAGED);
    assert_ok(bsk_survey(b->bus,
                         BSK_OPTIONS(bsk_survey_options, .user = &s, .channel = see_channel,
                                     .node = see_node, .counts_only = true),
                         PATIENCE_MS));
    assert_true(s.channels == 0 && s.node_counts[BSK_COUNT_PUBLISHED].total == 4);
}

static void a_survey_works_at_the_limit_of_channels(void **state) {
    test_bus *b = bus_start(*state, BSK_OPTIONS(bsk_bus_options, .max_channels = 1));
    open_producer(b, QUEUE, NULL);
    assert_err(bsk_producer_open(b->bus, "queue:more", NULL, PATIENCE_MS, &(bsk_producer *){0}),
               BSK_EFULL);
    assert_string_equal(survey(b, NULL).addresses, QUEUE " ");
    assert_int_equal(survey(b, QUEUE).channel.producers, 1);
}

static void a_paused_group_gets_nothing_even_after_a_restart(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_consumer *other = open_reader(b, .group = "other");
    leave_group(b, join_group(b));
    repair(bsk_pause, STREAM, THE_GROUP, 0, 0);
    store_numbers(b, 0, 2);
    ack_numbers(other, 0, 2);
    leave_group(b, other);
    bus_restart(b);
    bsk_consumer *in = join_group(b);
    assert_true(survey(b, STREAM).group.paused);
    expect_no_message(b, in);
    repair(bsk_resume, STREAM, NULL, 0, 0);
    ack_numbers(in, 0, 2);
}

static void a_queue_pauses_with_no_clients_and_can_be_emptied(void **state) {
    test_bus *b = bus_start(*state, NULL);
    repair(bsk_pause, QUEUE, NULL, 0, 0);
    world_settle(b->w);
    bsk_producer *out = open_producer(b, QUEUE, NULL);
    bsk_consumer *in = open_consumer(b, QUEUE, NULL);
    publish_numbers(out, 0, 3);
    WAIT_UNTIL(b->w, survey(b, QUEUE).channel.backlog == 3);
    repair(bsk_trim, QUEUE, WITH(.dry_run = true), 3, 0);
    repair(bsk_trim, QUEUE, NULL, 3, 0);
    expect_outcomes(out, BSK_FAILED, 0, 3, "operator");
    publish_numbers(out, 3, 1);
    expect_no_message(b, in);
    repair(bsk_resume, QUEUE, NULL, 0, 0);
    ack_numbers(in, 3, 1);
}

static void a_group_is_moved_either_way_under_its_consumer(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 10);
    bsk_consumer *in = join_group(b, .hold = 1, .retry = &once);
    ack_numbers(in, 0, 4);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    take(in, 4, 1);
    repair(bsk_seek_group, STREAM, WITH(.group = "g", .to = BSK_FROM_END, .dry_run = true), 6, 0);
    repair(bsk_seek_group, STREAM, WITH(.group = "g", .to = BSK_FROM_OFFSET, .to_offset = 1), 0, 3);
    take(in, 1, 1);
    repair(bsk_seek_group, STREAM, WITH(.group = "g", .to = BSK_FROM_OFFSET, .to_offset = 8), 7, 0);
    close_consumer(b, in);
    assert_int_equal(survey(b, STREAM).group.dead, 0);
    bus_restart(b);
    ack_numbers(join_group(b), 8, 2);
}

static void dead_letters_go_back_to_their_group_alone(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *out = open_producer(b, STREAM, NULL);
    bsk_header header = {bsk_text("h"), bsk_text("v")};
    publish_numbers(out, 0, 1);
    assert_ok(publish_number(
        out, 1, MESSAGE_WITH(.key = bsk_text("k"), .headers = &header, .header_count = 1),
        PATIENCE_MS));
    bsk_consumer *in = join_group(b, .retry = &once, .ordered = true),
                 *other = open_reader(b, .group = "other");
    ack_numbers(other, 0, 2);
    ack_numbers(in, 0, 1);
    make_dead_letters(b, in, 1, 1);
    repair(bsk_trim, STREAM, WITH(.to = BSK_FROM_END), 2, 0); /* the original is not needed */
    assert_int_equal(survey(b, STREAM).channel.dead, 1);

    repair(bsk_redrive, STREAM, THE_GROUP, 0, 1);
    repair(bsk_redrive, STREAM, THE_GROUP, 0, 0);
    make_dead_letters(b, in, 1, 2);
    repair(bsk_redrive, STREAM, THE_GROUP, 0, 1);
    bsk_delivery *again = take(in, 1, 1);
    assert_int_equal(bsk_offset(again), 1);
    assert_text_equal(bsk_key(again), "k");
    assert_text_equal(header_of(again, "h"), "v");
    assert_text_equal(header_of(again, "busker-reason"), "");
    seen s = survey(b, STREAM);
    assert_true(s.group.dead == 0 && s.group.backlog == 1);
    assert_ok(bsk_ack(again, NULL));
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    assert_int_equal(survey(b, STREAM).group.backlog, 0);
    expect_no_message(b, in);
    expect_no_message(b, other);
}

static void a_redrive_outlives_a_restart_and_the_trimming_of_its_letters(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 4);
    bsk_consumer *in = join_group(b, .retry = &once);
    for (int i = 0; i < 4; i++) make_dead_letters(b, in, i, (uint64_t)i + 1);
    leave_group(b, in);
    repair(bsk_redrive, STREAM, THE_GROUP, 0, 4);
    repair(bsk_trim, DEAD_LETTERS, WITH(.to = BSK_FROM_OFFSET, .to_offset = 1), 1, 0);
    in = join_group(b);
    assert_ok(bsk_postpone(take(in, 1, 1), NEVER_MS));
    ack_numbers(in, 2, 1);
    leave_group(b, in);
    WAIT_UNTIL(b->w, survey(b, STREAM).group.consumers == 0);
    bus_restart(b);
    in = join_group(b, .retry = &once);
    bsk_delivery *last = take(in, 3, 1);
    repair(bsk_retry_now, STREAM, THE_GROUP, 0, 1);
    ack_numbers(in, 1, 1);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    repair(bsk_remove, DEAD_LETTERS, NULL, 3, 0);
    assert_ok(bsk_nack(last, "no"));
    WAIT_UNTIL(b->w, info_of(b, DEAD_LETTERS).end == 1);
    assert_ok(bsk_consumer_flush(in, PATIENCE_MS));
    assert_int_equal(survey(b, STREAM).group.dead, 1);
    repair(bsk_redrive, STREAM, THE_GROUP, 0, 1);
    ack_numbers(in, 3, 1);
    expect_no_message(b, in);
}

static void a_seek_leaves_the_letters_that_a_redrive_has_yet_to_deliver(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    bsk_consumer *in = join_group(b, .retry = &once);
    make_dead_letters(b, in, 0, 1);
    leave_group(b, in);
    store_numbers(b, 1, 1);
    repair(bsk_redrive, STREAM, THE_GROUP, 0, 1);
    repair(bsk_seek_group, STREAM, WITH(.group = "g", .to = BSK_FROM_END), 1, 0);
    in = join_group(b);
    ack_numbers(in, 0, 1);
    expect_no_message(b, in);
}

static void dead_letters_that_outnumber_a_partitions_events_do_not_move_its_end(void **state) {
    const char *log = "stream:@bank.0";
    test_bank *bank = plain_bank(*state);
    test_bus *b = bank->b;
    deposit(bank, "ada", 1);
    bsk_consumer *in = open_consumer(b, log, CONSUMER_WITH(.group = "g", .retry = &once));
    for (int deaths = 0; deaths < 2; deaths++) {
        bsk_delivery *event;
        assert_ok(bsk_next(in, PATIENCE_MS, &event));
        assert_ok(bsk_nack(event, "poison"));
        WAIT_UNTIL(b->w, survey(b, log).group.dead == 1);
        repair(bsk_redrive, log, THE_GROUP, 0, 1);
    }
    assert_int_equal(info_of(b, log).end, 1);
}

static void a_removed_group_refuses_its_consumers_and_frees_retention(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 3);
    retain(b, .acked = true);
    bsk_consumer *in = join_group(b), *other = open_reader(b, .group = "other");
    ack_numbers(other, 0, 3);
    repair(bsk_remove, STREAM, THE_GROUP, 3, 0);
    assert_contains(expect_error(in, BSK_REFUSED)->text, "removed the group");
    WAIT_UNTIL(b->w, extent_of(b).start == 3);
    assert_int_equal(survey(b, STREAM).groups, 1);
    assert_err(bsk_remove(b->bus, STREAM, THE_GROUP, PATIENCE_MS, NULL), BSK_ENOTFOUND);
}

static store_fault refuse_trims(void *user, const bsk_write *write) {
    (void)user;
    return write_touches(write, BSK_OP_TRIM, NULL) ? STORE_FULL : STORE_WORKS;
}

/* Leaves three acked messages, which retention has decided to trim and has not trimmed yet. */
static void leave_a_trim_pending(test_bus *b) {
    store_numbers(b, 0, 3);
    retain(b, .acked = true);
    memory_store_judge(b->store, refuse_trims, NULL);
    bsk_consumer *in = join_group(b);
    ack_numbers(in, 0, 3);
    leave_group(b, in);
    WAIT_UNTIL(b->w, memory_store_counts(b->store).faults > 0);
}

static void a_seek_calls_off_a_pending_trim_of_acked_messages(void **state) {
    test_bus *b = bus_start(*state, NULL);
    leave_a_trim_pending(b);
    repair(bsk_seek_group, STREAM, WITH(.group = "g", .to = BSK_FROM_START), 0, 3);
    memory_store_heal(b->store);
    ack_numbers(join_group(b), 0, 3);
    WAIT_UNTIL(b->w, extent_of(b).start == 3);
}

static void a_new_group_calls_off_a_pending_trim_of_acked_messages(void **state) {
    test_bus *b = bus_start(*state, NULL);
    leave_a_trim_pending(b);
    bsk_consumer *other = open_reader(b, .group = "other", .from = BSK_FROM_START);
    memory_store_heal(b->store);
    ack_numbers(other, 0, 3);
    WAIT_UNTIL(b->w, extent_of(b).start == 3);
}

static void a_later_group_of_one_name_has_only_its_own_dead_letters(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 2);
    bsk_consumer *in = join_group(b, .retry = &once);
    make_dead_letters(b, in, 0, 1);
    ack_numbers(in, 1, 1);
    leave_group(b, in);
    repair(bsk_remove, STREAM, THE_GROUP, 0, 0);

    in = join_group(b, .retry = &once, .from = BSK_FROM_OFFSET, .from_offset = 1);
    seen s = survey(b, STREAM);
    assert_int_equal(s.group.dead, 0);
    assert_int_equal(s.group.backlog, 1);
    repair(bsk_redrive, STREAM, THE_GROUP, 0, 0);
    make_dead_letters(b, in, 1, 2);
    repair(bsk_redrive, STREAM, THE_GROUP, 0, 1);
    ack_numbers(in, 1, 1);
    expect_no_message(b, in);
    leave_group(b, in);

    repair(bsk_remove, STREAM, NULL, 2, 0);
    join_group(b);
    repair(bsk_redrive, STREAM, THE_GROUP, 0, 0);
    assert_int_equal(info_of(b, DEAD_LETTERS).end, 2);
}

static void a_removed_stream_leaves_nothing_and_begins_again_at_zero(void **state) {
    test_bus *b = bus_start(*state, NULL);
    bsk_producer *named = open_producer(b, STREAM, PRODUCER_WITH(.name = "n"));
    assert_ok(publish_number(named, 0, MESSAGE_WITH(.position = bsk_text("p")), PATIENCE_MS));
    expect_acks(named, 0, 1);
    close_producer(b, named);
    leave_group(b, join_group(b));
    repair(bsk_remove, STREAM, WITH(.dry_run = true), 1, 0);
    repair(bsk_remove, STREAM, NULL, 1, 0);
    assert_int_equal(survey(b, NULL).channels, 0);
    assert_err(bsk_remove(b->bus, STREAM, NULL, PATIENCE_MS, NULL), BSK_ENOTFOUND);
    assert_int_equal(survey(b, NULL).channels, 0);

    bsk_consumer *in = open_reader(b);
    expect_position(open_producer(b, STREAM, PRODUCER_WITH(.name = "n")), "");
    store_numbers(b, 0, 2);
    ack_numbers(in, 0, 2);
    assert_int_equal(survey(b, STREAM).groups, 0);
    repair(bsk_remove, STREAM, NULL, 2, 0);
    expect_error(in, BSK_GAP);
    store_numbers(b, 0, 1);
    ack_numbers(in, 0, 1);
}

static void senseless_admin_commands_say_why(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    static const struct {
        bsk_repair *call;
        const char *address, *group;
        bsk_err err;
        const char *said;
    } cases[] = {
        {bsk_pause, "topic:t", NULL, BSK_EINVAL, "topic"},
        {bsk_pause, STREAM, NULL, BSK_ENOTFOUND, "no groups"},
        {bsk_pause, "stream:none", NULL, BSK_ENOTFOUND, "no such stream"},
        {bsk_redrive, QUEUE, NULL, BSK_EINVAL, "queue"},
        {bsk_redrive, STREAM, NULL, BSK_EINVAL, "needs a group"},
        {bsk_seek_group, STREAM, "g", BSK_ENOTFOUND, "no group 'g'"},
        {bsk_remove, STREAM, "", BSK_EINVAL, "group"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_err(cases[i].call(b->bus, cases[i].address, WITH(.group = cases[i].group),
                                 PATIENCE_MS, NULL),
                   cases[i].err);
        assert_contains(bsk_detail(), cases[i].said);
    }
    assert_err(
        bsk_trim(b->bus, STREAM, WITH(.to = BSK_FROM_OFFSET, .to_offset = 2), PATIENCE_MS, NULL),
        BSK_EINVAL);
    assert_int_equal(extent_of(b).start, 0);
}

static void an_admin_command_is_not_confirmed_until_it_is_stored(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    join_group(b);
    memory_store_fail(b->store, STORE_FULL, 0, BSK_UNBOUNDED);
    assert_err(bsk_pause(b->bus, STREAM, NULL, PATIENCE_MS, NULL), BSK_EUNKNOWN);
    assert_contains(bsk_detail(), STORE_FULL_REASON);
    assert_err(bsk_remove(b->bus, STREAM, NULL, PATIENCE_MS, NULL), BSK_EFULL);
    assert_int_equal(extent_of(b).end, 1);
    memory_store_heal(b->store);
    repair(bsk_remove, STREAM, NULL, 1, 0);
}

static void a_removal_that_the_store_gives_up_on_leaves_the_stream_usable(void **state) {
    test_bus *b = bus_start(*state, NULL);
    store_numbers(b, 0, 1);
    take(join_group(b), 0, 1); /* keeps it loaded, and shows that its joining has been written */
    memory_store_fail(b->store, STORE_LATE, 0, 1);
    assert_err(bsk_remove(b->bus, STREAM, NULL, PATIENCE_MS, NULL), BSK_ETIMEOUT);
    assert_contains(bsk_detail(), "gave up");
    store_numbers(b, 1, 1);
    assert_int_equal(extent_of(b).end, 2);
}

static void undeclared_channels_are_refused(void **state) {
    test_bus *b =
        bus_start(*state, BSK_OPTIONS(bsk_bus_options, .declared = "stream:s  topic:t.*"));
    bsk_producer *out;
    const char *refused[] = {"stream:t", "queue:s", "topic:t.a.b", "stream:s.dead",
                             "stream:x.dead.g"};
    for (size_t i = 0; i < COUNT_OF(refused); i++) {
        assert_err(bsk_producer_open(b->bus, refused[i], NULL, PATIENCE_MS, &out), BSK_ENOTFOUND);
        assert_contains(bsk_detail(), "declares");
    }
    open_producer(b, "topic:t.a", NULL);
    open_consumer(b, "topic:>", NULL);
    store_numbers(b, 0, 1);
    make_dead_letters(b, join_group(b, .retry = &once), 0, 1);
    assert_string_equal(survey(b, DEAD_LETTERS).addresses, DEAD_LETTERS " ");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_survey_shows_each_kind_and_creates_nothing),
        cmocka_unit_test(counts_outlive_a_channel_and_rates_fade),
        cmocka_unit_test(idle_topics_and_queues_leave_the_list_and_keep_their_counts),
        cmocka_unit_test(publishes_that_the_bus_fails_are_counted_and_a_full_store_shows),
        cmocka_unit_test(a_topics_clients_and_backlog_are_its_own),
        cmocka_unit_test(a_nodes_counts_need_no_store),
        cmocka_unit_test(a_survey_works_at_the_limit_of_channels),
        cmocka_unit_test(a_paused_group_gets_nothing_even_after_a_restart),
        cmocka_unit_test(a_queue_pauses_with_no_clients_and_can_be_emptied),
        cmocka_unit_test(a_group_is_moved_either_way_under_its_consumer),
        cmocka_unit_test(dead_letters_go_back_to_their_group_alone),
        cmocka_unit_test(a_redrive_outlives_a_restart_and_the_trimming_of_its_letters),
        cmocka_unit_test(a_seek_leaves_the_letters_that_a_redrive_has_yet_to_deliver),
        cmocka_unit_test(dead_letters_that_outnumber_a_partitions_events_do_not_move_its_end),
        cmocka_unit_test(a_removed_group_refuses_its_consumers_and_frees_retention),
        cmocka_unit_test(a_seek_calls_off_a_pending_trim_of_acked_messages),
        cmocka_unit_test(a_new_group_calls_off_a_pending_trim_of_acked_messages),
        cmocka_unit_test(a_later_group_of_one_name_has_only_its_own_dead_letters),
        cmocka_unit_test(a_removed_stream_leaves_nothing_and_begins_again_at_zero),
        cmocka_unit_test(senseless_admin_commands_say_why),
        cmocka_unit_test(an_admin_command_is_not_confirmed_until_it_is_stored),
        cmocka_unit_test(a_removal_that_the_store_gives_up_on_leaves_the_stream_usable),
        cmocka_unit_test(undeclared_channels_are_refused),
    };
    const struct CMUnitTest long_tests[] = {
        cmocka_unit_test(a_long_list_comes_in_pages_with_nothing_missed),
        cmocka_unit_test(every_client_and_group_of_a_long_list_is_shown_once),
    };
    return RUN_IN_EVERY_SETTING(tests) + RUN_IN(THROUGH_HUB, long_tests);
}
