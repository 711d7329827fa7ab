/* One walk serves both to measure a message and to copy it: with no block, it only counts. */
#include "base/proto.h"

typedef struct {
    uint8_t *block;
    size_t used;
    const char *flaw;
} copier;

static void *place(copier *c, const void *from, size_t size) {
    if (size == 0) return NULL;
    if (!from || size > SIZE_MAX / 4 || c->used > SIZE_MAX / 4) {
        c->flaw = "has a length with no data";
        return NULL;
    }
    void *to = c->block ? memcpy(c->block + c->used, from, size) : NULL;
    c->used += (size + 7) & ~(size_t)7;
    return to;
}

static size_t element_size(ProtobufCType type) {
    switch (type) {
    case PROTOBUF_C_TYPE_INT64:
    case PROTOBUF_C_TYPE_SINT64:
    case PROTOBUF_C_TYPE_SFIXED64:
    case PROTOBUF_C_TYPE_UINT64:
    case PROTOBUF_C_TYPE_FIXED64:
    case PROTOBUF_C_TYPE_DOUBLE: return 8;
    case PROTOBUF_C_TYPE_STRING:
    case PROTOBUF_C_TYPE_MESSAGE: return sizeof(void *);
    case PROTOBUF_C_TYPE_BYTES: return sizeof(ProtobufCBinaryData);
    default: return 4;
    }
}

static void *copy_message(copier *c, const ProtobufCMessageDescriptor *type,
                          const ProtobufCMessage *from, int depth);

static void note_absence(copier *c, const ProtobufCFieldDescriptor *field) {
    if (field->label == PROTOBUF_C_LABEL_REQUIRED || field->label == PROTOBUF_C_LABEL_REPEATED)
        c->flaw = "has a NULL where a value is required";
}

/* `to` already holds the element's own bytes, or is NULL while measuring. */
static inline void copy_element(copier *c, const ProtobufCFieldDescriptor *field, const void *from,
                                void *to, int depth) {
    if (field->type == PROTOBUF_C_TYPE_BYTES) {
        const ProtobufCBinaryData *bytes = from;
        if (bytes->len && field->default_value &&
            bytes->data == ((const ProtobufCBinaryData *)field->default_value)->data)
            return;
        uint8_t *data = place(c, bytes->data, bytes->len);
        if (to) ((ProtobufCBinaryData *)to)->data = data;
    } else if (field->type == PROTOBUF_C_TYPE_STRING) {
        const char *text = *(const char *const *)from;
        if (!text) note_absence(c, field);
        if (!text || text == field->default_value) return; /* that address means "absent" */
        char *copy = place(c, text, strlen(text) + 1);
        if (to) *(char **)to = copy;
    } else if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        const ProtobufCMessage *inner = *(const ProtobufCMessage *const *)from;
        if (!inner) note_absence(c, field);
        if (!inner) return;
        ProtobufCMessage *copy = copy_message(c, field->descriptor, inner, depth + 1);
        if (to) *(ProtobufCMessage **)to = copy;
    }
}

static void copy_field(copier *c, const ProtobufCFieldDescriptor *field, const char *from, char *to,
                       int depth) {
    const void *quantifier = from + field->quantifier_offset, *member = from + field->offset;
    void *target = to ? to + field->offset : NULL;
    if (field->label != PROTOBUF_C_LABEL_REPEATED) {
        bool in_oneof = field->flags & PROTOBUF_C_FIELD_FLAG_ONEOF;
        if (!in_oneof || *(const uint32_t *)quantifier == field->id)
            copy_element(c, field, member, target, depth);
        return;
    }
    size_t count = *(const size_t *)quantifier, size = element_size(field->type);
    const char *array = *(const char *const *)member;
    char *copy = place(c, array, count < SIZE_MAX / size ? count * size : SIZE_MAX);
    if (target) *(void **)target = copy;
    if (field->type < PROTOBUF_C_TYPE_STRING) return;
    for (size_t i = 0; i < count && !c->flaw; i++)
        copy_element(c, field, array + i * size, copy ? copy + i * size : NULL, depth);
}

static void *copy_message(copier *c, const ProtobufCMessageDescriptor *type,
                          const ProtobufCMessage *from, int depth) {
    if (from->descriptor != type) c->flaw = "was not set up with its __INIT";
    if (depth > BSK_PROTO_MAX_DEPTH) c->flaw = "nests too deeply";
    if (c->flaw) return NULL;
    ProtobufCMessage *to = place(c, from, type->sizeof_message);
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        if (field->type < PROTOBUF_C_TYPE_STRING && field->label != PROTOBUF_C_LABEL_REPEATED)
            continue;
        copy_field(c, field, (const char *)from, (char *)to, depth);
        if (c->flaw) return NULL;
    }
    ProtobufCMessageUnknownField *unknown =
        place(c, from->unknown_fields, from->n_unknown_fields * sizeof *unknown);
    for (unsigned i = 0; i < from->n_unknown_fields && !c->flaw; i++) {
        uint8_t *data = place(c, from->unknown_fields[i].data, from->unknown_fields[i].len);
        if (unknown) unknown[i].data = data;
    }
    if (to) to->unknown_fields = unknown;
    return to;
}

bsk_err bsk_proto_measure(const ProtobufCMessageDescriptor *type, const ProtobufCMessage *message,
                          size_t *size) {
    copier counter = {0};
    copy_message(&counter, type, message, 1);
    *size = counter.used;
    return counter.flaw ? bsk_fail(BSK_EINVAL, "a %s %s", type->name, counter.flaw) : BSK_OK;
}

void bsk_proto_copy(const ProtobufCMessage *measured, void *block) {
    copy_message(&(copier){.block = block}, measured->descriptor, measured, 1);
}
