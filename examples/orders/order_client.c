/* Uses an order_service. An order has a number, so sending it again is harmless.
 *
 *     order_client tcp://127.0.0.1:7470 restock lamp 10 1999
 *     order_client tcp://127.0.0.1:7470 order lamp 2 ann@example.org 1001
 *     order_client tcp://127.0.0.1:7470 show stock
 *     order_client tcp://127.0.0.1:7470 show takings */
#include "product.h"

#include <stdio.h>
#include <stdlib.h>

enum { TIMEOUT_MS = 10000 };

static const char usage[] = "usage: order_client URL restock PRODUCT QUANTITY CENTS\n"
                            "       order_client URL order PRODUCT QUANTITY ADDRESS NUMBER\n"
                            "       order_client URL show stock|takings\n";

static bsk_err read_number(const char *word, uint32_t *out) {
    char *end;
    unsigned long long number = strtoull(word, &end, 10);
    *out = (uint32_t)number;
    if (end > word && !*end && number <= UINT32_MAX) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "'%s' is not a count", word);
}

static bsk_err restock(bsk_app *shop, char **words) {
    Shop__Restock command = SHOP__RESTOCK__INIT;
    bsk_err err = read_number(words[1], &command.quantity);
    if (!err) err = read_number(words[2], &command.price);
    if (err) return err;
    return bsk_command(shop, "product", words[0], BSK_MSG(Shop__Restock, &command), NULL,
                       TIMEOUT_MS, NULL);
}

static bsk_err order(bsk_app *shop, char **words) {
    Shop__Order command = SHOP__ORDER__INIT;
    command.customer = words[2];
    bsk_command_options once = {sizeof once, .id = words[3]};
    bsk_receipt receipt;
    bsk_err err = read_number(words[1], &command.quantity);
    if (!err)
        err = bsk_command(shop, "product", words[0], BSK_MSG(Shop__Order, &command), &once,
                          TIMEOUT_MS, &receipt);
    if (!err) puts(receipt.duplicate ? "already ordered" : "ordered");
    return err;
}

/* The first 1,000 rows; log_view.c shows how to read on. */
static bsk_err show(bsk_app *shop, char **words) {
    bsk_view_rows *page;
    bsk_err err = bsk_read_view(shop, words[0], NULL, TIMEOUT_MS, &page);
    if (err) return err;
    for (const bsk_view_row *row = page->rows; row < page->rows + page->count; row++)
        printf("%.*s %jd\n", (int)row->key.size, (const char *)row->key.data,
               (intmax_t)row->number);
    bsk_release(page);
    return BSK_OK;
}

int main(int argc, char **argv) {
    bsk_err (*action)(bsk_app *, char **) = NULL;
    if (argc == 6 && strcmp(argv[2], "restock") == 0) action = restock;
    if (argc == 7 && strcmp(argv[2], "order") == 0) action = order;
    if (argc == 4 && strcmp(argv[2], "show") == 0) action = show;
    if (!action) {
        fputs(usage, stderr);
        return 2;
    }
    bsk_runtime *rt;
    bsk_net *net;
    bsk_bus *bus = NULL;
    bsk_app *shop = NULL;
    bsk_err err = bsk_start(NULL, &rt);
    if (!err) err = bsk_net_start(rt, NULL, &net);
    if (!err) err = bsk_bus_connect(net, argv[1], TIMEOUT_MS, &bus);
    if (!err) err = bsk_app_connect(bus, "shop", &shop);
    if (!err) err = action(shop, argv + 3);

    if (err) fprintf(stderr, "order_client: %s\n", bsk_detail());
    bsk_app_close(shop);
    bsk_bus_close(bus);
    bsk_shutdown(rt, TIMEOUT_MS);
    return err != BSK_OK;
}
