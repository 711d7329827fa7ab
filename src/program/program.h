/* src/program is what busker, services and busker-gateway share: options, commands, units, key
 * files, signals, reports and statistics. It uses only the public headers and src/base, and runs on
 * a program's main thread unless a header says otherwise.
 *
 * This header has the start of every program, and the options that they all have. */
#ifndef PROGRAM_PROGRAM_H
#define PROGRAM_PROGRAM_H

#include "program/options.h"
#include "program/units.h"
#include <busker/client.h>

/* What a runtime can carry at most, and how much of that a payload must leave free. */
#define MAX_MESSAGE_BYTES GIB
#define ENVELOPE_BYTES MIB

typedef struct {
    const char *name;
    const char *own_version; /* NULL for Busker's own programs */
    bool help;
    bool version;
    bool verbose;
} program_flags;

extern program_flags program;
extern const option program_options[];

/* Call first. Afterwards a write that fails gives an error instead of a signal, and no socket can
 * take the place of a closed standard stream. */
void program_begin(const char *name);

/* For a server: each client takes a descriptor, and the usual soft limit is 1,024. */
void program_raise_descriptor_limit(void);

/* As puts, with the program's name in place of each $PROGRAM. */
void program_print(const char *text);

bsk_err program_print_version(void);

/* Fails if anything printed to standard output could not be written. */
bsk_err program_flush(void);

#endif
