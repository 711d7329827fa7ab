/* Conventions that every Busker header follows.
 *
 * Unless a declaration says otherwise:
 * Owner: arguments are borrowed for the call, and copied if they are kept.
 * Threads: any thread may call, but a bsk_ctx serves only the handler that was given it.
 * Blocks: never.
 *
 * A constructor that fails leaves NULL, and every destructor accepts NULL. A call with a timeout
 * waits that many milliseconds at most: 0 or less never waits, BSK_FOREVER has no limit. In a
 * handler, a timeout over 0 is refused with BSK_EBLOCKING, unless it runs on the blocking pool.
 *
 * Arguments come in one order: the caller's context, the handle, what the call is about, options,
 * the timeout, and last where the results go: `out`, a visitor or a tag.
 *
 * A struct that begins with `size` may gain fields at its end, as may one that says so, which only
 * the library makes. Any other never changes. An enum keeps its numbers, and may gain values at its
 * end. A name that ends in an underscore is private. */
#ifndef BUSKER_COMMON_H
#define BUSKER_COMMON_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define BSK_VERSION "0.2.0"

/* BSK_API gives every declaration C linkage, so no header needs an `extern "C"` block.
 * BSK_LITERAL_ is a struct value, which the two languages spell differently. */
#ifdef __cplusplus
#define BSK_API extern "C" __attribute__((visibility("default")))
#define BSK_LITERAL_(T, ...) (T{__VA_ARGS__})
#else
#define BSK_API extern __attribute__((visibility("default")))
#define BSK_LITERAL_(T, ...) ((T){__VA_ARGS__})
#endif
#define BSK_PRINTF(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

/* In options, zero or NULL means the default. These name the two extremes. */
#define BSK_FOREVER INT64_MAX    /* a time with no limit */
#define BSK_NONE INT64_C(-1)     /* a time of zero: the feature is off */
#define BSK_UNBOUNDED UINT32_MAX /* a count with no limit */

/* Makes a struct whose first field is its own size, which lets later versions add fields:
 *     bsk_start(BSK_OPTIONS(bsk_runtime_options, .workers = 2), &rt)
 * It lives to the end of the enclosing block. NULL in its place means all defaults.
 * C++ has no such literal: there, zero the struct and set its `size`. */
#define BSK_OPTIONS(...) BSK_OPTIONS_(__VA_ARGS__, )
#define BSK_OPTIONS_(T, ...) (&(T){.size = sizeof(T), __VA_ARGS__})

/* The version of the library in use, which may be newer than BSK_VERSION. */
BSK_API const char *bsk_version(void);

#endif
