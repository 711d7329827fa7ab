#include "bus/server/rights.h"

#include "actor/internal.h"
#include "base/buffer.h"
#include "net/keyring.h"

#include <stdio.h>

static const char *patterns_of(const bsk_grant *grant, bsk_right right) {
    const char *list = grant->patterns;
    for (unsigned i = 0; i < right; i++) list += strlen(list) + 1;
    return list;
}

static bool allows(const bsk_grant *grant, bsk_right right, bsk_bytes subject) {
    return bsk_grant_has(grant, right) ||
           bsk_patterns_cover(patterns_of(grant, right), right <= BSK_RIGHT_CONSUME, subject);
}

bsk_err bsk_grant_check_for(const bsk_grant *grant, bsk_right right, bsk_bytes subject) {
    return allows(grant, right, subject) ? BSK_OK : bsk_grant_refuse(grant, right, subject);
}

bsk_err bsk_grant_check_reader(const bsk_grant *grant, bsk_right right, bsk_bytes subject) {
    bsk_right read_only = right == BSK_RIGHT_SPACES ? BSK_RIGHT_READ_SPACES : BSK_RIGHT_READ_APPS;
    if (allows(grant, right, subject) || allows(grant, read_only, subject)) return BSK_OK;
    char refusal[BSK_TEXT_MAX];
    bsk_grant_refuse(grant, right, subject);
    snprintf(refusal, sizeof refusal, "%s", bsk_detail());
    return bsk_fail(BSK_EDENIED, "%s, and '%s' too", refusal, bsk_right_name(read_only));
}

/* APP, if the address or pattern is topic:@APP.REST, where views' changes are published. */
static bsk_bytes app_of_topic(bsk_bytes address) {
    bsk_parsed_address parsed;
    if (bsk_address_parse(address, true, &parsed) || parsed.kind != BSK_TOPIC ||
        !bsk_is_reserved(parsed.name))
        return (bsk_bytes){0};
    const char *start = (const char *)parsed.name.data + 1;
    const char *dot = memchr(start, '.', parsed.name.size - 1);
    return (bsk_bytes){start, dot ? (size_t)(dot - start) : 0};
}

/* Whoever may read an application's views may watch them. */
static bsk_err check_consumer(const bsk_grant *grant, bsk_bytes address) {
    if (allows(grant, BSK_RIGHT_CONSUME, address)) return BSK_OK;
    bsk_bytes app = app_of_topic(address);
    bool watches = app.size && !bsk_bytes_equal(app, bsk_text(BSK_SPACES_APP)) &&
                   !bsk_grant_check_reader(grant, BSK_RIGHT_APPS, app);
    return watches ? BSK_OK : bsk_grant_refuse(grant, BSK_RIGHT_CONSUME, address);
}

/* The stream whose dead letters these are, or nothing. */
static bsk_bytes origin_of_dead_letters(bsk_bytes address) {
    static const char mark[] = ".dead";
    const char *start = address.data, *dot = memrchr(start, '.', address.size);
    size_t size = dot ? (size_t)(dot - start) : 0;
    bool dead = size > strlen(mark) && memcmp(dot - strlen(mark), mark, strlen(mark)) == 0;
    return (bsk_bytes){start, dead ? size - strlen(mark) : 0};
}

/* Whether the patterns cover the stream, or one whose dead letters it holds. */
static bool covers_origin(const char *patterns, bsk_bytes stream) {
    for (; stream.size; stream = origin_of_dead_letters(stream))
        if (bsk_patterns_cover(patterns, true, stream)) return true;
    return false;
}

/* Dead letters count too, or a redrive would hand a group a message with another's key. */
static bool has_own_keys_only(const bsk_grant *grant, bsk_bytes address) {
    return !bsk_grant_has(grant, BSK_RIGHT_EVERYTHING) &&
           covers_origin(patterns_of(grant, BSK_RIGHT_OWN_KEYS), address);
}

