/* The product is the entity. It takes one command at a time, so no two orders get the last lamp. */
#include "product.h"

#include <busker/effects.h>

enum { HIGHEST_PRICE = 100000000, LARGEST_QUANTITY = 1000000 };

BSK_PROTO_MESSAGE(Shop__Product, shop__product);
BSK_PROTO_MESSAGE(Shop__Restock, shop__restock);
BSK_PROTO_MESSAGE(Shop__Order, shop__order);
BSK_PROTO_MESSAGE(Shop__Restocked, shop__restocked);
BSK_PROTO_MESSAGE(Shop__Sold, shop__sold);

static bsk_err check_quantity(uint32_t quantity) {
    if (quantity >= 1 && quantity <= LARGEST_QUANTITY) return BSK_OK;
    return bsk_fail(BSK_EINVAL, "a quantity is from 1 to %d", LARGEST_QUANTITY);
}

static bsk_err decide_restock(bsk_decision *out, const Shop__Product *state,
                              const Shop__Restock *restock) {
    (void)state;
    bsk_err err = check_quantity(restock->quantity);
    if (err) return err;
    if (restock->price > HIGHEST_PRICE) return bsk_fail(BSK_EINVAL, "that price is too high");

    Shop__Restocked restocked = SHOP__RESTOCKED__INIT;
    restocked.quantity = restock->quantity;
    restocked.price = restock->price;
    return bsk_emit_event(out, BSK_MSG(Shop__Restocked, &restocked));
}

static bsk_err decide_order(bsk_decision *out, const Shop__Product *state,
                            const Shop__Order *order) {
    bsk_err err = check_quantity(order->quantity);
    if (!err) err = bsk_email_address_check(bsk_text(order->customer));
    if (err) return err;
    if (order->quantity > state->in_stock)
        return bsk_fail(BSK_EFAILED, "only %ju in stock", (uintmax_t)state->in_stock);

    Shop__Sold sold = SHOP__SOLD__INIT;
    sold.quantity = order->quantity;
    sold.customer = order->customer;
    sold.total = (uint64_t)order->quantity * state->price;
    return bsk_emit_event(out, BSK_MSG(Shop__Sold, &sold));
}

static bsk_err apply_restocked(const bsk_event *event, Shop__Product *state,
                               const Shop__Restocked *restocked) {
    (void)event;
    state->in_stock += restocked->quantity;
    state->price = restocked->price;
    return BSK_OK;
}

static bsk_err apply_sold(const bsk_event *event, Shop__Product *state, const Shop__Sold *sold) {
    (void)event;
    state->in_stock -= sold->quantity;
    return BSK_OK;
}

BSK_ENTITY(product, Shop__Product, (Shop__Restock, decide_restock), (Shop__Order, decide_order),
           (Shop__Restocked, apply_restocked), (Shop__Sold, apply_sold));
