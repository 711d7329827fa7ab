/* Message types. A send copies its value, and a value of the wrong C type does not compile. */
#ifndef BUSKER_MESSAGE_H
#define BUSKER_MESSAGE_H

#include <busker/bytes.h>

struct ProtobufCMessageDescriptor;

/* Lets a plain struct cross to other nodes. The functions must not call into a runtime. */
typedef struct {
    const char *name; /* the same on every node, at most 255 bytes */
    size_t (*size)(const void *value);
    void (*encode)(const void *value, uint8_t *out); /* writes exactly size(value) bytes */
    /* Fills a zeroed value from bytes that it must check and cannot keep. Drop is called only
     * after a success. */
    bsk_err (*decode)(bsk_bytes wire, const bsk_allocator *allocator, void *value);
} bsk_codec;

/* A type's identity is the address of this struct, which must outlive the runtime. */
typedef struct {
    size_t size;
    const char *name;
    size_t value_size;
    /* For a struct that holds pointers. Clone gets a byte-for-byte copy and makes it stand alone;
     * if it fails, that copy is not dropped. */
    bsk_err (*clone)(void *copy);
    void (*drop)(void *value);
    const bsk_codec *codec;
    const struct ProtobufCMessageDescriptor *proto;
} bsk_type;

/* Makes the typedef T a message type, in one file: BSK_MESSAGE(job, .clone = f, .drop = g);
 * `static` may stand before it. Other files see it through BSK_EXTERN_MESSAGE(T). */
#define BSK_MESSAGE(...) BSK_MESSAGE_(__VA_ARGS__, )
#define BSK_MESSAGE_(T, ...)        \
    const bsk_type T##_bsk_type = { \
        .size = sizeof(bsk_type), .name = #T, .value_size = sizeof(T), __VA_ARGS__}
#define BSK_EXTERN_MESSAGE(T) extern const bsk_type T##_bsk_type

/* The same for a protobuf-c message, which is copied deeply and can cross to other nodes:
 * BSK_PROTO_MESSAGE(Shop__Order, shop__order); */
#define BSK_PROTO_MESSAGE(T, prefix) BSK_MESSAGE(T, .proto = &prefix##__descriptor)

/* The same for a struct with no pointers, which crosses to other nodes and into stores byte for
 * byte, under the name T. Every reader must lay it out alike, and nothing checks what is in it. */
#define BSK_FLAT_MESSAGE(T)                                                                       \
    static size_t T##_bsk_size(const void *value_) {                                              \
        return (void)value_, sizeof(T);                                                           \
    }                                                                                             \
    static void T##_bsk_encode(const void *value_, uint8_t *out_) {                               \
        memcpy(out_, value_, sizeof(T));                                                          \
    }                                                                                             \
    static bsk_err T##_bsk_decode(bsk_bytes wire_, const bsk_allocator *allocator_, void *out_) { \
        (void)allocator_;                                                                         \
        if (wire_.size != sizeof(T)) return bsk_fail(BSK_EBADMSG, "a " #T " has the wrong size"); \
        return memcpy(out_, wire_.data, sizeof(T)), BSK_OK;                                       \
    }                                                                                             \
    static const bsk_codec T##_bsk_codec = {#T, T##_bsk_size, T##_bsk_encode, T##_bsk_decode};    \
    BSK_MESSAGE(T, .codec = &T##_bsk_codec)

#define BSK_TYPE(T) (&T##_bsk_type)

/* A borrowed value with its type. */
typedef struct {
    const bsk_type *type;
    const void *value;
} bsk_msg;

/* clang-format off */
#define BSK_CHECKED_(T, ...) _Generic((__VA_ARGS__), T *: (__VA_ARGS__), const T *: (__VA_ARGS__))
/* clang-format on */

#define BSK_MSG(T, ...) ((bsk_msg){BSK_TYPE(T), BSK_CHECKED_(T, __VA_ARGS__)})
#define BSK_NO_MSG BSK_LITERAL_(bsk_msg, NULL, NULL)

/* The value of msg as a `const T *`, or NULL if it has another type. */
#define BSK_AS(T, msg) ((const T *)((msg).type == BSK_TYPE(T) ? (msg).value : NULL))

/* Where a blocking call puts a value. */
typedef struct {
    const bsk_type *type;
    void *place;
    bool allocates;
} bsk_out;

/* BSK_OUT fills a struct of the caller's, who drops it if its type has a drop. BSK_OUT_NEW sets a
 * `T *` to a copy for bsk_release; protobuf messages need this form. BSK_NO_OUT takes any reply. */
/* clang-format off */
#define BSK_OUT(T, place) ((bsk_out){BSK_TYPE(T), _Generic((place), T *: (place)), false})
#define BSK_OUT_NEW(T, place) ((bsk_out){BSK_TYPE(T), _Generic((place), T **: (place)), true})
/* clang-format on */
#define BSK_NO_OUT BSK_LITERAL_(bsk_out, NULL, NULL, false)

/* Frees a value from BSK_OUT_NEW. It may outlive its runtime. */
BSK_API void bsk_release(void *value);

/* The state of an actor that needs none. */
typedef struct {
    char unused;
} bsk_none;
BSK_API const bsk_type bsk_none_bsk_type;

#endif