bsk_err bsk_check_own_key(const char *sender, bsk_bytes key) {
    size_t length = strlen(sender);
    bool is_own = length && key.size >= length && memcmp(key.data, sender, length) == 0 &&
                  (key.size == length || ((const char *)key.data)[length] == '.');
    if (is_own || !key.size) return BSK_OK;
    return bsk_fail(BSK_EDENIED,
                    "%s may use only its own name as a key, or its name, a dot and more; not "
                    "'%.*s'",
                    sender, BSK_SHOW(key));
}

/* A redrive trusts the busker-sender header of a dead letter that has no sender of its own, so an
 * unnamed key could forge a sender. */
static bsk_err check_publisher(const bsk_grant *grant, bsk_bytes address) {
    bsk_err err = bsk_grant_check_for(grant, BSK_RIGHT_PUBLISH, address);
    if (err || bsk_grant_has(grant, BSK_RIGHT_EVERYTHING) || *grant->name) return err;
    bsk_parsed_address parsed;
    err = bsk_address_parse(address, false, &parsed);
    if (err || parsed.kind != BSK_STREAM || !origin_of_dead_letters(address).size) return err;
    return bsk_fail(BSK_EDENIED, "a key needs a name to publish to a stream of dead letters");
}

static bsk_err check_query(const bsk_grant *grant, const bsk_open_mail *open) {
    bsk_bytes address = bsk_from_proto(open->address);
    Busker__V1__Query__Kind kind = open->query->kind;
    if (bsk_query_sets_rules(open->query)) return bsk_grant_check(grant, BSK_RIGHT_ADMIN);
    if (kind == BSK_QUERY(GET)) return bsk_grant_check_for(grant, BSK_RIGHT_CONSUME, address);
    return open->any_sender ? BSK_OK : bsk_grant_check_for(grant, BSK_RIGHT_PUBLISH, address);
}

/* Whoever may consume the stream will see its delayed messages anyway, but may not cancel them. */
static bool may_query_any_sender(const bsk_grant *grant, const bsk_open_mail *open) {
    if (!open->query) return false;
    return bsk_grant_has(grant, BSK_RIGHT_ADMIN) ||
           (open->query->kind == BSK_QUERY(SCHEDULED) &&
            !bsk_grant_check_for(grant, BSK_RIGHT_CONSUME, bsk_from_proto(open->address)));
}

static bsk_err check_open(const bsk_grant *grant, const bsk_open_mail *open) {
    bsk_bytes address = bsk_from_proto(open->address);
    if (open->routed || open->uses_reserve) return bsk_grant_check(grant, BSK_RIGHT_EVERYTHING);
    switch (bsk_open_kind_of(open)) {
    case BSK_OPEN_PRODUCE: return check_publisher(grant, address);
    case BSK_OPEN_CONSUME: return check_consumer(grant, address);
    case BSK_OPEN_SET_RETENTION:
    case BSK_OPEN_ADMIN_COMMAND: return bsk_grant_check(grant, BSK_RIGHT_ADMIN);
    case BSK_OPEN_QUERY: return check_query(grant, open);
    case BSK_OPEN_INSPECT: break;
    }
    if (bsk_grant_has(grant, BSK_RIGHT_ADMIN)) return BSK_OK;
    return bsk_grant_check_for(grant, BSK_RIGHT_PUBLISH, address)
               ? bsk_grant_check_for(grant, BSK_RIGHT_CONSUME, address)
               : BSK_OK;
}

bsk_err bsk_admit_open(bsk_ctx *ctx, bsk_open_mail *open, bool clustered) {
    const bsk_grant *grant = ctx->message->grant;
    if (!(open->routed && clustered)) {
        bool may_name_sender = bsk_sender(ctx).node == ctx->self.node;
        if (!may_name_sender) open->sender = bsk_to_proto(bsk_text(grant ? grant->name : NULL));
        open->any_sender = may_query_any_sender(grant, open);
        open->own_keys_only = has_own_keys_only(grant, bsk_from_proto(open->address));
    }
    bsk_bytes sender = bsk_from_proto(open->sender);
    if (sender.size > BSK_SENDER_MAX || (sender.size && bsk_check_name("sender", sender)))
        return bsk_fail(BSK_EPROTOCOL, "the sender's name is malformed");
    return check_open(grant, open);
}

