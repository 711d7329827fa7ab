/* Runs a target on its seeds and on a corpus: a file with an input on each line, in base64.
 * A line that begins with # is a comment. */
#include "fuzz/driver/fuzz.h"

#include <nettle/base64.h>
#include <stdio.h>
#include <stdlib.h>

static void the_seeds_reach_deep(void **unused) {
    (void)unused;
    the_target.seed(the_target.run);
    scratch_clear();
    if (the_target.reached) assert_true(*the_target.reached);
}

static void run_line(const char *line, size_t length) {
    struct base64_decode_ctx decoder;
    base64_decode_init(&decoder);
    size_t size;
    uint8_t *decoded = scratch(BASE64_DECODE_LENGTH(length));
    assert_true(base64_decode_update(&decoder, &size, decoded, length, line));
    the_target.run((bsk_bytes){memcpy(scratch(size), decoded, size), size});
    scratch_clear();
}

static void the_corpus_holds(void **state) {
    FILE *corpus = fopen(*state, "r");
    assert_non_null(corpus);
    char *line = NULL;
    size_t room = 0, number = 0;
    for (ssize_t length; (length = getline(&line, &room, corpus)) > 0;) {
        fprintf(stderr, "%zu ", ++number); /* the last one shown is the line that failed */
        if (*line != '#') run_line(line, (size_t)length);
    }
    free(line);
    fclose(corpus);
    assert_true(number > 0);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s CORPUS\n", argv[0]);
        return 2;
    }
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_seeds_reach_deep),
                                       cmocka_unit_test_prestate(the_corpus_holds, argv[1])};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
