#ifndef PRODUCT_H
#define PRODUCT_H

#include "shop.pb-c.h"

#include <busker/busker.h>

BSK_EXTERN_MESSAGE(Shop__Restock);
BSK_EXTERN_MESSAGE(Shop__Order);
BSK_EXTERN_MESSAGE(Shop__Restocked);
BSK_EXTERN_MESSAGE(Shop__Sold);
BSK_EXTERN_ENTITY(product);

#endif