bsk_err bsk_check_declared(bsk_ctx *ctx, const char *declared, const bsk_open_mail *open,
                           const bsk_parsed_address *address) {
    bool local = bsk_sender(ctx).node == ctx->self.node;
    bool loads_for_retention =
        open->inspect && !(ctx->message->flags & BSK_MAIL_ASK) && !ctx->message->wire_name.size;
    if (address->pattern || open->order || loads_for_retention) return BSK_OK;
    if (bsk_is_reserved(address->name) && (open->consume || open->inspect || local)) return BSK_OK;
    bsk_bytes whole = bsk_from_proto(open->address);
    if (address->kind == BSK_STREAM ? covers_origin(declared, whole)
                                    : bsk_patterns_cover(declared, true, whole))
        return BSK_OK;
    return bsk_fail(BSK_ENOTFOUND, "it is not among the channels that the bus declares");
}

/* A name that stands in a pattern, or begins keys, must not reach what belongs to another name, to
 * the bus's own logs or to dead letters. */
static bsk_err check_own_name(const char *name, const char *use) {
    if (!name) return bsk_fail(BSK_EINVAL, "%s needs a sender's name", use);
    bsk_err err = bsk_check_part("sender's name", bsk_text(name));
    if (!err && (bsk_is_reserved(bsk_text(name)) || strcmp(name, "dead") == 0))
        err =
            bsk_fail(BSK_EINVAL, "bad sender's name '%s': 'dead' and a first @ are reserved", name);
    return err;
}

/* Appends the list and its NUL, with the name in place of each $name. */
static bsk_err put_with_name(bsk_buffer *grant, const char *list, const char *name) {
    static const char variable[] = "$name";
    for (const char *at; (at = strstr(list, variable)); list = at + strlen(variable)) {
        bsk_bytes parts[] = {{list, (size_t)(at - list)}, bsk_text(name)};
        bsk_err err = check_own_name(name, variable);
        if (!err) err = bsk_buffer_append_all(grant, NULL, parts, BSK_COUNT_OF(parts));
        if (err) return err;
    }
    return bsk_buffer_append(grant, NULL, (bsk_bytes){list, strlen(list) + 1});
}

/* The list is checked as it is written, so that a name cannot supply a pattern's kind, and again
 * with the name, which may make a pattern too long. */
static bsk_err add_patterns(bsk_buffer *grant, bsk_right right, const char *list,
                            const char *name) {
    bool addresses = right <= BSK_RIGHT_CONSUME;
    size_t start = grant->size;
    bsk_err err = bsk_patterns_check(list, addresses);
    if (!err) err = put_with_name(grant, list, name);
    if (!err) err = bsk_patterns_check((const char *)grant->data + start, addresses);
    return err ? bsk_wrap(err, "%s", bsk_right_name(right)) : BSK_OK;
}

static bsk_err check_own_keys(const bsk_access *access) {
    const char *list = BSK_OR(access->own_keys, "");
    bsk_bytes each = bsk_next_pattern(&list);
    if (!each.size) return BSK_OK;
    for (; each.size; each = bsk_next_pattern(&list))
        if (strncmp(each.data, "stream:", strlen("stream:")) != 0)
            return bsk_fail(BSK_EINVAL, "own_keys is only for streams, not '%.*s'", BSK_SHOW(each));
    if (access->everything)
        return bsk_fail(BSK_EINVAL, "own_keys cannot narrow the right 'everything'");
    return check_own_name(access->name, "own_keys");
}

