/* A fuzz target is a file that defines the_target. It checks with cmocka's assertions. No target
 * dials, binds or looks up anything that its input names. */
#ifndef FUZZ_FUZZ_H
#define FUZZ_FUZZ_H

#include "base/proto.h"
#include "script.pb-c.h"
#include "support/world.h"

typedef struct {
    void (*run)(bsk_bytes input);
    /* Calls `offer` with well-formed inputs to start from. */
    void (*seed)(void (*offer)(bsk_bytes input));
    /* If set, what a run of the last seed must have got to. It fails once the seeds go stale. */
    const bool *reached;
    bool is_protobuf; /* so inputs are mostly changed a field at a time */
} fuzz_target;

extern const fuzz_target the_target;

/* Memory that lasts until the present input, or the seeding, ends. */
void *scratch(size_t size);
char *scratch_text(bsk_bytes bytes);
void scratch_clear(void);

/* NULL if it is malformed. Both give scratch memory. */
void *unpack(const ProtobufCMessageDescriptor *type, bsk_bytes wire);
ProtobufCBinaryData pack(const void *message);

/* One that has no steps if the input is malformed. */
const Fuzz__Script *script_of(bsk_bytes input);

/* For writing seeds: PACK(Open, open, .address = TEXT("queue:q")). */
#define MESSAGE_OF(T, descriptor, ...) (&(T){PROTOBUF_C_MESSAGE_INIT(&descriptor), __VA_ARGS__})
#define WIRE(T, t, ...) MESSAGE_OF(Busker__V1__##T, busker__v1__##t##__descriptor, __VA_ARGS__)
#define PACK(...) pack(WIRE(__VA_ARGS__))
#define TEXT(literal) ((ProtobufCBinaryData){sizeof(literal) - 1, (uint8_t *)(literal)})
#define LIST(field, T, ...)                                               \
    .n_##field = sizeof((T[]){__VA_ARGS__}) / sizeof(T), .field = (T[]) { \
        __VA_ARGS__                                                       \
    }
#define PARTS(...) LIST(parts, ProtobufCBinaryData, __VA_ARGS__)
#define STEP(...) MESSAGE_OF(Fuzz__Step, fuzz__step__descriptor, __VA_ARGS__)

bsk_bytes pack_script(Fuzz__Step **steps, size_t count);
#define SCRIPT(steps) pack_script(steps, COUNT_OF(steps))

/* A fresh world on the seeded scheduler, the same for every input. End it with world_end. */
world *fuzz_world(void);

void assert_same_bytes(bsk_bytes got, bsk_bytes wanted);

#endif
