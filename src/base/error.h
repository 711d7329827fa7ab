/* Failures that many files report in the same words. */
#ifndef BSK_BASE_ERROR_H
#define BSK_BASE_ERROR_H

#include <busker/error.h>

enum { BSK_DETAIL_MAX = 768 };

/* These are macros so that the analyser sees that they never give BSK_OK. */
#define bsk_no_memory() (bsk_fail(BSK_ENOMEM, "out of memory"), BSK_ENOMEM)
#define bsk_system_failure(what, number) (bsk_set_system_detail(what, number), BSK_ESYSTEM)

void bsk_set_system_detail(const char *what, int number);

/* The detail text if it was set for err, else err's name: a user's handler may return a
 * bare code. */
const char *bsk_detail_of(bsk_err err);

/* Keeps bsk_detail_of from giving the present text to a later failure. */
void bsk_disown_detail(void);

/* For a clean-up that may fail on its way, and must leave its caller's failure as it was. */
typedef struct {
    bsk_err code;
    char text[BSK_DETAIL_MAX];
} bsk_saved_detail;
bsk_saved_detail bsk_save_detail(void);
void bsk_restore_detail(const bsk_saved_detail *saved);

/* A failure's code as another node sent it. Never BSK_OK. */
bsk_err bsk_err_from_wire(uint64_t code);

#endif
