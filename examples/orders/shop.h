#ifndef SHOP_H
#define SHOP_H

#include "shop.pb-c.h"

#include <busker/busker.h>

BSK_EXTERN_ENTITY(customer);
BSK_EXTERN_MESSAGE(Shop__Charge);
BSK_EXTERN_MESSAGE(Shop__Registered);
BSK_EXTERN_MESSAGE(Shop__Charged);

BSK_EXTERN_ENTITY(order);
BSK_EXTERN_MESSAGE(Shop__Settle);
BSK_EXTERN_MESSAGE(Shop__Decline);
BSK_EXTERN_MESSAGE(Shop__PaymentBegun);

#endif
