/* Events: what entities are made of, and what projectors read. */
#ifndef BUSKER_EVENT_H
#define BUSKER_EVENT_H

#include <busker/bus.h>
#include <busker/each.h>
#include <busker/message.h>

/* An entity's event, or a message of a plain stream. Later versions may add fields at the end. */
typedef struct {
    bsk_msg msg;             /* decoded and converted; BSK_NO_MSG if its type is not declared */
    const char *entity_type; /* empty in a plain stream */
    bsk_bytes key;           /* the entity's id, or the message's key */
    uint64_t version;        /* of the entity after it; the first is 1. 0 in a plain stream */
    uint32_t partition;
    uint64_t offset;
    int64_t time_ns; /* since 1970, UTC; never falls within a partition */
    bsk_bytes type;  /* these two are as stored, before any conversion */
    bsk_bytes payload;
    bsk_bytes meta_;
    bool is_deletion;   /* in a plain stream: it removes its key */
    const char *sender; /* in a plain stream, as bsk_sender_name gives it; otherwise empty */
} bsk_event;

/* The type that an erased event has in its partition's log. It has no key, headers or payload. */
#define BSK_ERASED_TYPE "busker.erased"

/* Steps through its headers, as bsk_next_header does. */
BSK_API bool bsk_event_next_header(const bsk_event *event, size_t *cursor, bsk_header *out);

/* Serves only the call of `convert` that was given it. */
typedef struct bsk_conversion bsk_conversion;

/* Turns events of an old type into a newer one as they are read. The log is left as it is. */
typedef struct {
    size_t size;
    const bsk_type *from;
    bsk_err (*convert)(const void *old, bsk_conversion *out); /* calls bsk_convert_to once */
} bsk_converter;

/* Copies the newer event, which may have a converter in turn. */
BSK_API bsk_err bsk_convert_to(bsk_conversion *conversion, bsk_msg event);

/* A list for a schema: pointers, then NULL. It lives as long as a compound literal does. */
#define BSK_LIST(T, ...) ((const T *const[]){__VA_ARGS__, NULL})
#define BSK_TYPES(...) ((const bsk_type *const[]){BSK_EACH_(BSK_TYPE_ITEM_, , __VA_ARGS__) NULL})
#define BSK_TYPE_ITEM_(unused, T) BSK_TYPE(T),

#endif
