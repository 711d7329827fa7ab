/* Entity types: a state that is the fold of its events. docs/guide/entities.md explains them. */
#ifndef BUSKER_ENTITY_H
#define BUSKER_ENTITY_H

#include <busker/event.h>

/* Serves only the call of decide that was given it. */
typedef struct bsk_decision bsk_decision;

typedef struct {
    const bsk_type *type;
    bsk_err (*run)(void *context, void *state, const void *msg);
    bool decides; /* the type is a command, and otherwise an event */
} bsk_rule;

/* Made by BSK_ENTITY. It must outlive the runtime. */
typedef struct {
    size_t size;
    const char *name;
    const bsk_type *state;
    const bsk_rule *rules;
    size_t rule_count;
} bsk_entity_type;

/* Defines an entity type from a state, itself a message type, and up to 24 pairs. A function's
 * signature says whether its type is a command or an event:
 *
 *     static bsk_err decide_deposit(bsk_decision *out, const balance *state, const deposit *cmd);
 *     static bsk_err apply_credit(const bsk_event *event, balance *state, const credit *msg);
 *     BSK_ENTITY(account, balance, (deposit, decide_deposit), (credit, apply_credit));
 *
 * Decide emits events and returns BSK_OK, or refuses with a failure. Apply changes the state, which
 * begins zeroed, and must depend on nothing else. Neither may block. Commands and events must be
 * able to cross between nodes. A state that can do so too has snapshots, and can be read from
 * other nodes. A protobuf state is copied after each apply, so it may point into the event.
 * Other files see the type through BSK_EXTERN_ENTITY(name). */
#define BSK_ENTITY(name, S, ...)                                                                   \
    typedef S name##_bsk_folded;                                                                   \
    BSK_EACH_PAIR_(BSK_RULE_THUNK_, name, __VA_ARGS__)                                             \
    static const bsk_rule name##_bsk_rules[] = {BSK_EACH_PAIR_(BSK_RULE_ROW_, name, __VA_ARGS__)}; \
    const bsk_entity_type name##_bsk_entity = {sizeof(bsk_entity_type), #name, BSK_TYPE(S),        \
                                               name##_bsk_rules,                                   \
                                               sizeof name##_bsk_rules / sizeof(bsk_rule)}
#define BSK_EXTERN_ENTITY(name) extern const bsk_entity_type name##_bsk_entity

#define BSK_ENTITY_TYPE(name) (&name##_bsk_entity)

/* For a schema: BSK_ENTITIES(account, branch). */
#define BSK_ENTITIES(...) \
    ((const bsk_entity_type *const[]){BSK_EACH_(BSK_ENTITY_ITEM_, , __VA_ARGS__) NULL})

/* Copies an event of a type that the entity applies. A command's events commit together or not at
 * all. After a failure here the command is refused, whatever decide returns. */
BSK_API bsk_err bsk_emit_event(bsk_decision *decision, bsk_msg event);

/* Sets a timer of the entity, or replaces the one of that name. When it is due, the entity is given
 * a copy of the command, exactly once. These commit with the command's events, and fail as
 * bsk_emit_event does. A name is 1 to 255 bytes of UTF-8. */
BSK_API bsk_err bsk_set_timer(bsk_decision *decision, const char *name, int64_t delay_ms,
                              bsk_msg command);
BSK_API bsk_err bsk_set_timer_at(bsk_decision *decision, const char *name, int64_t due_ns,
                                 bsk_msg command);
BSK_API bsk_err bsk_cancel_timer(bsk_decision *decision, const char *name);

/* BSK_EINVAL, calling it `what`, unless the name could be an entity's id: 1 to 255 bytes of UTF-8
 * with no control characters. Call it in decide, on an id that a projector will send a command to:
 * a bad one would stall that projector. */
BSK_API bsk_err bsk_name_check(const char *what, bsk_bytes name);

/* For a bsk_compensation: the text of the refusal that it makes up for. Otherwise empty. */
BSK_API bsk_bytes bsk_decision_cause(const bsk_decision *decision);

/* The entity's id, its version (0 if it has no events), and the wall clock. */
BSK_API const char *bsk_decision_id(const bsk_decision *decision);
BSK_API uint64_t bsk_decision_version(const bsk_decision *decision);
BSK_API int64_t bsk_decision_time_ns(const bsk_decision *decision);

/* The schema's `user`: for settings, such as a limit.
 * Threads: entities decide on several at once. */
BSK_API void *bsk_decision_user(const bsk_decision *decision);

/* A command whose base is not the entity's version is refused with BSK_ECONFLICT, unless decide
 * takes that check over by calling this. False if the command has no base. */
BSK_API bool bsk_take_base(bsk_decision *decision, uint64_t *base);

/* Sets the version that a refusal reports, in place of the entity's. */
BSK_API void bsk_report_version(bsk_decision *decision, uint64_t version);

/* clang-format off */
#define BSK_ENTITY_ITEM_(unused, name) BSK_ENTITY_TYPE(name),
#define BSK_DECIDE_(name, T) bsk_err (*)(bsk_decision *, const name##_bsk_folded *, const T *)
#define BSK_FOLD_(name, T) bsk_err (*)(const bsk_event *, name##_bsk_folded *, const T *)
#define BSK_RULE_THUNK_(name, T, fn)                                                          \
    static inline bsk_err name##_bsk_##fn##_##T(void *context_, void *state_, const void *msg_) { \
        return _Generic(&fn, BSK_DECIDE_(name, T): fn, BSK_FOLD_(name, T): fn)(context_, state_, msg_); \
    }
#define BSK_RULE_ROW_(name, T, fn) \
    {BSK_TYPE(T), name##_bsk_##fn##_##T, _Generic(&fn, BSK_DECIDE_(name, T): true, default: false)},
/* clang-format on */

#endif
