/* Random transfers between accounts, each two commands with ids, on a SQLite store whose disk keeps
 * failing. Whatever has had no final answer is sent again after the reboot. */
#include "support/bank.h"
#include "support/vfs.h"

#include <stdio.h>
#include <stdlib.h>

enum { ACCOUNTS = 6, AT_ONCE = 8, ROUNDS = 60, STEPS = 8, COMMANDS_MAX = AT_ONCE * ROUNDS * STEPS };
enum { OPENING_CENTS = 100 };

static const char *const accounts[ACCOUNTS] = {"a", "b", "c", "d", "e", "f"};

typedef struct {
    uint32_t account, payee; /* a withdrawal that succeeds is followed by a deposit to the payee */
    int64_t cents;
    char id[12];
    enum { OPEN, CONFIRMED, REFUSED } fate;
    uint64_t version;
} command;

typedef struct {
    dice dice;
    command all[COMMANDS_MAX + ACCOUNTS];
    size_t count;
    command *in_hand[AT_ONCE];
    int doubts;
} tracker;

static command *add_command(tracker *book, uint32_t account, int64_t cents) {
    assert_in_range(book->count, 0, COUNT_OF(book->all) - 1);
    command *added = &book->all[book->count];
    *added =
        (command){.account = account, .payee = dice_roll(&book->dice, ACCOUNTS), .cents = cents};
    snprintf(added->id, sizeof added->id, "%d", (int)book->count++);
    return added;
}

/* Returns what is to be sent next in its place. */
static command *hear(tracker *book, command *sent, const bsk_receipt *receipt) {
    if (receipt->refusal && strcmp(receipt->text, OVERDRAFT) != 0) {
        book->doubts += receipt->refusal == BSK_EUNKNOWN;
        return sent;
    }
    sent->fate = receipt->refusal ? REFUSED : CONFIRMED;
    sent->version = receipt->version;
    return sent->cents < 0 && !receipt->refusal ? add_command(book, sent->payee, -sent->cents)
                                                : NULL;
}

static void take_step(test_bank *bank, tracker *book, bool begins_more) {
    pending commands[AT_ONCE];
    for (size_t i = 0; i < AT_ONCE; i++) {
        if (!book->in_hand[i] && begins_more)
            book->in_hand[i] = add_command(book, dice_roll(&book->dice, ACCOUNTS),
                                           -1 - (int64_t)dice_roll(&book->dice, OPENING_CENTS));
        const command *next = book->in_hand[i];
        commands[i] = (pending){.done = true};
        if (!next) continue;
        commands[i] = (pending){accounts[next->account], {next->cents, 0}, .command_id = next->id};
        bank_send(bank, &commands[i]);
    }
    for (size_t i = 0; i < AT_ONCE; i++)
        while (!commands[i].done) world_pass(bank->w, 40);
    for (size_t i = 0; i < AT_ONCE; i++)
        if (book->in_hand[i]) book->in_hand[i] = hear(book, book->in_hand[i], &commands[i].receipt);
}

static command *command_of(tracker *book, const bsk_event *event) {
    bsk_header header;
    for (size_t cursor = 0; bsk_event_next_header(event, &cursor, &header);) {
        char text[12] = "";
        if (!bsk_bytes_equal(header.name, bsk_text("command"))) continue;
        memcpy(text, header.value.data, header.value.size);
        return &book->all[strtoul(text, NULL, 10)];
    }
    fail_at(HERE, "an event has no command's id");
}

/* Returns the balance that its events add up to. */
static int64_t replay(test_bank *bank, tracker *book, uint32_t account, size_t *events) {
    bsk_history *page;
    assert_ok(bsk_read_history(
        bank->app, "account", accounts[account],
        BSK_OPTIONS(bsk_history_options, .limit = COMMANDS_MAX, .types = BSK_TYPES(moved)),
        PATIENCE_MS, &page));
    int64_t cents = 0;
    for (size_t i = 0; i < page->count; i++) {
        const command *cause = command_of(book, page->events[i]);
        assert_int_equal(cause->fate, CONFIRMED);
        assert_int_equal(cause->account, account);
        assert_int_equal(cause->version, i + 1);
        assert_int_equal(cause->cents, cents_of(page->events[i]));
        cents += cause->cents;
        assert_true(cents >= 0);
    }
    expect_balance(bank, accounts[account], cents, page->count);
    *events += page->count;
    bsk_release(page);
    return cents;
}

static void audit(test_bank *bank, tracker *book) {
    char balances[256] = "", moves[32];
    size_t events = 0, confirmed = 0, size = 0;
    int64_t total = 0;
    for (uint32_t i = 0; i < ACCOUNTS; i++) {
        int64_t cents = replay(bank, book, i, &events);
        size += (size_t)snprintf(balances + size, sizeof balances - size, "%s%s=%d", i ? " " : "",
                                 accounts[i], (int)cents);
        total += cents;
    }
    for (size_t i = 0; i < book->count; i++) confirmed += book->all[i].fate == CONFIRMED;
    assert_int_equal(events, confirmed);
    assert_int_equal(total, ACCOUNTS * OPENING_CENTS);
    snprintf(moves, sizeof moves, "all=%zu", events);
    expect_rows(bank, "now", balances);
    await_caught_up(bank, "soon");
    expect_rows(bank, "soon", balances);
    await_caught_up(bank, "moves");
    expect_rows(bank, "moves", moves);
}

static test_bank *boot(world *w, test_disk *disk) {
    bsk_store *store;
    assert_ok(disk_open_store(disk, NULL, &store));
    return bank_open_on(
        bus_start(w, BSK_OPTIONS(bsk_bus_options, .store = world_adopt_store(w, store))),
        BSK_OPTIONS(bsk_schema, .partitions = 2, .snapshot_every = 7,
                    .views = VIEWS(BALANCES("now", .intake = SYNC), BALANCES("soon"),
                                   VIEW("moves", BSK_COUNT, .key = key_all,
                                        .intake = INTAKE(.flush_ms = BSK_NONE)))));
}

static void no_transfer_is_lost_or_doubled(void **state) {
    static tracker book;
    world *w = *state;
    book.dice.state = test_seed();
    test_disk *disk = disk_new(test_seed());
    for (uint32_t i = 0; i < ACCOUNTS; i++) book.in_hand[i] = add_command(&book, i, OPENING_CENTS);
    for (int round = 0; round < ROUNDS; round++) {
        test_bank *bank = boot(w, disk);
        if (round % 10 == 9) assert_ok(bsk_projection_rebuild(bank->app, "soon", PATIENCE_MS));
        disk_fault_at(disk, (disk_fault)dice_roll(&book.dice, 3),
                      round % 2 ? DISK_SYNC : DISK_CHANGE,
                      1 + dice_roll(&book.dice, round % 2 ? 40 : 300));
        for (int step = 0; step < STEPS && !disk_faulted(disk); step++)
            take_step(bank, &book, true);
        if (round % 3 == 0) disk_cut_power(disk);
        world_renew(w);
        disk_reboot(disk);
    }
    test_bank *bank = boot(w, disk);
    for (int step = 0; step < 2; step++) take_step(bank, &book, false);
    audit(bank, &book);
    print_message("%zu commands, %d answers in doubt\n", book.count, book.doubts);
    assert_true(book.count > ROUNDS && book.doubts > 0);
    world_renew(w);
    disk_free(disk);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(no_transfer_is_lost_or_doubled)};
    return RUN_IN(THROUGH_HUB, tests);
}
