/* cmocka, and the assertions that Busker's tests add to it. Assert only on the test's thread. */
#ifndef SUPPORT_CHECK_H
#define SUPPORT_CHECK_H

#include <busker/pid.h>

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

typedef struct {
    const char *file;
    int line;
} source_line;
#define HERE ((source_line){__FILE__, __LINE__})

_Noreturn void fail_at(source_line at, const char *format, ...) BSK_PRINTF(2, 3);

/* These show bsk_detail() when they fail. */
#define assert_ok(call) check_result(HERE, #call, (call), BSK_OK)
#define assert_err(call, wanted) check_result(HERE, #call, (call), (wanted))
void check_result(source_line at, const char *call, bsk_err got, bsk_err wanted);

#define assert_contains(text, part) check_contains(HERE, (text), (part))
void check_contains(source_line at, const char *text, const char *part);

/* The call fails with that code, and its detail names the cause. */
#define assert_refusal(call, wanted, cause) \
    (check_result(HERE, #call, (call), (wanted)), assert_contains(bsk_detail(), cause))

#define assert_pid_equal(got, wanted) check_pid(HERE, (got), (wanted))
void check_pid(source_line at, bsk_pid got, bsk_pid wanted);

/* The code as it is spelt in C, less the prefix: "ENOACTOR". */
const char *code_name(bsk_err code);

#endif
