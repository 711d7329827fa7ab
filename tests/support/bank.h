/* An application for tests: accounts, hosted on a bus of bus_world.h and used from its client. */
#ifndef SUPPORT_BANK_H
#define SUPPORT_BANK_H

#include "support/bus_traffic.h"

#include <busker/app.h>

/* Emits `repeats` + 1 events, or none if the amount is 0. An overdraft is refused. */
typedef struct {
    int64_t cents, repeats;
} transfer;

typedef struct {
    int64_t cents;
} moved;

typedef struct {
    int64_t cents;
} balance;

BSK_EXTERN_MESSAGE(transfer);
BSK_EXTERN_MESSAGE(moved);
BSK_EXTERN_MESSAGE(balance);
BSK_EXTERN_ENTITY(account);

#define OVERDRAFT "not enough money"

/* An event of this amount fails its apply; 0 is none. Opening a bank clears it. */
extern _Atomic int64_t unappliable_cents;
extern atomic_long events_applied;

/* If it is set, each apply calls it first. Opening a bank clears it. */
extern void (*_Atomic before_apply)(void);

/* A `moved` event's amount. */
int64_t cents_of(const bsk_event *event);

/* Views for a schema. A sum of the amounts under each account, or under the one key "all". */
bsk_bytes key_all(const bsk_event *event, char scratch[static 1024]);
#define INTAKE(...) BSK_OPTIONS(bsk_intake, __VA_ARGS__)
#define VIEW(...) BSK_OPTIONS(bsk_view, __VA_ARGS__)
#define PROJECTOR(...) BSK_OPTIONS(bsk_projector, __VA_ARGS__)
#define BALANCES(...) VIEW(.fold = BSK_SUM, .amount = cents_of, .name = __VA_ARGS__)
#define SYNC INTAKE(.sync = true)
#define VIEWS(...) BSK_LIST(bsk_view, __VA_ARGS__)
#define PROJECTORS(...) BSK_LIST(bsk_projector, __VA_ARGS__)

typedef struct {
    world *w;
    test_bus *b;
    bsk_store *store;
    bsk_schema schema;
    bsk_app *host;
    bsk_app *app; /* the client's; in process, the host */
} test_bank;

/* By default it is named "bank", has accounts, and has one partition. The world closes it. */
#define bank_open(w, ...) bank_open_on(bus_start(w, NULL), BSK_OPTIONS(bsk_schema, __VA_ARGS__))
#define plain_bank(w) bank_open(w, .name = NULL)
test_bank *bank_open_on(test_bus *b, const bsk_schema *schema);

/* Closes the host, and opens it again with bank->schema. */
void bank_close_host(test_bank *bank);
void bank_restart(test_bank *bank);

#define COMMAND_WITH(...) BSK_OPTIONS(bsk_command_options, __VA_ARGS__)
bsk_err try_transfer(test_bank *bank, const char *id, transfer command,
                     const bsk_command_options *options, bsk_receipt *out);
#define deposit(bank, id, cents) bank_deposit(HERE, bank, id, cents)
bsk_receipt bank_deposit(source_line at, test_bank *bank, const char *id, int64_t cents);

#define AS_OF(...) BSK_OPTIONS(bsk_as_of, __VA_ARGS__)
#define AT_VERSION(n) AS_OF(.has_version = true, .version = (n))
bsk_err try_read(test_bank *bank, const char *id, const bsk_as_of *as_of, bsk_entity_state *head,
                 int64_t *cents);
#define expect_balance(bank, id, cents, version) expect_past(bank, id, NULL, cents, version)
#define expect_past(bank, id, as_of, cents, version) \
    bank_expect_balance(HERE, bank, id, as_of, cents, version)
void bank_expect_balance(source_line at, test_bank *bank, const char *id, const bsk_as_of *as_of,
                         int64_t cents, uint64_t version);

/* A page of rows as "a=1 b=2", valid until the next call. */
#define QUERY_WITH(...) BSK_OPTIONS(bsk_query, __VA_ARGS__)
const char *rows_of(test_bank *bank, const char *view, const bsk_query *query);
#define expect_rows(bank, view, rows) assert_string_equal(rows_of(bank, view, NULL), rows)
#define await_rows(bank, view, rows) bank_await_rows(HERE, bank, view, rows)
void bank_await_rows(source_line at, test_bank *bank, const char *view, const char *rows);

bsk_projection_status status_of(test_bank *bank, const char *projector, uint32_t partition);
void await_caught_up(test_bank *bank, const char *projector);
bsk_projection_status await_stuck(test_bank *bank, const char *projector);

/* A transfer that an actor sends while the test goes on. It must outlive the runtime's work. */
typedef struct {
    const char *id;
    transfer command;
    const char *command_id;
    int64_t timeout_ms; /* default PATIENCE_MS */
    atomic_bool done;
    bsk_receipt receipt; /* with an error as its refusal */
} pending;

void bank_send(test_bank *bank, pending *sent);
void bank_await(test_bank *bank, pending *commands, size_t count);

/* On the seeded scheduler: sends them all while the partition is busy writing for the account
 * "pilot", so that the first for each account share the next write, which meets that fate. Waits
 * for them all, and returns how many events that write had. */
uint32_t bank_send_together(test_bank *bank, pending *commands, size_t count, store_fault fate);

size_t loaded_entities(test_bank *bank);
size_t stored_rows(test_bank *bank, const char *table);

#endif
