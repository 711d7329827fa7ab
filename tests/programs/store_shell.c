/* usage: store_shell URL TIMEOUT_MS
 * Opens a PostgreSQL store, and answers each line of its input with one of `ok ...` or
 * `CODE: reason`. The first answer is for the opening.
 *
 *   write LEASE EPOCH [OFFSET TEXT][,LEASE ...]   one commit; a log has its lease's name;
 *                                                 the writes' answers are parted by |
 *   write LEASE EPOCH release[,LEASE ...]
 *   can_commit
 *   read LOG                                      gives the records' texts
 *   attend NODE LEASE_MS                          gives the members' ids */
#include <busker/postgres.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum { MOST_WRITES = 64 };

static uint64_t next_number(char **rest) {
    return strtoull(*rest ? strsep(rest, " ") : "", NULL, 10);
}

static void run_write(bsk_store *store, char *rest) {
    bsk_op ops[MOST_WRITES];
    bsk_write writes[MOST_WRITES], *group[MOST_WRITES];
    size_t count = 0;
    for (; rest && count < MOST_WRITES; count++) {
        char *words = strsep(&rest, ",");
        bsk_write *write = group[count] = &writes[count];
        *write = (bsk_write){.lease = bsk_text(strsep(&words, " ")), .ops = &ops[count]};
        write->epoch = next_number(&words);
        write->op_count = words != NULL;
        bool releases = words && strcmp(words, "release") == 0;
        uint64_t offset = next_number(&words);
        ops[count] =
            (bsk_op){BSK_OP_APPEND, write->lease, .record = {offset, 1, 0, bsk_text(words)}};
        if (releases) ops[count] = (bsk_op){.kind = BSK_OP_RELEASE};
    }
    store->commit(store, group, count);
    for (size_t i = 0; i < count; i++) {
        if (i) putchar('|');
        if (writes[i].result) printf("%s: %s", bsk_err_name(writes[i].result), writes[i].reason);
        else printf("ok %" PRIu64, writes[i].epoch);
    }
}

static bool show_record(void *out, const bsk_record *record) {
    return fprintf(out, " %.*s", (int)record->data.size, (const char *)record->data.data) > 0;
}

static bool show_member(void *out, uint64_t node, bsk_bytes card) {
    (void)card;
    return fprintf(out, " %" PRIu64, node) > 0;
}

static void answer(bsk_err err, const char *text) {
    if (err) printf("%s: %s", bsk_err_name(err), bsk_detail());
    else printf("ok%s", text);
}

static void run_query(bsk_store *store, const char *command, char *rest) {
    char text[4096] = "";
    FILE *out = fmemopen(text, sizeof text, "w");
    bsk_err err;
    if (strcmp(command, "read") == 0) {
        err = store->read(store, bsk_text(rest), 0, show_record, out);
    } else if (strcmp(command, "can_commit") == 0) {
        err = store->can_commit(store);
    } else {
        uint64_t node = next_number(&rest);
        int64_t lease_ms = (int64_t)next_number(&rest);
        err = store->attend(store, node, bsk_text("card"), lease_ms, show_member, out);
    }
    fclose(out);
    answer(err, text);
}

static void log_line(void *user, bsk_log_level level, const char *line) {
    (void)user, (void)level;
    fprintf(stderr, "%s\n", line);
}

int main(int argc, char **argv) {
    if (argc != 3) return 2;
    setvbuf(stdout, NULL, _IOLBF, 0);
    const bsk_postgres_options options = {sizeof options, .timeout_ms = strtoll(argv[2], NULL, 10),
                                          .logger = {.write = log_line}};
    bsk_store *store;
    answer(bsk_postgres_open(argv[1], &options, &store), "");
    putchar('\n');
    for (char line[4096]; store && fgets(line, sizeof line, stdin); putchar('\n')) {
        line[strcspn(line, "\n")] = '\0';
        char *rest = line;
        const char *command = strsep(&rest, " ");
        if (strcmp(command, "write") == 0) run_write(store, rest);
        else run_query(store, command, rest);
    }
    bsk_store_close(store);
    return !store;
}