static bsk_err make_grant(const bsk_access *access, bsk_buf **out) {
    bsk_bytes name = bsk_text(access->name);
    if (name.size > BSK_SENDER_MAX)
        return bsk_fail(BSK_EINVAL, "a sender's name is at most %d bytes", BSK_SENDER_MAX);
    bsk_grant head = {.plain_rights = (unsigned)access->actors << BSK_RIGHT_ACTORS |
                                      (unsigned)access->admin << BSK_RIGHT_ADMIN |
                                      (unsigned)access->everything << BSK_RIGHT_EVERYTHING};
    bsk_put(head.name, name);
    const char *lists[] = {access->publish, access->own_keys,    access->consume,  access->spaces,
                           access->apps,    access->read_spaces, access->read_apps};
    bsk_buffer grant = {0};
    bsk_err err = access->name ? bsk_check_name("sender's name", name) : BSK_OK;
    if (!err) err = check_own_keys(access);
    if (!err) err = bsk_buffer_append(&grant, NULL, BSK_KEY(head));
    for (unsigned i = 0; !err && i < BSK_COUNT_OF(lists); i++)
        err = add_patterns(&grant, (bsk_right)i, BSK_OR(lists[i], ""), access->name);
    if (!err) err = bsk_buf_new(NULL, bsk_buffer_bytes(&grant), out);
    bsk_buffer_free(&grant, NULL);
    return err;
}

static bsk_err admit_key(bsk_rights *rights, const bsk_curve_key *key, bsk_buf *grant) {
    bsk_buf *earlier = bsk_keyring_find(rights, BSK_KEY(*key));
    if (!earlier) return bsk_keyring_put(rights, key, grant);
    const char *name = bsk_grant_in(earlier)->name;
    bsk_err err = bsk_bytes_equal(bsk_buf_bytes(earlier), bsk_buf_bytes(grant))
                      ? BSK_OK
                      : bsk_fail(BSK_EEXISTS, "the key %s has other access already%s%s",
                                 bsk_key_print(key).text, *name ? ", as " : "", name);
    bsk_buf_unref(earlier);
    return err;
}

bsk_err bsk_rights_add(bsk_rights *rights, const bsk_access *access) {
    bsk_access given;
    bsk_buf *grant = NULL;
    bsk_err err = BSK_READ_OPTIONS(&given, access);
    if (!err) err = make_grant(&given, &grant);
    for (size_t i = 0; !err && i < given.key_count; i++)
        err = admit_key(rights, &given.keys[i], grant);
    bsk_buf_unref(grant);
    return err;
}

/* NULL if the key is not admitted. The rights keep their own reference to the grant. */
static const bsk_grant *grant_of(bsk_rights *rights, const bsk_curve_key *key) {
    bsk_buf *found = bsk_keyring_find(rights, BSK_KEY(*key));
    const bsk_grant *grant = bsk_grant_in(found);
    bsk_buf_unref(found);
    if (!grant) bsk_fail(BSK_EDENIED, "the key is not admitted");
    return grant;
}

const char *bsk_rights_name(bsk_rights *rights, const bsk_curve_key *key) {
    const bsk_grant *grant = grant_of(rights, key);
    return grant ? grant->name : NULL;
}

bsk_err bsk_rights_check_publish(bsk_rights *rights, const bsk_curve_key *key, const char *address,
                                 bsk_bytes message_key) {
    const bsk_grant *grant = grant_of(rights, key);
    bsk_err err = grant ? bsk_address_check(address, false, NULL) : BSK_EDENIED;
    if (!err) err = check_publisher(grant, bsk_text(address));
    if (err || !has_own_keys_only(grant, bsk_text(address))) return err;
    return bsk_check_own_key(grant->name, message_key);
}

bsk_err bsk_rights_check_consume(bsk_rights *rights, const bsk_curve_key *key,
                                 const char *address) {
    const bsk_grant *grant = grant_of(rights, key);
    bsk_err err = grant ? bsk_address_check(address, true, NULL) : BSK_EDENIED;
    return err ? err : check_consumer(grant, bsk_text(address));
}
